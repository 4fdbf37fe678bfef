"""manifest.json and run.json, which describe every output folder."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from tinykiln.base.errors import check_version

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
RUN = "run.json"


class Stage(BaseModel):
    """One step of a run."""

    model_config = ConfigDict(frozen=True)

    name: str
    cached: bool
    seconds: float
    """Time spent computing; 0 when cached."""


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The folder's manifest, or None if it has none that tinykiln wrote."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(manifest, dict):
        return None
    versions, version = manifest.get("versions"), manifest.get("format_version")
    if not (isinstance(versions, dict) and "tinykiln" in versions and isinstance(version, int)):
        return None
    check_version(f'"{folder}"', version, FORMAT_VERSION)
    return manifest if isinstance(manifest.get("files"), dict) else None


def as_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()
