"""Making threads take turns in `ast.parse`, where CPython needs that.

Before 3.11.8 and 3.12.2, two threads that build syntax trees at once share one depth counter, and
one fails with a `SystemError`. Concurrent steps do so whenever they read NumPy files.
"""

import ast
import functools
import os
import sys
import threading
from typing import Any

_parse = ast.parse
_turn = threading.RLock()


@functools.wraps(_parse)
def _parse_in_turn(*arguments: Any, **options: Any) -> Any:
    with _turn:
        return _parse(*arguments, **options)


def _forget_the_turn() -> None:
    """A forked child has only one thread, and the holder of the turn may not be it."""
    global _turn
    _turn = threading.RLock()


def parse_in_turn() -> None:
    version = tuple(sys.version_info)[:3]
    if version < (3, 11, 8) or (3, 12) <= version < (3, 12, 2):
        setattr(ast, "parse", _parse_in_turn)  # noqa: B010
        os.register_at_fork(after_in_child=_forget_the_turn)
