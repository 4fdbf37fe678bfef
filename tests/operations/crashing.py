"""Builds in child processes that get SIGKILL, each one step further than the last."""

import importlib
import os
import signal
import sys
from pathlib import Path

from tests.operations.project import whole
from tinykiln import Pipeline
from tinykiln.base import notices
from tinykiln.flows import build

# Loaded once here, instead of in every child.
_HEAVY = ("fastapi", "prefect.flow_engine", "prefect.task_engine")


def _build_until_killed(pipeline, killed):
    """Dies when a step that has never been the victim has computed, but is not yet recorded."""

    def listen(label, done, total):
        if (done, total) == (0, 0):
            steps.add(label)
        elif label in steps and not (killed / label).exists():
            (killed / label).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    steps = set()
    if (child := os.fork()) == 0:
        with notices.reporting_progress(listen):
            build(pipeline)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main():
    pipeline, killed = Pipeline.load(sys.argv[1]), Path(sys.argv[2])
    for module in _HEAVY:
        importlib.import_module(module)
    old = whole(pipeline.out)
    while status := _build_until_killed(pipeline, killed):
        assert status == -signal.SIGKILL
        assert whole(pipeline.out) == old
