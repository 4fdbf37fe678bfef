"""Whether an output folder still holds what its manifest lists."""

from pathlib import Path
from typing import Any

from tinykiln.base.errors import CheckError, InputError
from tinykiln.output.manifest import MANIFEST, read_manifest
from tinykiln.store.digests import file_digest

_MOST_SHOWN = 10


def check_files(folder: Path) -> dict[str, Any]:
    """Rehash every listed file, and return the manifest. Raises `CheckError` on a difference."""
    manifest = read_manifest(folder)
    if manifest is None:
        hint = "Unpack it first." if folder.is_file() else "Give a folder that tinykiln wrote."
        raise InputError(f'"{folder}" is not a folder with a readable {MANIFEST}. {hint}')
    faults = [
        f"  {name} {fault}"
        for name, digest in manifest["files"].items()
        if (fault := _fault(folder, name, digest))
    ]
    if faults:
        more = [f"  and {len(faults) - _MOST_SHOWN} more"] if len(faults) > _MOST_SHOWN else []
        lines = [f'"{folder}" differs from its manifest:', *faults[:_MOST_SHOWN], *more]
        raise CheckError("\n".join([*lines, "Restore those files, or build again."]))
    return manifest


def _fault(folder: Path, name: str, digest: str) -> str | None:
    path = folder / name
    if "\0" in name or not path.resolve().is_relative_to(folder.resolve()):
        return "lies outside the folder"
    if not path.is_file():
        return "is missing"
    return None if file_digest(path) == digest else "has changed"
