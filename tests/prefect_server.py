"""One real Prefect server for the whole test session, and a fresh store for each test."""

import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

_FOLDER = "TINYKILN_TEST_SERVER_FOLDER"
_SERVER_SETTINGS = {
    # Schedules are otherwise looked at once a minute.
    "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "2",
    # Writing in batches, and with no automations, halves the server's work for a build.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    # No test needs these, which poll every five seconds.
    "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_PAUSE_EXPIRATIONS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_CLEANUP_RECONCILER_ENABLED": "false",
}
_cleanup = ExitStack()


def pytest_configure(config):
    """Keep tests out of the developer's own Prefect profile and store."""
    # A shell's background jobs ignore SIGINT, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not hasattr(config, "workerinput"):
        assert "prefect" not in sys.modules, "A conftest has made Prefect read its settings already"
        folder = tempfile.mkdtemp(prefix="tinykiln-tests-")
        _cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        for name in ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE"):
            os.environ.pop(name, None)
        os.environ[_FOLDER] = folder
        os.environ["PREFECT_HOME"] = f"{folder}/prefect"
        os.environ["TINYKILN_HOME"] = f"{folder}/tinykiln"


def pytest_unconfigure(config):
    _cleanup.close()


def wait_for(condition, what, seconds=300):
    """The first true value of `condition()`. The limit is only there to end a broken test."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


@pytest.fixture(scope="session")
def prefect_url():
    """The API's address. The first pytest-xdist worker to ask starts the server for all."""
    from tinykiln.runtime import internals, server
    from tinykiln.store.locks import Lock

    folder = Path(os.environ[_FOLDER])
    address, mine = folder / "address", folder / f"user-{os.getpid()}"
    with ExitStack() as owned:
        with Lock(folder / "lock"):
            owner = not address.exists()
            if owner:
                address.write_text(
                    owned.enter_context(server.local_server(0, _SERVER_SETTINGS)).url
                )
            url, using = address.read_text(), Lock(mine)
            using.acquire()
        yield url
        internals.flush()
        using.release()
        if owner:
            with Lock(folder / "lock"):
                for other in folder.glob("user-*"):
                    with Lock(other):
                        pass
                address.unlink()


@pytest.fixture
def store(tmp_path_factory, monkeypatch):
    """An empty store, which subprocesses inherit."""
    from tinykiln.store import current_store

    monkeypatch.setenv("TINYKILN_HOME", str(tmp_path_factory.mktemp("home")))
    return current_store()


@pytest.fixture
def prefect_server(prefect_url, store, monkeypatch):
    """Point this process and its subprocesses at the shared server; gives the API's address."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    with temporary_settings({PREFECT_API_URL: prefect_url}):
        yield prefect_url


@pytest.fixture(scope="session")
def _built_once(prefect_url, tmp_path_factory):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from tests.operations.project import write_project
    from tinykiln import Pipeline, flows
    from tinykiln.store import Store, using_store

    folder = tmp_path_factory.mktemp("built-once")
    with temporary_settings({PREFECT_API_URL: prefect_url}), using_store(Store(folder / "home")):
        flows.build(Pipeline.load(write_project(folder, out="bundle")))
    return Store(folder / "home")


@pytest.fixture
def warm_store(_built_once, prefect_server, store):
    """A store in which the tiny project is already built, for tests of what comes after."""
    shutil.copytree(_built_once.root, store.root)
    return store
