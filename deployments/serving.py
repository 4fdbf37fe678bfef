"""Serving deployments until told to stop, with a Prefect server if there is none."""

import asyncio
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.runner import Runner
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.states import Crashed

from tinykiln.base.errors import InputError, TinykilnError, TransientError
from tinykiln.base.notices import warn
from tinykiln.deployments.plan import Planned, plan
from tinykiln.deployments.watching import watching
from tinykiln.runtime import internals, monitoring, server
from tinykiln.store import current_store
from tinykiln.store.digests import json_digest

DEFAULT_PORT = 4200
_POLL_SECONDS = 3


def serve(
    configs: Sequence[Path], port: int | None, on_ready: Callable[[str, list[Planned]], None]
) -> None:
    """Register the configs' flows and run them until SIGINT or SIGTERM.

    `on_ready` gets the UI's address and the deployments once runs can be started.
    """
    planned = plan(configs)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        for config in dict.fromkeys(each.config for each in planned):
            stack.enter_context(_sole_server_of(config))
        ours = stack.enter_context(_server(port))
        with server.explaining_faults():
            _check_notifiers(planned)
            runner, ids = _register(planned)
            monitoring.close_abandoned_runs()
            if ours:
                _close_runs_of_killed_serve(ids)
        for each, deployment in zip(planned, ids, strict=True):
            if each.scheduled and (spec := each.pipeline.schedule) and spec.on_change:
                stack.enter_context(watching(each.config, spec.settle_seconds, deployment))
        on_ready(str(get_current_settings().ui_url), planned)
        _outlast_outages(runner, planned)


def _check_notifiers(planned: list[Planned]) -> None:
    for spec in {each.pipeline.notify for each in planned if each.pipeline.notify}:
        try:
            monitoring.load_notifier(spec)
        except InputError as error:  # The block can be made only once the UI is up.
            warn(f"{error} Until then, runs fail.")


def _register(planned: list[Planned]) -> tuple[Runner, list[UUID]]:
    runner = Runner(name="tinykiln", query_seconds=_POLL_SECONDS)
    return runner, [cast(UUID, runner.add_deployment(each.deployment())) for each in planned]


def _outlast_outages(first: Runner, planned: list[Planned]) -> None:
    """Prefect's runner gives up on a server that stays away for some minutes. We wait for it."""
    runner: Runner | None = first
    while True:
        try:
            with server.explaining_faults(), internals.without_outage_reports():
                runner = runner or _register(planned)[0]
                asyncio.run(internals.run_until_signalled(runner))
            return
        except TransientError:
            if runner and runner.stopping:
                return
            if runner:
                print("Lost the Prefect server; waiting for it.", file=sys.stderr, flush=True)
            runner = None
            time.sleep(_POLL_SECONDS)


@contextmanager
def _sole_server_of(config: Path) -> Iterator[None]:
    lock = current_store().lock(f"serve-{json_digest(str(config.resolve()))}")
    if not lock.try_acquire():
        raise InputError(f'"{config}" is already being served. Stop that `tinykiln serve` first.')
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _server(port: int | None) -> Iterator[bool]:
    """Connect to a server for the block, and tell whether we started it."""
    server.reach_directly(get_current_settings().api.url)
    if url := get_current_settings().api.url:
        if port is not None:
            warn(f"--port has no effect, because PREFECT_API_URL names the server {url}.")
        yield False
        return
    with ExitStack() as stack:
        joined = server.announced_url() if port is None else None
        url = joined or stack.enter_context(_kept_alive(DEFAULT_PORT if port is None else port))
        if not joined:
            stack.enter_context(server.announcing(url))
        stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        stack.callback(internals.flush)
        yield not joined


@contextmanager
def _kept_alive(port: int) -> Iterator[str]:
    """A local server that is started again, at the same address, should it die."""
    over = threading.Event()
    with ExitStack() as stack:
        first = stack.enter_context(server.local_server(port))

        def revive() -> None:
            current = first
            while not over.wait(1):
                if current.process.poll() is not None:
                    print("The Prefect server died; starting it again.", file=sys.stderr)
                    stack.close()
                    try:
                        current = stack.enter_context(server.local_server(first.port))
                    except (TinykilnError, OSError) as error:
                        print(error, file=sys.stderr)
                        over.wait(10)

        keeper = threading.Thread(target=revive, daemon=True)
        keeper.start()
        try:
            yield first.url
        finally:
            over.set()
            keeper.join()


def _close_runs_of_killed_serve(deployments: list[UUID]) -> None:
    """A run whose `serve` was killed stays Running, and would hold up its deployment's next."""
    open_states = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    abandoned = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=deployments),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=open_states)),
    )
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(flow_run_filter=abandoned):
            reason = "The `tinykiln serve` that started this run was killed."
            client.set_flow_run_state(run.id, Crashed(message=reason), force=True)
