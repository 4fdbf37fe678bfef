"""Measuring the store and making it smaller, while flows may be running."""

import os
import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from tinykiln.store.locks import Lock
from tinykiln.store.store import Store


@dataclass(frozen=True)
class Usage:
    artifacts: int
    size_bytes: int


@dataclass(frozen=True)
class Pruned:
    removed: Usage
    kept: Usage
    in_use: int
    """Artifacts that the limits would have removed, had a running flow not needed them."""


def usage(store: Store) -> Usage:
    sizes = [_size_bytes(folder) for folder in _entries(store.objects)]
    return Usage(len(sizes), sum(sizes))


def remove_abandoned_work(store: Store) -> None:
    """Delete the scratch folders of processes that were killed."""
    with store.lock():
        abandoned = [folder for folder in _entries(store.work) if _held_since(folder) is None]
    for folder in abandoned:
        _remove(folder)


def prune(
    store: Store, *, older_than: timedelta | None = None, max_bytes: int | None = None
) -> Pruned:
    """Remove the least recently used artifacts until both limits hold.

    Whatever was used since the oldest running flow began is kept.
    """
    remove_abandoned_work(store)
    cutoff = time.time() - older_than.total_seconds() if older_than is not None else 0.0
    sizes = {folder: _size_bytes(folder) for folder in _entries(store.objects)}
    left_bytes, removed, in_use = sum(sizes.values()), [], 0
    for folder in sorted(sizes, key=_last_use):
        if _last_use(folder) >= cutoff and (max_bytes is None or left_bytes <= max_bytes):
            break
        if _evict(store, folder):
            removed.append(sizes[folder])
            left_bytes -= sizes[folder]
        else:
            in_use += 1
    for path in _entries(store.records):
        record = store.read_record(path.name)
        if record is None or not (store.objects / record[0]).exists():
            _remove(path)
    for path in _entries(store.results):
        if not (store.records / path.name).exists():
            _remove(path)
    kept = Usage(len(sizes) - len(removed), left_bytes)
    return Pruned(Usage(len(removed), sum(removed)), kept, in_use)


def _evict(store: Store, folder: Path) -> bool:
    # Renaming first means that no reader ever finds half an artifact under its name.
    trash = store.work / uuid.uuid4().hex
    with store.lock():
        starts = [start for work in _entries(store.work) if (start := _held_since(work))]
        if starts and _last_use(folder) >= min(starts):
            return False
        store.work.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            folder.rename(trash)
    _remove(trash)
    return True


def _held_since(work: Path) -> float | None:
    """When the scratch folder's owner took it, or None if it has no owner."""
    path = work / "held"
    try:
        since = path.stat().st_mtime
        lock = Lock(path)
        if not lock.try_acquire():
            return since
    except (FileNotFoundError, NotADirectoryError):
        return None
    lock.release()
    return None


def _last_use(folder: Path) -> float:
    try:
        return folder.lstat().st_mtime
    except FileNotFoundError:
        return 0.0


def _size_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).lstat().st_size
    return total


def _entries(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
