"""Publishing a bundle as one zip, which a reader gets whole or not at all."""

import os
import shutil
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path

from tinykiln.base.errors import InputError
from tinykiln.base.filenames import ARCHIVE_FILE
from tinykiln.config.urls import Url
from tinykiln.output.archive import is_ours
from tinykiln.output.history import id_of
from tinykiln.output.manifest import MANIFEST
from tinykiln.remote.access import RefusedError, check_installed, explaining, file_system

_ID_KEY = "tinykiln-bundle"
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs")
"""These show an object only once all of it has arrived."""


def archive_at(place: Path | Url) -> Path | Url:
    if place.suffix.lower() == ".zip":
        return place
    if isinstance(place, Url):
        return Url(f"{place.whole.rstrip('/')}/{ARCHIVE_FILE}")
    return place / ARCHIVE_FILE


def check_upload(place: Path | Url) -> None:
    if not isinstance(place, Url):
        if os.path.lexists(target := Path(str(archive_at(place)))) and not is_ours(target):
            raise InputError(
                f'"{target}" was not written by tinykiln. Move it, or change `upload`.'
            )
        return
    check_installed(place)
    if place.scheme not in _OBJECT_STORES:
        raise InputError(
            f'Cannot upload to "{place}": {place.scheme} could show a reader half a bundle. Give '
            "`upload` an s3:// URL or a folder."
        )


def uploaded_id(target: Path | Url) -> str | None:
    """The id of the bundle there. Empty if that cannot be told, and None if there is nothing."""
    if isinstance(target, Path):
        return _id_in(target) if target.exists() else None
    with explaining("read", target):
        files = file_system(target)
        try:
            files.info(target.whole)
        except FileNotFoundError:
            return None
        return str(files.metadata(target.whole).get(_ID_KEY, "")) if _is_s3(target) else ""


def upload(archive: Path, target: Path | Url) -> bool:
    """False if that bundle is there already."""
    name = _id_in(archive)
    with suppress(RefusedError):  # A key may be allowed to write only.
        if uploaded_id(target) == name:
            return False
    if isinstance(target, Path):
        _replace(archive, target)
        return True
    with explaining("upload to", target):
        options = {"Metadata": {_ID_KEY: name}} if _is_s3(target) else {}
        file_system(target).put_file(str(archive), target.whole, **options)
    return True


def _is_s3(url: Url) -> bool:
    return url.scheme.startswith("s3")


def _id_in(archive: Path) -> str:
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(archive) as bundle:
        return id_of(bundle.read(MANIFEST))
    return ""


def _replace(archive: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        shutil.copyfile(archive, draft)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
