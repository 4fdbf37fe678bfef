"""The bundles that an output folder has held, kept beside it in `<out>.history`.

<id>/        a whole copy; the id is the start of its manifest's digest
index.json   when each was last published

The standing bundle has a copy too, made before anyone could edit it, but is not listed. Callers
that change the history hold the output folder's lock.
"""

import hashlib
import json
import re
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tinykiln.base.errors import CheckError, InputError, check_version
from tinykiln.base.notices import warn
from tinykiln.output.integrity import check_files
from tinykiln.output.manifest import MANIFEST, RUN, as_json, read_manifest

FORMAT_VERSION = 1
_INDEX = "index.json"
_ID_DIGITS = 12
_ID = re.compile(f"[0-9a-f]{{{_ID_DIGITS}}}")


@dataclass(frozen=True)
class Entry:
    id: str
    path: Path
    published: datetime


def history_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.history")


def bundle_id(folder: Path) -> str | None:
    return id_of((folder / MANIFEST).read_bytes()) if read_manifest(folder) else None


def id_of(manifest: bytes) -> str:
    return hashlib.sha256(manifest).hexdigest()[:_ID_DIGITS]


def earlier(out: Path) -> list[Entry]:
    """Newest first."""
    standing = bundle_id(out)
    return [entry for entry in _entries(out) if entry.id != standing]


def keep_standing(out: Path, room: Path) -> None:
    """Copy in the bundle that is about to be replaced, if it came while no history was kept."""
    if (name := bundle_id(out)) is None or (history_folder(out) / name).exists():
        return
    try:
        check_files(out)
    except CheckError:
        warn(f'"{out.name}" had been edited, so its history has no copy of the replaced bundle.')
        return
    keep(out, out, room, datetime.fromtimestamp((out / MANIFEST).stat().st_mtime, UTC))


def keep(bundle: Path, out: Path, room: Path, published: datetime | None = None) -> None:
    """Copy `bundle` in, whole or not at all. `room` is scratch space beside `out`."""
    name, manifest = bundle_id(bundle), read_manifest(bundle)
    assert name and manifest
    folder = history_folder(out)
    times = {entry.id: entry.published for entry in _entries(out)}
    times[name] = published or datetime.now(UTC)
    folder.mkdir(exist_ok=True)
    written = {key: time.isoformat() for key, time in times.items()}
    (room / _INDEX).write_bytes(as_json({"format_version": FORMAT_VERSION, "published": written}))
    (room / _INDEX).replace(folder / _INDEX)
    if not (folder / name).exists():
        for file in (MANIFEST, *manifest["files"], *[RUN] * (bundle / RUN).exists()):
            (room / name / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(bundle / file, room / name / file)
        (room / name).rename(folder / name)


def trim(out: Path, count: int, room: Path) -> None:
    for entry in earlier(out)[count:]:
        entry.path.rename(room / f"trimmed-{entry.id}")


def find(out: Path, wanted: str) -> Entry:
    """By its id, or by a start of it that no other has."""
    start = wanted.strip().lower()
    found = [entry for entry in _entries(out) if start and entry.id.startswith(start)]
    if len(found) != 1:
        raise InputError(
            f'The history of "{out}" has {"several bundles" if found else "no bundle"} with the id '
            f'"{wanted}". `tinykiln history` lists the ids.'
        )
    return found[0]


def _entries(out: Path) -> list[Entry]:
    folder = history_folder(out)
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise InputError(f'"{folder}" is where the history goes, and is a file. Move it away.')
    times = _read_index(folder / _INDEX)
    entries = [
        Entry(path.name, path, times.get(path.name) or _modified(path))
        for path in folder.iterdir()
        if _ID.fullmatch(path.name) and path.is_dir()
    ]
    return sorted(entries, key=lambda entry: entry.published, reverse=True)


def _modified(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)


def _read_index(path: Path) -> dict[str, datetime]:
    """Without it the folders' own times serve, so losing it loses no bundle."""
    try:
        index = json.loads(path.read_bytes())
        check_version(f'"{path}"', index["format_version"], FORMAT_VERSION)
        times = index["published"].items()
        return {name: datetime.fromisoformat(time).astimezone(UTC) for name, time in times}
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return {}
