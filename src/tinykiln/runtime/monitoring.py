"""A run's dealings with the Prefect server: its name, cancelling, its record, notifications."""

import contextvars
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow, State, get_client
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException
from prefect.runtime import flow_run
from prefect.states import Cancelled

from tinykiln.base.errors import InputError
from tinykiln.base.notices import StoppedError
from tinykiln.config.operations import NotifySpec
from tinykiln.runtime import abandoned, internals, server
from tinykiln.runtime.run import Run
from tinykiln.store import current_store

log = logging.getLogger("tinykiln.flows")

CANCELLED_AT_THE_END = "The run was cancelled as it ended, too late to stop any of its work."
_CANCEL_POLL_SECONDS = 0.75
_RECORDING_SECONDS = 60.0
_PAGE = 200  # the most that the server lists at once
_unrecorded: list[tuple[UUID, Run]] = []


def run_name(flow: str, subject: str) -> str:
    """Such as "build dscnn 2026-03-01 02:00:05", unless somebody has typed a name."""
    if not internals.is_random_name(given := str(flow_run.name)):
        return given
    return f"{flow} {subject} {datetime.now():%Y-%m-%d %H:%M:%S}"


@contextmanager
def watching(run: Run) -> Iterator[None]:
    """Stop the steps if the flow run is cancelled, which Prefect does only for deployments."""
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        yield
        return
    over = threading.Event()
    if server.is_temporary():
        _unrecorded.append((context.flow_run.id, run))

    def watch() -> None:
        while not over.wait(_CANCEL_POLL_SECONDS):
            if is_cancelled():
                run.terms.stop()

    threading.Thread(target=contextvars.copy_context().run, args=[watch], daemon=True).start()
    try:
        yield
    finally:
        over.set()


def is_deployed() -> bool:
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id)


def is_cancelled() -> bool:
    """Asks the server."""
    context = FlowRunContext.get()
    # The server may be restarting, or the run's client closed by now.
    with suppress(httpx.HTTPError, PrefectException, RuntimeError):
        if context and context.flow_run:
            state = context.client.read_flow_run(context.flow_run.id).state  # type: ignore[union-attr]
            return bool(state and (state.is_cancelling() or state.is_cancelled()))
    return False


def finish_cancelling(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A hook. The server lets no run complete once it is Cancelling, and so it would stay."""
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(flow_run.id, Cancelled(message=CANCELLED_AT_THE_END))


@contextmanager
def closing_if_killed() -> Iterator[None]:
    """Close the runs that were killed before, and see to it that this one would be."""
    context = FlowRunContext.get()
    if context is None or context.flow_run is None or is_deployed():
        yield
        return
    close_abandoned_runs()
    with abandoned.closed_if_killed(context.flow_run.id, current_store(), server.api()):
        yield


def close_abandoned_runs() -> None:
    abandoned.close_abandoned(current_store(), server.api())


def wait_until_recorded() -> None:
    """Task runs are written in the background, and a temporary server would end too soon."""
    deadline = time.monotonic() + _RECORDING_SECONDS
    while _unrecorded:
        run_id, run = _unrecorded.pop()
        internals.flush()
        states = [step.state() for step in run.steps]
        wanted = {state.id for state in states if state.state_details.task_run_id}
        with suppress(httpx.HTTPError):
            while wanted - _recorded_states(run_id) and time.monotonic() < deadline:
                time.sleep(0.2)


def _recorded_states(run_id: UUID) -> set[UUID | None]:
    only = FlowRunFilter(id=FlowRunFilterId(any_=[run_id]))
    found: list[UUID | None] = []
    with get_client(sync_client=True) as client:
        while True:
            page = client.read_task_runs(flow_run_filter=only, offset=len(found), limit=_PAGE)
            found += [task_run.state_id for task_run in page]
            if len(page) < _PAGE:
                return set(found)


def load_notifier(spec: NotifySpec) -> NotificationBlock:
    """The block that `spec` names. A wrong name should show now, not on the night it is needed."""
    import prefect.blocks.notifications  # noqa: F401  (registers the block types)

    try:
        block = internals.synchronously(Block.load, spec.block)
    except (ValueError, KeyError, PrefectException):
        raise InputError(
            f'notify: the Prefect server has no usable block "{spec.block}". Create it on the '
            "UI's Blocks page; `prefect block ls` shows the names."
        ) from None
    if not isinstance(block, NotificationBlock):
        raise InputError(f'notify: "{spec.block}" cannot send messages. Name a notification block.')
    return block


@contextmanager
def notifying(spec: NotifySpec | None) -> Iterator[None]:
    """Send the reason to the block that `spec` names, should the block of code fail."""
    notifier = load_notifier(spec) if spec else None
    try:
        yield
    except Exception as error:
        if notifier and not isinstance(error, StoppedError):
            link = None if server.is_temporary() else flow_run.ui_url
            notify(notifier, str(flow_run.name), str(error), link)
        raise


def notify(notifier: NotificationBlock, run: str, reason: str, link: str | None) -> None:
    body = f"{reason}\n\n{link or ''}".strip()
    try:
        internals.synchronously(notifier.notify, body, f"tinykiln: {run} failed")
    except Exception as failure:  # It must not hide the error that it was to report.
        log.warning("Could not send the notification: %s", failure)
