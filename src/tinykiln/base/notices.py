"""Warnings, progress and stopping: how the library talks with whoever runs it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tinykiln.base.errors import TinykilnError

Item = TypeVar("Item")
ProgressListener = Callable[[str, int, int], None]
"""Takes a label, the units done and the units in all. A step begins with 0 of 0."""

_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
_listeners: ContextVar[tuple[ProgressListener, ...]] = ContextVar("listeners", default=())
_stop_wanted: ContextVar[Callable[[], bool] | None] = ContextVar("stop_wanted", default=None)


class StoppedError(TinykilnError):
    """The run that this work belongs to was cancelled, or has failed elsewhere."""


def warn(message: str) -> None:
    """Say something that the user should act on. It may reach a bundle: no times, no paths."""
    collected = _warnings.get()
    if collected is None:
        logging.getLogger("tinykiln").warning(message)
    elif message not in collected:
        collected.append(message)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Gather the block's warnings, so that a cached step can repeat them."""
    collected: list[str] = []
    token = _warnings.set(collected)
    try:
        yield collected
    finally:
        _warnings.reset(token)


def track(label: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    """Yield `total` items, reporting progress and heeding a stop after each."""
    for done, item in enumerate(items, start=1):
        yield item
        check_stop()
        report_progress(label, done, total)


def report_progress(label: str, done: int, total: int) -> None:
    for listener in _listeners.get():
        listener(label, done, total)


@contextmanager
def reporting_progress(listener: ProgressListener) -> Iterator[None]:
    """Send the block's progress to `listener`, as well as to those already listening."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def check_stop() -> None:
    """Raise `StoppedError` if this work is no longer wanted. Threads cannot be ended otherwise."""
    wanted = _stop_wanted.get()
    if wanted is not None and wanted():
        raise StoppedError("The run was stopped.")


@contextmanager
def stopping_when(wanted: Callable[[], bool]) -> Iterator[None]:
    """End the block's loops, waits and tools soon after `wanted()` turns true."""
    token = _stop_wanted.set(wanted)
    try:
        yield
    finally:
        _stop_wanted.reset(token)
