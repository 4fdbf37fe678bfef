"""Flows on Dask."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context

import psutil
import pytest
from prefect import flow

from tests.operations import runs
from tests.operations.processes import is_gone, started
from tests.operations.toy import computed, toy, toy_pipeline
from tests.operations.toy_steps import count_aloud, visits
from tests.prefect_server import wait_for
from tests.requirements import need_module
from tinykiln import InputError
from tinykiln.config.operations import DaskSpec
from tinykiln.runtime.cluster import task_runner_for

pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture(autouse=True)
def _dask():
    need_module("prefect_dask")


@pytest.fixture
def scheduler(tmp_path):
    """A scheduler's address. Its two workers know neither the store nor the Prefect server."""
    file = tmp_path / "scheduler.json"
    common = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
    common += ["--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--port", "0", *common]
        stack.enter_context(started(command)).wait_for_output("Scheduler at")
        command = [sys.executable, "-m", "distributed.cli.dask_worker", "--no-nanny", *common]
        unaware = {"TINYKILN_HOME": tmp_path / "unused", "PREFECT_API_URL": None}
        workers = [
            stack.enter_context(started([*command, "--nthreads", "1"], **unaware)) for _ in range(2)
        ]
        for worker in workers:
            worker.wait_for_output("Registered to")
        yield json.loads(file.read_text())["address"]


def test_a_run_survives_the_death_of_a_worker(tmp_path, store, scheduler, prefect_server):
    on_cluster = {"dask": {"address": scheduler}}
    (hold := store.home / "repeat.hold").touch()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(copy_context().run, toy, toy_pipeline(tmp_path, "odd", **on_cluster))
        try:
            (victim,) = wait_for(lambda: visits(store, "repeat") or run.done(), "the step")
            worker = psutil.Process(victim).parent().parent()  # by way of its fork server
            assert "distributed.cli.dask_worker" in worker.cmdline()
            worker.kill()
            wait_for(lambda: is_gone(victim), "the step to end with its worker")
        finally:
            hold.unlink()
        result = run.result()
    assert (result.out / "repeated").read_text() == "odd"
    assert result.warnings == ("The model is odd.",)
    assert len(set(visits(store, "repeat"))) == 2
    assert computed(toy(toy_pipeline(tmp_path, "odd"))) == []

    toy(toy_pipeline(tmp_path, "odd", force=True, **on_cluster))
    assert len(visits(store, "repeat")) == 3
    with pytest.raises(InputError, match="The model is bad"):
        toy(toy_pipeline(tmp_path, "bad", **on_cluster))

    @flow
    def counting():
        with task_runner_for(DaskSpec(address=scheduler)):
            return count_aloud.submit().result()

    runs.heard_counting(prefect_server, counting(return_state=True).state_details.flow_run_id)
    assert not (tmp_path / "unused").exists()


def test_a_local_cluster_runs_and_retries_steps(tmp_path, store):
    result = toy(toy_pipeline(tmp_path, "flaky", dask={"workers": 1}))
    assert (result.out / "repeated").read_text() == "flaky"
    assert len(visits(store, "read")) == 3
    (worker,) = visits(store, "greet")  # which runs in place
    assert worker != os.getpid()
    wait_for(lambda: is_gone(worker), "the cluster's end")
