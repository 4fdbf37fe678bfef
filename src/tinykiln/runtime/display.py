"""Tables and text for Prefect's UI. Outside a run, publishing does nothing; it never fails."""

import base64
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

MAX_TABLE_ROWS = 1000
Publisher = Callable[[str, str, str], None]
_publisher: ContextVar[Publisher | None] = ContextVar("publisher", default=None)
_shown: ContextVar[list[tuple[str, str, str]] | None] = ContextVar("shown", default=None)


def escape(text: object) -> str:
    """`text` as markdown that shows exactly those characters, on one line."""
    line = " ".join(str(text).splitlines())
    return re.sub(r"[\\`*_\[\]<>|~&#!$@]|:(?=//)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", line)


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """A table with a column for each key. Cells are escaped, and numbers align right."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    if not columns:
        return ""
    shown = rows[:MAX_TABLE_ROWS]
    numeric = [
        all(isinstance(row.get(key), int | float | None) for row in shown) for key in columns
    ]
    lines = [
        [escape(key) for key in columns],
        ["--:" if right else "---" for right in numeric],
        *([_cell(row.get(key)) for key in columns] for row in shown),
    ]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return table + (f"\n\n{len(rows) - len(shown):,} more rows." if len(rows) > len(shown) else "")


def markdown_image(png: bytes, alt: str) -> str:
    return f"![{escape(alt)}](data:image/png;base64,{base64.b64encode(png).decode()})"


def publish_table(key: str, rows: Sequence[Mapping[str, Any]], description: str = "") -> None:
    """Show `rows` under `key`. Any text is safe in the cells and in `description`."""
    publish_markdown(key, markdown_table(rows), description)


def publish_markdown(key: str, text: str, description: str = "") -> None:
    """Show markdown under `key`. Pass users' text in `text` through `escape`."""
    if (shown := _shown.get()) is not None:
        shown.append((key, text, description))
    if publisher := _publisher.get():
        publisher(key, text, description)
    else:
        from tinykiln.runtime.artifacts import send_markdown  # A step's process has no Prefect.

        send_markdown(key, text, description)


@contextmanager
def publishing_through(publisher: Publisher) -> Iterator[None]:
    """Hand what the block publishes to `publisher`, and not to the server."""
    token = _publisher.set(publisher)
    try:
        yield
    finally:
        _publisher.reset(token)


@contextmanager
def recording() -> Iterator[list[tuple[str, str, str]]]:
    """Note what the block publishes, so that a cached step can show it again."""
    shown: list[tuple[str, str, str]] = []
    token = _shown.set(shown)
    try:
        yield shown
    finally:
        _shown.reset(token)


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else escape(value)
