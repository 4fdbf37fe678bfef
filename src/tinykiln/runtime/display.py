"""Tables, text and progress in Prefect's UI. Outside a run these do nothing; none ever fails."""

import base64
import logging
import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from uuid import UUID

import httpx
from prefect import artifacts
from prefect.context import FlowRunContext, TaskRunContext

log = logging.getLogger("tinykiln.display")

MAX_TABLE_ROWS = 1000
_PROGRESS_SECONDS = 2.0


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
    _send(artifacts.create_markdown_artifact, text, _slug(key), escape(description) or None)


class ProgressBar:
    """A progress listener for one step. The bar appears only if the step takes a while."""

    def __init__(self, step: str) -> None:
        self._key = _slug(f"progress {step}")
        self._bar: UUID | None = None
        self._last = time.monotonic()

    def __call__(self, label: str, done: int, total: int) -> None:
        if done >= total or time.monotonic() - self._last < _PROGRESS_SECONDS:
            return
        percent, description = round(100 * done / total, 1), escape(label)
        if self._bar:
            _send(artifacts.update_progress_artifact, self._bar, percent, description)
        else:
            self._bar = _send(artifacts.create_progress_artifact, percent, self._key, description)
        self._last = time.monotonic()

    def finish(self) -> None:
        if self._bar:
            _send(artifacts.update_progress_artifact, self._bar, 100.0, "Done")


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4g}" if isinstance(value, float) else escape(value)


def _send(call: Callable[..., Any], *arguments: Any) -> Any:
    if not (TaskRunContext.get() or FlowRunContext.get()):
        return None
    try:
        return call(*arguments, _sync=True)
    except httpx.HTTPError as error:
        log.info("Could not send an artifact to the Prefect server: %s", error)
        return None
