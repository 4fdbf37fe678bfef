"""Publishing a bundle as one zip, which a reader gets whole or not at all."""

import os
import shutil
import uuid
from pathlib import Path

from tinykiln.base.errors import InputError
from tinykiln.base.filenames import ARCHIVE_FILE
from tinykiln.config.urls import Url
from tinykiln.output.archive import is_ours
from tinykiln.remote.access import check_installed, explaining, file_system
from tinykiln.store.digests import file_digest

_DIGEST_KEY = "tinykiln-sha256"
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


def upload(archive: Path, target: Path | Url) -> bool:
    """False if the same bytes are there already."""
    digest = file_digest(archive)
    if isinstance(target, Path):
        if target.is_file() and file_digest(target) == digest:
            return False
        _replace(archive, target)
        return True
    with explaining("upload to", target):
        files, is_s3 = file_system(target), target.scheme.startswith("s3")
        try:
            if is_s3 and files.metadata(target.whole).get(_DIGEST_KEY) == digest:
                return False
        except (FileNotFoundError, PermissionError):  # A key may be allowed to write only.
            pass
        options = {"Metadata": {_DIGEST_KEY: digest}} if is_s3 else {}
        files.put_file(str(archive), target.whole, **options)
    return True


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
