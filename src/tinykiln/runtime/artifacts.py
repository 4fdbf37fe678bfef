"""Sending artifacts to Prefect's UI. Outside a run this does nothing, and it never fails."""

import logging
import re
import time
from collections.abc import Callable
from typing import Any
from uuid import UUID

import httpx
from prefect import artifacts
from prefect.context import FlowRunContext, TaskRunContext

from tinykiln.runtime.display import escape
from tinykiln.runtime.internals import synchronously

log = logging.getLogger("tinykiln.display")

_PROGRESS_SECONDS = 2.0


def send_markdown(key: str, text: str, description: str) -> None:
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


def _send(call: Callable[..., Any], *arguments: Any) -> Any:
    if not (TaskRunContext.get() or FlowRunContext.get()):
        return None
    try:
        return synchronously(call, *arguments)
    except httpx.HTTPError as error:
        log.info("Could not send an artifact to the Prefect server: %s", error)
        return None
