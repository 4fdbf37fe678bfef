"""Caching and retries, on a real Prefect server."""

import json
import logging
import os
import re
import shutil

import pytest
from prefect import flow
from prefect.transactions import transaction

from tests.operations import runs
from tests.operations.toy import computed, toy, toy_pipeline
from tests.operations.toy_steps import greet, read, repeat, visits
from tests.prefect_server import wait_for
from tinykiln import InputError, TransientError
from tinykiln.runtime import internals
from tinykiln.store import Source
from tinykiln.store.pruning import prune

pytestmark = pytest.mark.usefixtures("prefect_server")
EVERYTHING = ["read", "repeat 1 times", "greet"]


def test_an_unchanged_rerun_is_cached_and_repeats_its_warnings(tmp_path, prefect_server):
    pipeline = toy_pipeline(tmp_path, "odd")
    first = toy(pipeline)
    assert computed(first) == EVERYTHING
    state = toy(pipeline, return_state=True)
    assert state.result().warnings == first.warnings == ("The model is odd.",)
    recorded = runs.task_states(prefect_server, state.state_details.flow_run_id, 3)
    assert recorded == dict.fromkeys(EVERYTHING, "Cached")
    stages = json.loads((first.out / "run.json").read_text())["stages"]
    assert stages == [{"name": name, "cached": True, "seconds": 0} for name in EVERYTHING]


def test_only_what_depends_on_a_change_runs_again(tmp_path):
    toy(toy_pipeline(tmp_path))
    assert computed(toy(toy_pipeline(tmp_path, seed=1))) == ["repeat 2 times"]
    # The step runs, gives what it gave before, and so spares the next.
    assert computed(toy(toy_pipeline(tmp_path, "ab\n"))) == ["read"]
    assert computed(toy(toy_pipeline(tmp_path, force=True))) == EVERYTHING


def test_keys_follow_content_and_not_names_or_times(tmp_path):
    pipeline = toy_pipeline(tmp_path)
    toy(pipeline)
    moved = shutil.copyfile(pipeline.model, tmp_path / "other.txt")
    assert computed(toy(pipeline.model_copy(update={"model": moved}))) == []
    before = pipeline.model.stat()
    pipeline.model.write_text("cd")
    os.utime(pipeline.model, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (toy(pipeline).out / "repeated").read_text() == "cd"


@pytest.mark.parametrize("harm", [lambda path: path.write_text("xy"), os.unlink])
def test_a_damaged_artifact_is_rebuilt_alone(tmp_path, store, harm):
    toy(toy_pipeline(tmp_path))
    harm(next(store.objects.glob("*/text")))
    assert computed(toy(toy_pipeline(tmp_path))) == ["read"]
    assert computed(toy(toy_pipeline(tmp_path))) == []


def test_an_io_error_is_retried_with_growing_waits(tmp_path, store, caplog):
    caplog.set_level(logging.INFO)
    toy(toy_pipeline(tmp_path, "flaky", retries={"delay_seconds": 0.05, "jitter": 0.2}))
    assert len(visits(store, "read")) == 3
    waits = [float(r.args[-1].split()[0]) for r in caplog.records if "Retry %s/%s" in str(r.msg)]
    assert 0.04 <= waits[0] <= 0.06 and 0.08 <= waits[1] <= 0.12
    assert waits != [0.05, 0.1]


def test_exhausted_retries_give_our_error_and_are_not_remembered(tmp_path, store):
    pipeline = toy_pipeline(tmp_path, "flaky", retries={"count": 1, "delay_seconds": 0})
    with pytest.raises(TransientError, match="Input/output error"):
        toy(pipeline)
    assert len(visits(store, "read")) == 2
    assert not pipeline.out.exists()
    assert "read" in computed(toy(pipeline))


def test_bad_input_fails_at_once_and_without_a_traceback(tmp_path, store, prefect_server):
    (store.home / "greet.hold").touch()  # Would last for ever, were it not stopped.
    with pytest.raises(InputError, match="The model is bad"):
        toy(toy_pipeline(tmp_path, "bad"))
    assert len(visits(store, "read")) == 1
    state = toy(toy_pipeline(tmp_path, "bad"), return_state=True)
    assert state.is_failed() and state.message == "The model is bad."
    internals.flush()
    records = runs.logs(prefect_server, state.state_details.flow_run_id, "The model is bad")
    assert not [record for record in records if re.search("Traceback|NotReady", record["message"])]


def test_tool_output_reaches_the_log_of_its_task(tmp_path, prefect_server):
    state = toy(toy_pipeline(tmp_path, "quick tool"), return_state=True)
    records = runs.logs(prefect_server, state.state_details.flow_run_id, "Finished in state")
    (spoken,) = [record for record in records if record["message"] == "tool speaking"]
    assert spoken["task_run_id"]


def test_tasks_work_in_a_flow_of_the_users_own(tmp_path, store):
    model = toy_pipeline(tmp_path).model

    @flow
    def own():
        text = read(Source.of(model))
        with transaction():
            assert greet("twice") == greet("twice")
        mapped = [repeat.submit(text, 2)]
        renamed = repeat.with_options(name="again")(text, 2, return_state=True)
        mapped += greet.map(["a", "b"])
        return [future.result() for future in mapped], renamed.result()

    first = own()
    counts = [len(visits(store, name)) for name in ("read", "repeat", "greet")]
    assert own() == first
    assert [len(visits(store, name)) for name in ("read", "repeat", "greet")] == counts
    assert counts[:2] == [1, 1]
    assert (first[1] / "repeated").read_text() == "abab"


def test_an_argument_that_cannot_be_keyed_is_refused():
    with pytest.raises(TypeError, match="cannot take a object"):
        flow(lambda: greet(object()))()


def test_two_runs_at_once_compute_a_step_once(tmp_path, store, background, caplog):
    (hold := store.home / "read.hold").touch()
    pipeline = toy_pipeline(tmp_path)
    both = [background(toy, pipeline), background(toy, pipeline)]
    wait_for(lambda: visits(store, "read") and "Waiting for another" in caplog.text, "both runs")
    hold.unlink()
    results = [run.result() for run in both]
    assert sorted(computed(results[0]) + computed(results[1])) == sorted(EVERYTHING)
    assert (pipeline.out / "repeated").read_text() == "ab"


def test_a_source_that_changes_in_mid_run_starts_the_run_over(tmp_path, store, background):
    (hold := store.home / "read.hold").touch()
    pipeline = toy_pipeline(tmp_path, "old")
    run = background(toy, pipeline)
    wait_for(lambda: visits(store, "read"), "the step")
    pipeline.model.write_text("new")
    hold.unlink()
    assert (run.result().out / "repeated").read_text() == "new"
    manifest = json.loads((pipeline.out / "manifest.json").read_text())
    assert manifest["sources"] == {"model": Source.of(pipeline.model).digest}
    assert (toy(toy_pipeline(tmp_path, "old")).out / "repeated").read_text() == "old"


def test_an_artifact_damaged_in_mid_run_is_made_again(tmp_path, store, background):
    (hold := store.home / "greet.hold").touch()
    run = background(toy, toy_pipeline(tmp_path))
    wait_for(lambda: len(list(store.records.glob("*"))) == 2, "two steps")
    next(store.objects.glob("*/repeated")).write_text("damaged")
    hold.unlink()
    assert (run.result().out / "repeated").read_text() == "ab"


def test_pruning_spares_what_a_running_flow_uses(tmp_path, store, background):
    toy(toy_pipeline(tmp_path, "unused", name="unused"))
    toy(toy_pipeline(tmp_path))
    (hold := store.home / "repeat.hold").touch()
    run = background(toy, toy_pipeline(tmp_path, seed=2))
    wait_for(lambda: len(visits(store, "repeat")) == 3, "the last step")
    assert prune(store, max_bytes=0).in_use >= 1
    assert [path.read_text() for path in store.objects.glob("*/text")] == ["ab"]
    hold.unlink()
    assert (run.result().out / "repeated").read_text() == "ababab"
    assert len(visits(store, "read")) == 2
    assert prune(store, max_bytes=0).kept.artifacts == 0
    assert not list(store.records.iterdir())
