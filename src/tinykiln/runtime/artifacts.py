"""Sending artifacts to Prefect's UI. Outside a run this does nothing, and it never fails."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast
from uuid import UUID

import httpx
from prefect import artifacts
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterFlowRunId
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import PrefectException

from tinykiln.runtime import server
from tinykiln.runtime.display import escape
from tinykiln.runtime.internals import synchronously

log = logging.getLogger("tinykiln.display")

_PROGRESS_SECONDS = 2.0
_MIDDLE_ID = UUID(int=1 << 127)
_MOST_DRAWS = 40
_MOST_TRIES = 200


def send_markdown(key: str, text: str, description: str) -> None:
    _send(artifacts.create_markdown_artifact, text, _slug(key), escape(description) or None)


def send_first(key: str, text: str, description: str) -> None:
    """Send markdown that the run's page lists before its other artifacts.

    The page sorts by id, downwards, and the server draws ids at random. So this artifact is sent
    again until it is in the upper half, and then any that is still above it.
    """
    context = FlowRunContext.get()
    ours = _send(artifacts.create_markdown_artifact, text, _slug(key), escape(description))
    if not (ours and context and context.flow_run):
        return
    client = cast(SyncPrefectClient, context.client)
    of_run = ArtifactFilter(flow_run_id=ArtifactFilterFlowRunId(any_=[context.flow_run.id]))
    with suppress(httpx.HTTPError, PrefectException):
        listed = {each.id: each for each in client.read_artifacts(artifact_filter=of_run)}
        for _ in range(_MOST_DRAWS):
            if ours not in listed or max(listed) == ours:
                return
            old = listed.pop(ours if ours < _MIDDLE_ID else max(listed))
            copy = ArtifactCreate(**old.model_dump(include=set(ArtifactCreate.model_fields)))
            new = client.create_artifact(copy)
            _delete(old.id)
            listed[new.id], ours = new, new.id if old.id == ours else ours


def _delete(artifact: UUID) -> None:
    """SQLite is often busy for a moment as a run ends, and Prefect's client would wait seconds."""
    with server.api().client() as client:
        for _ in range(_MOST_TRIES):
            if (
                client.delete(f"artifacts/{artifact}").status_code
                != httpx.codes.SERVICE_UNAVAILABLE
            ):
                return
            time.sleep(0.02)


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
