"""Locks between threads and processes. The kernel frees them when their holder dies."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from tinykiln.base.notices import check_stop


class Lock:
    """An exclusive lock whose file exists only while it is held, so it can guard users' folders."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = -1

    def try_acquire(self) -> bool:
        """Take the lock if nobody has it."""
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed the file between our opening and locking it.
                if os.path.samestat(os.fstat(descriptor), self._path.stat()):
                    self._descriptor = descriptor
                    return True
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)
        return False

    def acquire(self) -> None:
        """Wait for the lock, or until the run is stopped."""
        pause = 0.001
        while not self.try_acquire():
            check_stop()
            time.sleep(pause)
            pause = min(pause * 2, 0.1)

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        os.close(self._descriptor)

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
