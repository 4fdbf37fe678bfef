"""SHA-256 digests of files and folders."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tinykiln.base.notices import check_stop

Stamp = tuple[int, ...]

# File times are coarse, so a second write soon after the first may leave them as they were.
_SETTLED_NANOSECONDS = 2_000_000_000
_known: dict[Path, tuple[Stamp, str]] = {}


def stamp(path: Path) -> Stamp:
    """What any write to the file changes. Ends with its ctime, which no program can set back."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_digest(path: Path) -> str:
    """The digest of a file's bytes. A process reads a file once, unless it is written to."""
    started, before = time.time_ns(), stamp(path)
    known = _known.get(path)
    if known and known[0] == before:
        return known[1]
    check_stop()
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if started - before[-1] > _SETTLED_NANOSECONDS:
        _known[path] = before, digest
    return digest


def files_under(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each regular file's relative name and path, in order. Follows links, but not in circles."""

    def walk(parent: Path, prefix: str, above: set[Path]) -> Iterator[tuple[str, Path]]:
        real = parent.resolve()
        if real in above:
            return
        with os.scandir(parent) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if entry.is_dir():
                yield from walk(parent / entry.name, f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file():
                yield prefix + entry.name, parent / entry.name

    return walk(folder, "", set())


def folder_digests(folder: Path) -> dict[str, str]:
    """The digest of each file, by relative name."""
    return {name: file_digest(path) for name, path in files_under(folder)}


def json_digest(value: Any) -> str:
    """The digest of plain data. The order of a mapping's keys counts."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
