"""Running a flow's steps on Dask."""

import importlib.util
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prefect.context import FlowRunContext

from tinykiln.base.errors import InputError, TransientError, missing_extra
from tinykiln.config.operations import DaskSpec
from tinykiln.runtime.internals import submitting_to


@contextmanager
def task_runner_for(spec: DaskSpec | None) -> Iterator[None]:
    """Send the block's submitted tasks to the cluster that `spec` names, if it names one."""
    if spec is None or FlowRunContext.get() is None:
        yield
        return
    if importlib.util.find_spec("prefect_dask") is None:
        raise missing_extra("The config's `dask`", "dask", "prefect-dask")
    from prefect_dask.task_runners import DaskTaskRunner

    if spec.address:
        runner = DaskTaskRunner(address=spec.address)
    else:
        cluster = {
            "n_workers": spec.workers,
            "threads_per_worker": 1,
            "host": "127.0.0.1",
            "dashboard_address": None,
            "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            "memory_limit": 0,  # Dask would restart a worker for using more than its even share.
        }
        runner = DaskTaskRunner(cluster_kwargs=cluster)
    with ExitStack() as stack:
        stack.enter_context(runner)
        try:
            _ = runner.client
        except ValueError as error:
            raise InputError(f'dask.address "{spec.address}" is not valid: {error}') from None
        except OSError as error:
            raise TransientError(
                f"Cannot reach the Dask scheduler: {error}. Start it, or correct `dask`."
            ) from None
        stack.enter_context(submitting_to(runner))
        yield
