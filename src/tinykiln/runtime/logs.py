"""The library's log lines in Prefect's logs, and expected failures without tracebacks."""

import logging

from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler

from tinykiln.base.errors import TinykilnError


class _RunLogHandler(APILogHandler):
    def emit(self, record: logging.LogRecord) -> None:
        if context := TaskRunContext.get():
            record.task_run_id = context.task_run.id
            record.flow_run_id = context.task_run.flow_run_id
        if getattr(record, "flow_run_id", None) or FlowRunContext.get():
            super().emit(record)


def _plain_message(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if isinstance(record.exc_info, tuple) else None
    if isinstance(error, TinykilnError):
        record.msg, record.args, record.exc_info = "%s", (str(error),), None
    return True


def _worth_saying(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("Still processing items")  # the normal end of a run


def connect_logs() -> None:
    library = logging.getLogger("tinykiln")
    library.addHandler(_RunLogHandler())
    if library.level == logging.NOTSET:
        library.setLevel(logging.getLogger("prefect").getEffectiveLevel())
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_plain_message)
    for name in ("EventsWorker", "APILogWorker"):
        logging.getLogger(name).addFilter(_worth_saying)
