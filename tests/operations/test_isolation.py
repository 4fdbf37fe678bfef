"""Steps in processes of their own: crashes, cancelling, and what is loaded where."""

import json
import os
import signal
import sys

import psutil
import pytest
from prefect import flow

from tests.operations import runs
from tests.operations.processes import is_gone, started
from tests.operations.project import write_project
from tests.operations.toy import toy, toy_command, toy_pipeline
from tests.operations.toy_steps import look_around, visits
from tests.prefect_server import wait_for
from tinykiln import TransientError
from tinykiln.runtime import abandoned

pytestmark = pytest.mark.usefixtures("prefect_server")

# It has no `if __name__ == "__main__"`, so a child that ran it again would print twice.
SCRIPT = """
import json, sys
import psutil
from tinykiln import Pipeline, flows

def loaded(process):
    paths = {part.path for part in process.memory_maps()}
    return [name for name in ("numpy", "torch") if any(f"/{name}/" in path for path in paths)]

print("started")
getattr(flows, sys.argv[1])(Pipeline.load("tiny.yaml"))
run = psutil.Process()
servers = [child for child in run.children() if "python" in child.name()]
print(json.dumps([loaded(each) for each in (run, *servers)]))
"""


def test_a_crash_in_native_code_is_retried(tmp_path, store):
    assert (toy(toy_pipeline(tmp_path, "crash")).out / "repeated").read_text() == "crash"
    assert len(set(visits(store, "read")) - {os.getpid()}) == 3


def test_a_step_that_always_crashes_is_named(tmp_path, store):
    with started(toy_command(tmp_path, "always crash")[0]) as run:
        assert run.finish() == 1
        assert 'The step "read" died in native code (Segmentation fault)' in run.output
        assert "Traceback" not in run.output
    assert len(visits(store, "read")) == 4


def test_a_bug_keeps_its_type_and_its_traceback(tmp_path, store):
    with pytest.raises(KeyError, match="a bug") as raised:
        toy(toy_pipeline(tmp_path, "bug"))
    assert "toy_steps.py" in raised.value.__notes__[0] and len(visits(store, "read")) == 1


@pytest.mark.parametrize("victim", ["step", "server"])
def test_a_run_outlives_a_killed_step_or_fork_server(tmp_path, store, background, victim):
    (hold := store.home / "read.hold").touch()
    run = background(toy, toy_pipeline(tmp_path))
    step = psutil.Process(wait_for(lambda: visits(store, "read"), "the step")[0])
    (step if victim == "step" else step.parent()).kill()
    hold.unlink()
    assert (run.result().out / "repeated").read_text() == "ab"


def test_a_killed_step_with_no_retries_suggests_memory(tmp_path, store, background):
    run = background(toy, toy_pipeline(tmp_path, "numeric", retries=0))
    os.kill(wait_for(lambda: visits(store, "numeric"), "the call")[0], signal.SIGKILL)
    with pytest.raises(TransientError, match=r'"read" was killed .* memory'):
        run.result()
    assert list(store.work.iterdir()) == []


@pytest.mark.parametrize("how", ["cancel", signal.SIGINT, signal.SIGKILL])
def test_a_step_in_a_numeric_call_ends_with_its_run(tmp_path, store, prefect_server, how):
    command, word = toy_command(tmp_path, "numeric")
    with started(command) as run:
        (step,) = wait_for(lambda: visits(store, "numeric"), "the call")
        family = psutil.Process(run.process.pid).children(recursive=True)
        assert step in [each.pid for each in family]
        if how == "cancel":
            (flow_run,) = runs.flow_runs(prefect_server, word)
            route = f"flow_runs/{flow_run['id']}/set_state"
            runs.post(prefect_server, route, state={"type": "CANCELLING"})
        else:
            run.process.send_signal(how)
        # The call lasts many minutes. benchmarks/cancelling.py has the time that this takes.
        wait_for(lambda: is_gone(step), "the step's end", seconds=30)
        assert run.finish() != 0
        wait_for(lambda: all(is_gone(each.pid) for each in family), "every child's end")
    (flow_run,) = runs.flow_runs(prefect_server, word)
    assert flow_run["state_name"] == ("Cancelled" if how == "cancel" else "Crashed")
    assert not (store.home / "temporary").exists() and list(store.work.iterdir()) == []


def test_the_next_run_closes_one_that_died_with_its_watchdog(tmp_path, store, prefect_server):
    command, word = toy_command(tmp_path, "numeric")
    with started(command) as run:
        wait_for(lambda: visits(store, "numeric"), "the call")
        toy(toy_pipeline(tmp_path))
        (flow_run,) = runs.flow_runs(prefect_server, word)
        assert flow_run["state_name"] == "Running"
        children = psutil.Process(run.process.pid).children()
        (watchdog,) = [each for each in children if abandoned.__name__ in each.cmdline()]
        watchdog.kill()
        run.process.kill()
        run.finish()
    toy(toy_pipeline(tmp_path))
    assert runs.get(prefect_server, f"flow_runs/{flow_run['id']}")["state_name"] == "Crashed"
    assert not list(store.locks.glob("run-*"))


def test_a_child_has_todays_surroundings_and_last_times_libraries(tmp_path, monkeypatch):
    look = flow(lambda turn: look_around(turn).read_json("found.json"))
    assert look(1)["variable"] is None
    monkeypatch.setenv("TOY", "new")
    monkeypatch.chdir(tmp_path)
    assert look(2) == {"variable": "new", "folder": str(tmp_path), "loaded": ["jinja2"]}


@pytest.mark.parametrize(
    ("name", "needed"), [("prepare", ["numpy"]), ("build", ["numpy", "torch"])]
)
def test_only_a_step_that_computes_loads_a_library(tmp_path, name, needed):
    write_project(tmp_path)
    (tmp_path / "script.py").write_text(SCRIPT)

    def loaded():
        """By the run, and by its fork server if it has one."""
        with started([sys.executable, "script.py", name], cwd=tmp_path) as run:
            assert run.finish() == 0
            lines = run.output.splitlines()
        assert lines.count("started") == 1
        return json.loads(next(line for line in lines if line.startswith("[[")))

    assert loaded()[1:] == [needed]
    assert loaded() == [[]]
