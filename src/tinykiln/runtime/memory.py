"""Hand freed memory back to the system between steps.

glibc keeps what a thread has freed for that thread. Steps run on different threads, so without
this the process would grow by each step's peak in turn.
"""

import ctypes

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_freed_memory() -> None:
    """Does nothing with other C libraries."""
    if _TRIM:
        _TRIM(0)
