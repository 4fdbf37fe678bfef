"""What the readers understood, gathered into the few lines that every run shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Topic = Literal["Labels", "Groups", "Splits", "Time", "Read", "Ignored"]
Notes = dict[Topic, list[str]]
MAX_NOTES = 8

_notes: ContextVar[Notes | None] = ContextVar("notes", default=None)


def note(topic: Topic, text: str) -> None:
    """A phrase such as 'the column "label"'. It reaches the report, so it holds no whole path."""
    if (notes := _notes.get()) is not None:
        texts = notes.setdefault(topic, [])
        if text not in texts and len(texts) <= MAX_NOTES:
            texts.append(text if len(texts) < MAX_NOTES else "and more")


@contextmanager
def collecting_notes() -> Iterator[Notes]:
    notes: Notes = {}
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)
