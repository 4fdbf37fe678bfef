"""Running a built-in step's body in a process of its own.

The caller's thread supervises: it passes on what the child says, and kills it to cancel.
"""

import dis
import importlib
import logging
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from tinykiln.base import notices
from tinykiln.base.errors import TinykilnError, TransientError
from tinykiln.runtime import display
from tinykiln.runtime.forkserver import forked, receive
from tinykiln.runtime.retries import as_transient
from tinykiln.runtime.terms import Terms
from tinykiln.store import Artifact, using_store

# A stopped step has this long to remove its temporary files, unless it is inside a native call.
_GRACE_SECONDS = 0.3
# Only these are loaded in the server. Others, such as TensorFlow, start threads as they load.
_SAFE_TO_FORK = {
    "tinykiln", "numpy", "scipy", "torch", "onnx", "onnxscript", "h5py", "pandas", "matplotlib",
    "PIL", "jinja2",
}  # fmt: skip
_imported_late: dict[tuple[str, str], list[str]] = {}
"""By task, what its children had to import themselves. The server loads that for the next."""


def compute(
    function: Callable[..., Artifact], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Artifact:
    """Call a step's body here, and put its warnings, its time and what it showed on the result."""
    started = time.perf_counter()
    with notices.collecting_warnings() as warnings, display.recording() as shown:
        artifact = function(*args, **kwargs)
    if not isinstance(artifact, Artifact):
        raise TypeError(
            f"The cached task {function.__name__} returned a {type(artifact).__name__}. It must "
            "return an Artifact: see `current_store().create()`."
        )
    return Artifact(
        digest=artifact.digest,
        warnings=tuple(dict.fromkeys((*artifact.warnings, *warnings))),
        seconds=round(time.perf_counter() - started, 3),
        shown=tuple(shown),
    )


def compute_in_child(
    function: Callable[..., Artifact],
    step: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    terms: Terms,
) -> Artifact:
    """`compute`, for a function that its module holds as a task. `step` is its name in errors."""
    late = _imported_late.setdefault((function.__module__, function.__name__), [])
    body, code = _Body(function.__module__, function.__name__, tuple(late)), None
    with suppress(EOFError, ConnectionError), forked(body) as child:
        try:
            level = logging.getLogger("tinykiln").getEffectiveLevel()
            child.channel.send((args, kwargs, terms, level))
            outcome = _relay(child.channel, late)
        except (EOFError, OSError):
            code = child.exit_code()
        except notices.StoppedError:
            _await_end(child.channel)
            raise
        else:
            child.channel.close()
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
    raise TransientError(_obituary(step, code))


@dataclass(frozen=True)
class _Body:
    """A task's function, by name, as work for the fork server."""

    module: str
    name: str
    imported_late: tuple[str, ...]

    def _function(self) -> Callable[..., Artifact]:
        task = getattr(importlib.import_module(self.module), self.name)
        function: Callable[..., Artifact] = task.function
        return function

    def load(self) -> None:
        """What the function's own `import` statements name, and what it needed last time."""
        module = ""
        for instruction in dis.get_instructions(self._function()):
            if instruction.opname == "IMPORT_NAME":
                module = instruction.argval
                _load_ahead(module)
            elif instruction.opname == "IMPORT_FROM":
                _load_ahead(module, instruction.argval)
        for module in self.imported_late:
            _load_ahead(module)

    def run(self, channel: Connection) -> None:
        voice, inherited = _Voice(channel), set(sys.modules)
        library = logging.getLogger("tinykiln")
        library.handlers, library.propagate = [voice], False
        outcome: Artifact | Exception
        try:
            args, kwargs, terms, level = channel.recv()
            library.setLevel(level)
            with (
                using_store(terms.store),
                notices.stopping_when(terms.stopped),
                notices.reporting_progress(lambda *news: voice.say("progress", *news)),
                display.publishing_through(lambda *shown: voice.say("markdown", *shown)),
                as_transient(),
                terms.store.scratch() as temporary,
            ):
                # What a kill leaves there is removed later. In /tmp it would stay.
                os.environ["TMPDIR"] = tempfile.tempdir = str(temporary)
                outcome = compute(self._function(), args, kwargs)
        except Exception as error:
            outcome = _portable(error)
        voice.say("imported", [name for name in list(sys.modules) if name not in inherited])
        voice.say("outcome", outcome)


def _load_ahead(module: str, *names: str) -> None:
    if module.partition(".")[0] in _SAFE_TO_FORK:
        with suppress(Exception):  # The child meets the same failure, if it matters.
            __import__(module, fromlist=names)


class _Voice(logging.Handler):
    """The child's end of the channel."""

    def __init__(self, channel: Connection) -> None:
        super().__init__()
        self._channel, self._speaking = channel, threading.Lock()

    def say(self, *message: object) -> None:
        with self._speaking:
            self._channel.send(message)

    def emit(self, record: logging.LogRecord) -> None:
        self.say("log", record.name, record.levelno, self.format(record))


def _relay(channel: Connection, imported_late: list[str]) -> Artifact | Exception:
    while True:
        match receive(channel):
            case "log", name, level, text:
                logging.getLogger(name).log(level, "%s", text)
            case "progress", label, done, total:
                notices.report_progress(label, done, total)
            case "markdown", key, text, description:
                display.publish_markdown(key, text, description)
            case "imported", modules:
                imported_late[:] = dict.fromkeys([*imported_late, *modules])
            case "outcome", Artifact() | Exception() as outcome:
                return outcome


def _await_end(channel: Connection) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    with suppress(EOFError, OSError):
        while (left := deadline - time.monotonic()) > 0 and channel.poll(left):
            channel.recv_bytes()


def _portable(error: Exception) -> Exception:
    """A pickle drops the traceback, which a bug needs, and not every error survives one."""
    trace = "".join(traceback.format_exception(error))
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    if not isinstance(error, TinykilnError):
        error.add_note(f"In the step's process:\n{trace}")
    return error


def _obituary(step: str, code: int | None) -> str:
    if code is None:
        return f'The step "{step}" was lost: the process that starts steps died. Run again.'
    if code == -signal.SIGKILL:
        return (
            f'The step "{step}" was killed (SIGKILL), most likely for want of memory. Free some, '
            "and run again."
        )
    how = f"exit status {code}" if code >= 0 else signal.strsignal(-code)
    return (
        f'The step "{step}" died in native code ({how}). If it does so again, check its input '
        "files, and reinstall tinykiln in an environment of its own."
    )
