"""Which failures are worth another try."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tinykiln.base.errors import TransientError
from tinykiln.store import current_store

_FULL_DISK = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


def can_heal(task: Any, run: Any, state: Any) -> bool:
    return isinstance(state.data, TransientError)


@contextmanager
def as_transient(writing: Path | None = None) -> Iterator[None]:
    """Report I/O errors as `TransientError`, and a full disk too, whatever it is disguised as.

    `writing` is where the block writes, if not in the store. Few such errors name a file.
    """
    try:
        yield
    except TransientError:
        raise
    except Exception as error:
        filename = error.filename if isinstance(error, OSError) else None
        place = f' at "{filename}"' if filename else ""
        if is_full_disk(error):
            raise TransientError(_no_room(writing or current_store().home)) from error
        if isinstance(error, OSError):
            reason = error.strerror or error
            raise TransientError(f"Reading or writing failed{place}: {reason}.") from error
        raise


def _no_room(place: Path) -> str:
    shares_it = _device(place) == _device(current_store().home)
    how = ", for example with `tinykiln cache --max-size 1GB`," if shares_it else " there"
    return f'The disk is full at "{place}". Free some space{how} and run again.'


def _device(path: Path) -> int:
    return next(each for each in (path, *path.parents) if each.exists()).stat().st_dev


def is_full_disk(error: BaseException | None) -> bool:
    """HDF5 and compilers say so only in words, and readers may have blamed their input."""
    while error is not None:
        if any(words in str(error) for words in _FULL_DISK):
            return True
        error = error.__context__
    return False
