"""Locks between threads and processes. The kernel frees them when their holder dies."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from tinykiln.base.notices import check_stop


class Lock:
    """An exclusive lock whose file exists only while it is held, so it can guard users' folders."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = FileLock(path, thread_local=False, fallback_to_soft=False, poll_interval=0.005)

    def try_acquire(self, seconds: float = 0) -> bool:
        with suppress(Timeout):
            self._lock.acquire(timeout=seconds)
        return self._lock.is_locked

    def acquire(self) -> None:
        """Wait for the lock, or until the run is stopped."""
        while not self.try_acquire(0.1):
            check_stop()

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()  # filelock sees that a waiter's file is gone, and tries again.
        self._lock.release()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
