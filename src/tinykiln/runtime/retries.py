"""Which failures are worth another try."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tinykiln.base.errors import TransientError

_FULL_DISK = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


def can_heal(task: Any, run: Any, state: Any) -> bool:
    return isinstance(state.data, TransientError)


@contextmanager
def as_transient() -> Iterator[None]:
    """Report I/O errors as `TransientError`, and a full disk too, whatever it is disguised as."""
    try:
        yield
    except TransientError:
        raise
    except Exception as error:
        filename = error.filename if isinstance(error, OSError) else None
        place = f' at "{filename}"' if filename else ""
        if is_full_disk(error):
            raise TransientError(
                f"The disk is full{place}. Free some space, for example with "
                "`tinykiln cache --max-size 1GB`, and run again."
            ) from error
        if isinstance(error, OSError):
            reason = error.strerror or error
            raise TransientError(f"Reading or writing failed{place}: {reason}.") from error
        raise


def is_full_disk(error: BaseException | None) -> bool:
    """HDF5 and compilers say so only in words, and readers may have blamed their input."""
    while error is not None:
        if any(words in str(error) for words in _FULL_DISK):
            return True
        error = error.__context__
    return False
