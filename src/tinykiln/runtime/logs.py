"""The library's log lines in Prefect's logs, and expected failures without tracebacks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.runtime import flow_run

from tinykiln.base.errors import TinykilnError
from tinykiln.runtime import server
from tinykiln.runtime.internals import RunLogHandler
from tinykiln.runtime.retries import is_full_disk


def connect_logs() -> None:
    library = logging.getLogger("tinykiln")
    library.addHandler(RunLogHandler())
    if library.level == logging.NOTSET:
        library.setLevel(logging.getLogger("prefect").getEffectiveLevel())
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_plain_message)


def drop_misleading_lines() -> None:
    """For the command line only: in a user's process, Prefect's words are not ours to edit."""
    for name in ("EventsWorker", "APILogWorker", "prefect.flow_runs"):
        logging.getLogger(name).addFilter(_worth_saying)


@contextmanager
def without_unstarted_steps() -> Iterator[None]:
    """Keep out of this run's log the error that Prefect adds for each step after a failed one."""
    run_id, logger = flow_run.id, logging.getLogger("prefect.task_runs")

    def started(record: logging.LogRecord) -> bool:
        ours = getattr(record, "flow_run_id", None) == run_id
        return not (ours and str(record.msg).startswith("Finished in state NotReady"))

    logger.addFilter(started)
    try:
        yield
    finally:
        logger.removeFilter(started)


def _plain_message(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if isinstance(record.exc_info, tuple) else None
    if isinstance(error, TinykilnError) or (isinstance(error, OSError) and is_full_disk(error)):
        record.msg, record.args, record.exc_info = "%s", (str(error),), None
    return True


def _worth_saying(record: logging.LogRecord) -> bool:
    line = str(record.msg)
    dead_link = line.startswith("View at ") and server.is_temporary()  # which has no UI
    return not (dead_link or line.startswith("Still processing items"))  # as every run ends
