"""Running compilers, emulators and other external programs."""

import logging
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tinykiln.base.errors import InputError, TransientError
from tinykiln.base.notices import check_stop

log = logging.getLogger("tinykiln.tools")

_POLL_SECONDS = 0.2
# Reading ends without a line only if we died, for nothing else holds the pipe.
_WATCHDOG = 'read -r _ || kill -s "$0" -- "-$1"'
_KILLED_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def run_tool(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    timeout_seconds: float = 600,
    quiet: bool = False,
) -> subprocess.CompletedProcess[str]:
    """Run a program without a shell and log what it prints; `stdout` holds both streams.

    A timeout or a kill from outside raises `TransientError`. Any other exit is the caller's to
    judge. The program and its children end when the run is stopped or this process dies.
    `quiet` is for questions such as --version, whose answers would only clutter the log.
    """
    words = [str(word) for word in command]
    check_stop()
    level = logging.DEBUG if quiet else logging.INFO
    log.log(level, "$ %s", shlex.join(words))
    deadline = time.monotonic() + timeout_seconds
    with child_process(
        words, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        while True:
            try:
                output, _ = process.communicate(timeout=min(_POLL_SECONDS, timeout_seconds))
                break
            except subprocess.TimeoutExpired as waiting:
                check_stop()
                if time.monotonic() >= deadline:
                    _log_output(level, (waiting.output or b"").decode(errors="replace"))
                    message = f'"{words[0]}" gave no answer in {timeout_seconds:g} s.'
                    raise TransientError(message) from None
    _log_output(level, output)
    if -process.returncode in _KILLED_FROM_OUTSIDE:
        raise TransientError(f'"{words[0]}" was killed by signal {-process.returncode}.')
    return subprocess.CompletedProcess(words, process.returncode, output)


@contextmanager
def child_process(
    words: Sequence[str], *, grace_seconds: float = 0, **options: Any
) -> Iterator[subprocess.Popen[Any]]:
    """Start a program that outlives neither the block nor this process, nor do its children.

    It gets SIGKILL, or with `grace_seconds` SIGTERM first. `options` are those of `Popen`.
    """
    try:
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, start_new_session=True, **options
        )
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f'Cannot run "{words[0]}" ({error.strerror}): install it or put it on PATH.'
        ) from None
    with process:
        watchdog = None
        try:
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, "TERM" if grace_seconds else "KILL", str(process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            yield process
        finally:
            _end_group(process, grace_seconds)
            if watchdog:
                watchdog.communicate(b"\n")


def _end_group(process: subprocess.Popen[Any], grace_seconds: float) -> None:
    if grace_seconds and process.poll() is None:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(grace_seconds)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _log_output(level: int, output: str) -> None:
    if output.strip():
        log.log(level, "%s", output.rstrip())
