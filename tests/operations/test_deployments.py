"""Deployments: what is planned and refused, and work pools with a real worker."""

import shutil
import uuid
from pathlib import Path

import pytest
from prefect import get_client
from prefect.flow_engine import run_flow
from prefect.states import Pending

import tinykiln.deployments
from tests.operations import runs
from tests.operations.processes import PREFECT, started
from tests.operations.project import shift_labels, whole, write_project, write_training_project
from tests.prefect_server import wait_for
from tinykiln import InputError
from tinykiln.cli import main
from tinykiln.deployments.plan import plan
from tinykiln.deployments.watching import Watcher, fingerprint

NIGHTLY = {"cron": "30 2 * * *", "timezone": "Europe/Berlin"}


def test_a_config_gets_a_deployment_for_each_flow_that_it_can_run(tmp_path):
    config = write_project(
        tmp_path, schedule=NIGHTLY, out="firmware", sweep={"grid": {"seed": [1]}}
    )
    made = {each.flow: each.deployment() for each in plan([config])}
    assert list(made) == ["build", "sweep", "prepare", "golden"]
    assert [flow for flow in made if made[flow].schedules] == ["build"]
    schedule = made["build"].schedules[0].schedule
    assert (schedule.cron, schedule.timezone) == tuple(NIGHTLY.values())
    assert made["build"].parameters == {"config": str(config)}
    assert made["prepare"].parameters["out"] == str(tmp_path / "firmware-prepare")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"schedule": NIGHTLY, "preprocess": ["zca"]}, "transform: prepared/transform.h5"),
        ({"schedule": NIGHTLY, "preprocess": ["standardize"]}, "would fit standardize"),
        ({"schedule": NIGHTLY, "model": None}, "no `model`"),
        ({"schedule": NIGHTLY, "out": "."}, "is not empty"),
        ({"schedule": {"cron": "61 * * * *"}}, "no cron expression"),
        ({"schedule": {"cron": "0 2 * * 5L"}}, "that Prefect can run"),
        ({"schedule": {"cron": "0 0 2 * * *"}}, "five fields"),
        ({"schedule": {"cron": "0 2 31 2 *"}}, "finds no date"),
        ({"schedule": {**NIGHTLY, "timezone": "Berlin"}}, "no time zone"),
        ({"schedule": {**NIGHTLY, "interval_seconds": 60}}, "either cron or interval_seconds"),
        ({"model": None, "data": None}, "nothing to run"),
    ],
)
def test_serve_refuses_before_it_starts_anything(tmp_path, capsys, settings, complaint):
    assert main(["serve", str(write_project(tmp_path, **settings)), "--port", "0"]) == 2
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize("cron", ["@daily", "0 22-2 * * fri-mon", "0 2 29 2 *"])
def test_a_cron_expression_that_prefect_runs_is_taken(tmp_path, cron):
    build = plan([write_project(tmp_path, schedule={"cron": cron})])[0]
    assert build.deployment().schedules[0].schedule.cron == cron


def test_fixed_preprocessing_may_be_scheduled(tmp_path):
    steps = [{"step": "scale", "divisor": 2}, {"step": "standardize", "mean": 0, "std": 1}]
    assert plan([write_project(tmp_path, schedule=NIGHTLY, preprocess=steps)])[0].scheduled


def test_a_schedule_that_trains_may_fit_its_preprocessing(tmp_path):
    config = write_training_project(tmp_path, schedule={"on_change": True}, preprocess=["zca"])
    assert [(each.flow, each.scheduled) for each in plan([config])] == [
        ("build", True),
        ("prepare", False),
    ]


def test_a_change_starts_one_build_once_it_has_settled(tmp_path):
    config, starts = write_project(tmp_path), []
    watcher = Watcher(lambda: fingerprint(config), lambda: starts.append(now), 10)
    changes = dict.fromkeys((20, 25, 30), "data.npz") | {60: "tiny.yaml", 80: "notes.txt"}
    for now in range(0, 110, 5):
        if now in changes:
            with (tmp_path / changes[now]).open("ab") as file:
                file.write(b"\n")
        watcher.look(now)
    assert starts == [10, 40, 70]


def test_configs_do_not_share_a_name_or_a_bundle(tmp_path):
    first = write_project(tmp_path)
    with pytest.raises(InputError, match="would both write"):
        plan([first, shutil.copy(first, tmp_path / "second.yaml")])
    (tmp_path / "b").mkdir()
    names = {each.name for each in plan([first, write_project(tmp_path / "b")])}
    assert names == {f"{tmp_path.name}-tiny", "b-tiny"}


def test_a_scheduled_run_checks_the_config_as_it_is_now(tmp_path, prefect_server):
    config, flow = write_project(tmp_path, preprocess=["zca"]), tinykiln.deployments.build
    parameters = {"config": str(config)}
    deployment_id = flow.to_deployment(uuid.uuid4().hex, 3600, parameters=parameters).apply()
    scheduled = wait_for(lambda: runs.of_deployment(prefect_server, deployment_id), "the scheduler")
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(scheduled[0]["id"], Pending(), force=True)
        run = client.read_flow_run(scheduled[0]["id"])
    with pytest.raises(InputError, match="cannot run on a schedule"):
        run_flow(flow, flow_run=run, parameters=run.parameters)


@pytest.mark.usefixtures("warm_store")
def test_prefect_yaml_with_a_process_worker(tmp_path, prefect_server):
    config = write_project(tmp_path)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.copy(Path(tinykiln.deployments.__file__).with_name("prefect.yaml"), elsewhere)
    for words in (
        ["work-pool", "create", "tinykiln", "--type", "process"],
        ["--no-prompt", "deploy", "--all"],
    ):
        with started([*PREFECT, *words], cwd=elsewhere, TINYKILN_CONFIG=config) as command:
            assert command.finish() == 0
    run_id = runs.start(prefect_server, "build/nightly", seed=7, overrides=["name=pooled"])
    with started([*PREFECT, "worker", "start", "--pool", "tinykiln", "--run-once"], cwd=elsewhere):
        assert runs.ended(prefect_server, run_id)["state_name"] == "Completed"
    settings = whole(tmp_path / "bundle")["settings"]
    assert (settings["seed"], settings["name"]) == (7, "pooled")

    good = whole(tmp_path / "bundle")
    shift_labels(tmp_path / "data.npz")
    run_id = runs.start(prefect_server, "build/nightly")
    with started([*PREFECT, "worker", "start", "--pool", "tinykiln", "--run-once"], cwd=elsewhere):
        run = runs.ended(prefect_server, run_id)
    assert run["state_name"] == "Failed" and "no_regression" in run["state"]["message"]
    assert whole(tmp_path / "bundle") == good
