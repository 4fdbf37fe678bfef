"""A process that imports libraries once, and forks a child for each piece of work.

The one in `multiprocessing` would not do: its children run the user's script again, keep the
environment of the first call, and outlive a killed parent.
"""

import atexit
import gc
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn, Protocol

from tinykiln.base.notices import check_stop
from tinykiln.base.tools import child_process

_POLL_SECONDS = 0.05
_START = (
    f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.serve(int(sys.argv[1]))"
)
# The limits to which glibc raises itself in a long-lived process. Starting low, each child would
# hand every batch's arrays back to the kernel, and take three times the page faults.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}


class Work(Protocol):
    """It reaches the server as a pickle."""

    def load(self) -> None:
        """Import what `run` needs. Runs in the server, so it must compute nothing."""

    def run(self, channel: Connection) -> None:
        """Runs in the child."""


@dataclass(frozen=True)
class Child:
    channel: Connection
    _status: Connection

    def exit_code(self) -> int | None:
        """Wait for its end. Minus the signal that ended it, or None if the server died too."""
        with suppress(EOFError, ConnectionError):
            return int(receive(self._status))
        return None


def receive(connection: Connection) -> Any:
    """The next message, unless the run is stopped first."""
    check_stop()
    while not connection.poll(_POLL_SECONDS):
        check_stop()
    return connection.recv()


@contextmanager
def forked(work: Work) -> Iterator[Child]:
    """A child that does `work` in this process's present surroundings, and ends with the block.

    Raises `EOFError` or `ConnectionError` if the server dies first.
    """
    (channel, far_channel), (status, far_status) = Pipe(), Pipe()
    with channel, status:
        with far_channel, far_status:
            _server.hand_over(far_channel, far_status)
        status.send(_Surroundings.here())
        status.send(work)
        pid = receive(status)
        try:
            yield Child(channel, status)
        finally:
            if not channel.closed:
                _end(pid, channel)


def _end(pid: int, channel: Connection) -> None:
    """Kill a child unless it has closed its channel, and wait until it holds no files."""
    with suppress(EOFError, OSError):
        while channel.poll():
            channel.recv_bytes()
        os.kill(pid, signal.SIGKILL)
        while channel.poll(1):
            channel.recv_bytes()


@dataclass(frozen=True)
class _Surroundings:
    """What a process may change between two runs."""

    environment: dict[str, str]
    folder: Path
    import_path: list[str]

    @classmethod
    def here(cls) -> "_Surroundings":
        return cls(dict(os.environ), Path.cwd(), list(sys.path))

    def adopt(self) -> None:
        os.environ.clear()
        os.environ.update(self.environment)
        os.chdir(self.folder)
        sys.path[:] = self.import_path


class _Server:
    """This process's server. It starts at first need, and again should it die."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._running: tuple[subprocess.Popen[Any], socket.socket] | None = None

    def hand_over(self, *connections: Connection) -> None:
        with self._lock:
            if self._running is None or self._running[0].poll() is not None:
                self.close()
                self._running = self._start()
            socket.send_fds(self._running[1], [b"."], [each.fileno() for each in connections])

    def _start(self) -> tuple[subprocess.Popen[Any], socket.socket]:
        ours, theirs = socket.socketpair()
        self._resources.enter_context(ours)
        with theirs:
            command = [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)]
            # Its children stay in its process group, which ends when this process does.
            process = child_process(
                command, pass_fds=[theirs.fileno()], env=_ALLOCATOR | os.environ
            )
            return self._resources.enter_context(process), ours

    def close(self) -> None:
        self._running = None
        self._resources.close()


_server = _Server()
_inherited: list[_Server] = []


def _start_afresh() -> None:
    """A fork of this process gets a server of its own, and must never close its parent's."""
    global _server
    _inherited.append(_server)
    _server = _Server()


os.register_at_fork(after_in_child=_start_afresh)
atexit.register(lambda: _server.close())


def serve(descriptor: int) -> None:
    """The server's loop. It has one thread, which is what makes forking safe."""
    requests = socket.socket(fileno=descriptor)
    children: dict[int, Connection] = {}
    while True:
        if select.select([requests], [], [], _POLL_SECONDS if children else None)[0]:
            _, descriptors, _, _ = socket.recv_fds(requests, 1, 2)
            if not descriptors:
                return
            channel: Connection = Connection(descriptors[0])
            status: Connection = Connection(descriptors[1])
            with channel, suppress(EOFError, OSError):  # The caller may have left meanwhile.
                work = _loaded(status)
                if (pid := os.fork()) == 0:
                    requests.close()
                    for unused in (status, *children.values()):
                        unused.close()
                    _live(work, channel)
                children[pid] = status
                status.send(pid)
            if status not in children.values():
                status.close()
        for pid in list(children):
            ended, code = os.waitpid(pid, os.WNOHANG)
            if ended:
                with children.pop(pid) as status, suppress(OSError):
                    status.send(os.waitstatus_to_exitcode(code))


def _loaded(status: Connection) -> Work:
    status.recv().adopt()
    work: Work = status.recv()
    gc.disable()
    with suppress(Exception):  # The child meets the same failure, and reports it.
        work.load()
    gc.freeze()  # A child's collections would otherwise copy every page that it inherits.
    gc.enable()
    return work


def _live(work: Work, channel: Connection) -> NoReturn:
    try:
        work.run(channel)
        sys.stdout.flush()
        os._exit(0)
    finally:
        os._exit(1)
