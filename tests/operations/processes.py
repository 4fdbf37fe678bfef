"""Child processes for tests, which never outlive them."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.prefect_server import wait_for
from tinykiln.base.tools import child_process

ROOT = Path(__file__).parents[2]
TINYKILN = [sys.executable, "-c", "import sys, tinykiln.cli; sys.exit(tinykiln.cli.main())"]
PREFECT = [sys.executable, "-m", "prefect"]


def python(module, function, *arguments):
    return [sys.executable, "-c", f"import {module} as m; m.{function}()", *map(str, arguments)]


def environment(**changes):
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    merged = {**os.environ, "PYTHONPATH": path, **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


class Started:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def wait_for_output(self, text):
        def seen():
            alive = self.process.poll() is None
            assert alive or text in self.output, self.output
            return text in self.output

        wait_for(seen, f"the line {text!r}")

    def finish(self):
        return self.process.wait(timeout=600)


@contextmanager
def started(command, *, cwd=None, **changes):
    """The command in a session of its own, with `changes` to the environment."""
    with (
        tempfile.NamedTemporaryFile() as log,
        child_process(
            list(map(str, command)),
            grace_seconds=30,
            cwd=cwd,
            env=environment(**changes),
            stdout=log,
            stderr=subprocess.STDOUT,
        ) as process,
    ):
        running = Started(process, log)
        try:
            yield running
        finally:
            print(running.output)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
