"""What commands print. Results go to standard output; progress and notices to standard error."""

import json
import logging
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from cyclopts import Parameter

from tinykiln.base import notices

JsonFlag = Annotated[bool, Parameter(name="--json", help="Print the result as JSON.")]

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_FIGURE = re.compile(r"[-+]?[\d,.]+ ?(%|dB)?|-?")


def show(text: str = "") -> None:
    print(_printable(text, sys.stdout.encoding))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def show_error(message: str) -> None:
    print(_printable(f"Error: {message}", sys.stderr.encoding), file=sys.stderr)


def show_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    """Plain aligned columns, figures to the right, so that the text can be piped or pasted."""
    body = [[_cell(value) for value in row] for row in rows]
    lines = [list(header), *body] if header else body
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    figures = [
        bool(header) and all(_FIGURE.fullmatch(row[column]) for row in body)
        for column in range(len(widths))
    ]
    for line in lines:
        cells = zip(line, widths, figures, strict=True)
        show("  ".join(c.rjust(w) if right else c.ljust(w) for c, w, right in cells).rstrip())


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Print the block's warnings when it ends, however it ends."""
    with notices.collecting_warnings() as warnings:
        try:
            yield
        finally:
            sys.stdout.flush()
            for message in warnings:
                print(_printable(f"Warning: {message}", sys.stderr.encoding), file=sys.stderr)


@contextmanager
def showing_progress(title: str) -> Iterator[None]:
    """A line for the run and one for each step under way, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich import progress
    from rich.console import Console

    display = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bars: dict[str, progress.TaskID] = {}
    lock = threading.Lock()

    def update(label: str, done: int, total: int) -> None:
        with lock:
            if label not in bars:
                bars[label] = display.add_task(f"  {_printable(label, None)}", total=None)
            display.update(bars[label], completed=done, total=total or None)
            if total and done >= total:
                display.remove_task(bars.pop(label))

    with display, notices.reporting_progress(update):
        display.add_task(title, total=None)
        yield


@contextmanager
def showing_training() -> Iterator[None]:
    """Pass on each line that the user's training prints, as it comes."""
    logger, handler = logging.getLogger("tinykiln.train"), _Echo()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(
            _printable(_COLOURS.sub("", record.getMessage()), sys.stderr.encoding), file=sys.stderr
        )


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if type(value) is int else " ".join(str(value).splitlines())


def _printable(text: str, encoding: str | None) -> str:
    """Names from models and datasets must not steer the terminal or break its encoding."""
    encoding = encoding or "utf-8"
    text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
    return text.encode(encoding, "backslashreplace").decode(encoding)
