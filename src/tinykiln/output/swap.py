"""Swapping two folders in one step."""

import ctypes
import errno
import os
from pathlib import Path

_AT_FDCWD = -100
_SWAP = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS


def exchange(first: Path, second: Path) -> bool:
    """Swap two paths atomically. False, with nothing done, where the file system cannot."""
    libc = ctypes.CDLL(None, use_errno=True)
    one, other = os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        status = libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _SWAP)
    elif hasattr(libc, "renamex_np"):
        status = libc.renamex_np(one, other, _SWAP)
    else:
        return False
    if status == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        return False
    raise OSError(code, os.strerror(code), str(second))
