"""Making the imports of concurrent steps take turns.

Steps import their libraries late, so that a cached run loads none. But when one thread imports a
package while another imports one of its modules, CPython breaks the deadlock by handing one of them
a half-made module, and it fails. CPython has no setting for this, hence the hook.
"""

import importlib._bootstrap as machinery
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_taking_turns: ContextVar[bool] = ContextVar("taking_turns", default=False)
_turn = threading.RLock()
_load = machinery._find_and_load  # type: ignore[attr-defined]


def _load_in_turn(*arguments: Any, **options: Any) -> Any:
    if not _taking_turns.get():
        return _load(*arguments, **options)
    with _turn:
        return _load(*arguments, **options)


@contextmanager
def importing_in_turn() -> Iterator[None]:
    """In the block, load a new module only while no other such block is loading one."""
    machinery._find_and_load = _load_in_turn  # type: ignore[attr-defined]
    token = _taking_turns.set(True)
    try:
        yield
    finally:
        _taking_turns.reset(token)


# A forked child has only one thread, and the holder of the turn may not be it.
os.register_at_fork(after_in_child=lambda: _taking_turns.set(False))
