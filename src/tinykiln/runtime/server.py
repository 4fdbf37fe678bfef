"""Finding or starting the Prefect server that a run reports to."""

import atexit
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from prefect.context import SyncClientContext
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from tinykiln.base.errors import InputError, TinykilnError, TransientError
from tinykiln.base.tools import child_process
from tinykiln.runtime import internals
from tinykiln.runtime.abandoned import Api
from tinykiln.store import current_store
from tinykiln.store.locks import Lock

_STARTUP_SECONDS = 600
_LOOPBACK = "127.0.0.1"
_temporary_url: str | None = None
_starting = threading.Lock()


@dataclass(frozen=True)
class Server:
    port: int
    url: str
    """The address of its API."""
    process: subprocess.Popen[Any]


@contextmanager
def connected() -> Iterator[None]:
    """Point Prefect at the configured server, else `tinykiln serve`'s, else a temporary one."""
    reach_directly(get_current_settings().api.url)
    if get_current_settings().api.url or SyncClientContext.get():  # or an outer flow has chosen
        yield
        return
    url = _temporary_url or announced_url() or _start_temporary()
    with temporary_settings({PREFECT_API_URL: url}):
        try:
            yield
        finally:
            internals.flush()  # Prefect's senders would keep this address for later runs.


def reach_directly(url: str | None = None) -> None:
    """Exempt our loopback from HTTP_PROXY, for a proxy would look on its own machine.

    Prefect's HTTP and WebSocket clients, and the runs that `serve` starts, all go by `no_proxy`.
    """
    host = urlsplit(url).hostname if url else _LOOPBACK
    exempt = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if host in (_LOOPBACK, "localhost") and not {host, "*"} & set(exempt.split(",")):
        os.environ["no_proxy"] = f"{exempt},{host}".lstrip(",")


@contextmanager
def explaining_faults() -> Iterator[None]:
    """Report a server that refuses us as `InputError`, and its other faults as `TransientError`."""
    try:
        yield
    except (httpx.HTTPError, RuntimeError, ExceptionGroup) as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, httpx.HTTPError):
            cause = cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause.__cause__
        if cause is None:
            raise
        raise _fault(cause) from None


def _fault(error: httpx.HTTPError) -> TinykilnError:
    server = f"The Prefect server at {get_current_settings().api.url}"
    or_ours = "or unset PREFECT_API_URL to let tinykiln start its own."
    if not isinstance(error, httpx.HTTPStatusError):
        return TransientError(f"{server} cannot be reached: {error}. Start it, {or_ours}")
    answer = f"{server} answered {error.response.status_code} {error.response.reason_phrase}"
    if error.response.status_code in (401, 403):
        return InputError(
            f"{answer}: it wants other credentials. Set PREFECT_API_AUTH_STRING to its "
            "user:password, or PREFECT_API_KEY for Prefect Cloud."
        )
    return TransientError(f"{answer}. Check its log, and that the address ends in /api, {or_ours}")


def api() -> Api:
    """The server in use, for requests without Prefect's client."""
    settings = get_current_settings()
    headers = dict(settings.client.custom_headers)
    if login := settings.api.auth_string:
        headers["Authorization"] = f"Basic {b64encode(login.get_secret_value().encode()).decode()}"
    elif key := settings.api.key:
        headers["Authorization"] = f"Bearer {key.get_secret_value()}"
    return Api(settings.api.url or "", headers)


def is_temporary() -> bool:
    """Whether the server in use ends with this process."""
    return _temporary_url is not None and get_current_settings().api.url == _temporary_url


def _start_temporary() -> str:
    global _temporary_url
    with _starting:
        if _temporary_url is None:
            stack = ExitStack()
            _temporary_url = stack.enter_context(
                local_server(environment=internals.TEMPORARY_SERVER_VARIABLES)
            ).url
            atexit.register(stack.close)
        return _temporary_url


@contextmanager
def local_server(port: int = 0, environment: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Run Prefect's server on loopback for the block.

    Unlike the one Prefect starts by itself, it survives Ctrl-C for long enough to record the run,
    and does not survive `kill -9`. Port 0 is any free one.
    """
    reach_directly()
    settings = get_current_settings()
    settings.home.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile())
        # Two servers that migrate one new database at once both fail.
        with Lock(settings.home / "tinykiln-starting.lock"):
            port = _free_port(port)
            url = f"http://{_LOOPBACK}:{port}/api"
            variables = {
                # Kept in memory, a restart would lose them and block their deployments for good.
                "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": internals.LEASES_ON_DISK,
                **os.environ,
                **settings.to_environment_variables(exclude_unset=True),
                "PREFECT_API_URL": url,
                "PREFECT_SERVER_UI_API_URL": "/api",
                "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
                "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
                **internals.SERVER_VARIABLES,
                **(environment or {}),
            }
            command = [sys.executable, "-P", "-m", "uvicorn", "--log-level", "error"]
            command += ["--factory", internals.SERVER_FACTORY]
            command += ["--host", _LOOPBACK, "--port", str(port)]
            command += ["--timeout-graceful-shutdown", "5"]
            process = stack.enter_context(
                child_process(
                    command, grace_seconds=15, env=variables, stdout=errors, stderr=errors
                )
            )
            deadline = time.monotonic() + _STARTUP_SECONDS
            while not is_healthy(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    errors.seek(0)
                    last_words = errors.read().decode(errors="replace").strip().splitlines()[-5:]
                    raise TransientError(
                        f'The Prefect server did not start. Its data is in "{settings.home}"; set '
                        "PREFECT_HOME to use another folder. It said:\n" + "\n".join(last_words)
                    )
                time.sleep(0.1)
        yield Server(port, url, process)


def _free_port(port: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_LOOPBACK, port))
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another with --port, or "
                "set PREFECT_API_URL to use a server that is already running."
            ) from None
        return int(probe.getsockname()[1])


def is_healthy(url: str) -> bool:
    """Whether a server that we started answers."""
    try:
        # Plain HTTP on loopback: no proxy applies, and loading certificates is slow.
        return httpx.get(f"{url}/health", timeout=30, trust_env=False, verify=False).is_success
    except httpx.HTTPError:
        return False


def _announcement() -> Path:
    return current_store().home / "server.json"


@contextmanager
def announcing(url: str) -> Iterator[None]:
    """Let runs that share this store find the server at `url`."""
    path = _announcement()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format_version": 1, "api_url": url}))
    try:
        yield
    finally:
        if _announced() == url:
            path.unlink(missing_ok=True)


def announced_url() -> str | None:
    """The address of the server that `tinykiln serve` is running, if it is."""
    url = _announced()
    return url if url and is_healthy(url) else None


def _announced() -> str | None:
    try:
        announcement = json.loads(_announcement().read_bytes())
        url = announcement["api_url"] if announcement["format_version"] == 1 else None
    except (OSError, ValueError, TypeError, KeyError):
        return None
    return url if isinstance(url, str) else None
