"""An output folder as a zip file whose bytes depend on nothing but the files."""

import os
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

from tinykiln.base.errors import InputError

_MARK = b"tinykiln"


def archive_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.zip")


def is_ours(path: Path) -> bool:
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == _MARK


def check_archive(out: Path) -> None:
    """Refuse to replace a zip file that somebody else made."""
    if os.path.lexists(path := archive_path(out)) and not is_ours(path):
        raise InputError(f'"{path}" was not written by tinykiln. Move it away, or turn `zip` off.')


def write_archive(folder: Path, names: Iterable[str], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = _MARK
        for name in sorted(names):
            status = (folder / name).stat()
            entry = zipfile.ZipInfo(name)  # dated 1980-01-01
            entry.compress_type = zipfile.ZIP_DEFLATED
            entry.external_attr = (0o100755 if status.st_mode & 0o100 else 0o100644) << 16
            entry.file_size = status.st_size
            with (folder / name).open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target)
