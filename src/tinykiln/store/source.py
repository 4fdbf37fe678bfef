"""Handles to the user's own files."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict

from tinykiln.base.errors import InputError, TinykilnError
from tinykiln.store.digests import (
    Stamp,
    file_digest,
    files_under,
    folder_digests,
    json_digest,
    stamp,
)


class StaleInputError(TinykilnError):
    """What a step reads is no longer what its handle says. Only a new start of the flow helps."""


class Source(BaseModel):
    """A file or folder outside the store, known by its content and its file type."""

    model_config = ConfigDict(frozen=True)

    path: Path
    companions: tuple[Path, ...] = ()
    """Files that are read along with `path`, such as a model's external weights."""
    digest: str
    """For a single file, its SHA-256."""

    @classmethod
    def of(cls, path: str | Path, *more_files: str | Path) -> Self:
        """Read `path` and its companion files, and return their handle."""
        first, *others = dict.fromkeys(Path(each).absolute() for each in (path, *more_files))
        digests = [_digest(each) for each in (first, *others)]
        digest = json_digest(digests) if others else digests[0]
        return cls(path=first, companions=tuple(others), digest=digest)

    def stamps(self) -> list[Stamp]:
        """What differs after any write to these files, even one that was undone."""
        try:
            return [
                stamp(file)
                for root in (self.path, *self.companions)
                for _, file in (files_under(root) if root.is_dir() else [("", root)])
            ]
        except FileNotFoundError:
            raise self.changed() from None

    def changed(self) -> StaleInputError:
        return StaleInputError(
            f'"{self.path}" changed while it was being read. Run again once it is complete.'
        )


def _digest(path: Path) -> str:
    try:
        if path.is_dir():
            return json_digest(folder_digests(path))
        if path.exists() and not path.is_file():
            raise InputError(f'"{path}" is a pipe or a device. Save its content to a file.')
        return file_digest(path)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise InputError(f'"{error.filename}" does not exist. Check the path.') from None
    except PermissionError as error:
        raise InputError(f'Cannot read "{error.filename}": check its permissions.') from None
