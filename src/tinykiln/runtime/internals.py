"""All that leans on parts of Prefect which it does not promise to keep.

Each has a contract test in tests/operations/test_internals.py: run those first after an upgrade.
"""

import asyncio
import functools
import inspect
import io
import logging
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, ParamSpec, TextIO, TypeVar

from coolname import data as coolname_data
from prefect import Flow
from prefect._vendor.croniter.croniter import CroniterBadDateError, croniter
from prefect.context import FlowRunContext, TagsContext, TaskRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogHandler, APILogWorker
from prefect.utilities.callables import ParameterSchema, parameter_schema

if TYPE_CHECKING:
    from prefect.runner import Runner
    from prefect.task_runners import TaskRunner

SERVER_FACTORY = "prefect.server.api.server:create_app"
"""The server's ASGI application, for uvicorn."""
SERVER_VARIABLES = {"PREFECT__SERVER_FINAL": "1"}
TEMPORARY_SERVER_VARIABLES = {"PREFECT__SERVER_EPHEMERAL": "1"}
"""With these it serves no UI and schedules nothing."""
LEASES_ON_DISK = "prefect.server.concurrency.lease_storage.filesystem"
_OUTAGE_REPORT = re.compile(
    r"\nFailed the last \d+ attempts|Examples of recent errors"
    r"|Traceback .*in critical_service_loop",
    re.DOTALL,
)

P = ParamSpec("P")
R = TypeVar("R")


class FlowWithLateSchema(Flow[P, R]):
    """Derives the JSON Schema of its parameters when that is asked for, and not as it is made.

    For a config that takes a tenth of a second a flow, and only a deployment needs it.
    """

    def __init__(self, function: Callable[P, R], **options: Any) -> None:
        signature = inspect.signature(function)
        function.__signature__ = inspect.Signature()  # type: ignore[attr-defined]
        super().__init__(function, **options)
        function.__signature__ = signature  # type: ignore[attr-defined]
        del self.parameters, self.__dict__["__signature__"]

    @functools.cached_property
    def parameters(self) -> ParameterSchema:  # type: ignore[override]
        return parameter_schema(self.fn)


def is_random_name(name: str) -> bool:
    """Whether Prefect made up a run's name, such as "brave-otter". It does not record that."""
    lists: dict[str, Any] = coolname_data.config
    adjectives, animals = (
        {word for each in lists[kind]["lists"] for word in lists[each]["words"]}
        for kind in ("adj_any", "subj")
    )
    adjective, _, animal = name.partition("-")
    return adjective in adjectives and animal in animals


def ever_fires(cron: str) -> bool:
    """Prefect takes "0 0 31 2 *" for valid, and its scheduler then fails on it."""
    try:
        croniter(cron).get_next()  # type: ignore[no-untyped-call]
    except CroniterBadDateError:
        return False
    return True


def flush() -> None:
    """Send the events and log lines that Prefect has queued."""
    EventsWorker.drain_all(timeout=30)
    APILogWorker.drain_all(timeout=30)


def synchronously(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function of Prefect's that would give a coroutine if an event loop were running."""
    return function(*arguments, _sync=True)


@contextmanager
def submitting_to(runner: "TaskRunner[Any]") -> Iterator[None]:
    """A flow's task runner is fixed before its parameters are known, hence this swap."""
    context = FlowRunContext.get()
    assert context is not None
    with context.model_copy(update={"task_runner": runner}):
        yield


@contextmanager
def without_tag(tag: str) -> Iterator[None]:
    """Keep a flow run's tag from the block's tasks."""
    with TagsContext(current_tags=TagsContext.get().current_tags - {tag}):
        yield


class RunLogHandler(APILogHandler):
    """Sends any logger's lines to the log of the task run or flow run under way, if one is."""

    def emit(self, record: logging.LogRecord) -> None:
        if context := TaskRunContext.get():
            record.task_run_id = context.task_run.id
            record.flow_run_id = context.task_run.flow_run_id
        if getattr(record, "flow_run_id", None) or FlowRunContext.get():
            super().emit(record)


def without_outage_reports() -> redirect_stdout[Any]:
    """Keep off stdout the tracebacks that Prefect's polling loops print while a server is away."""
    return redirect_stdout(_OutageFilter(sys.stdout))


class _OutageFilter(io.TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._in_report = stream, False

    def write(self, text: str) -> int:
        continues = self._in_report and not text.strip()
        self._in_report = continues or bool(_OUTAGE_REPORT.match(text))
        if not self._in_report:
            self._stream.write(text)
            self._stream.flush()
        return len(text)


async def run_until_signalled(runner: "Runner") -> None:
    """Run deployments. Ctrl-C stops the runner as SIGTERM does, and reaches none of its runs."""
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, runner.handle_sigterm)
    # Ctrl-C reaches every process of the terminal. Runs inherit this thread's mask, so the runner
    # gets to cancel them in order; the idle thread is there to take the signal for us.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    await runner.start()
