"""`train`: the user's command as a step."""

import sys

import pytest

from tests.operations import runs
from tests.operations.processes import TINYKILN, is_gone, started
from tests.operations.project import whole, write_data, write_training_project
from tests.prefect_server import wait_for
from tinykiln import InputError, Pipeline, TransientError, training
from tinykiln.config.training import TrainSpec


def trainings(folder):
    return (folder / "trainings").read_text().split()


def test_it_is_retried_and_cached_by_its_data_command_and_files(cli, prefect_server, tmp_path):
    settings = {"preprocess": ["standardize"], "retries": {"delay_seconds": 0}}
    config = write_training_project(tmp_path, **settings)
    (tmp_path / "die").touch()
    first = cli("build", config, "--json")
    assert first.json["report"]["scores"]["int8_value"] == 1
    assert first.err.count("epoch 1: 100%\n") == 2 and "10%" not in first.err
    assert "fitted" not in first.err
    assert "trained/model.onnx" in whole(tmp_path / "bundle")["files"]

    cli("build", config, "--set", "golden.samples=1")
    assert len(trainings(tmp_path)) == 2
    with (tmp_path / "train.py").open("a") as script:
        script.write("# edited\n")
    cli("build", config)
    assert len(trainings(tmp_path)) == 3
    write_data(tmp_path / "data.npz", 150)
    cli("build", config)
    assert len(trainings(tmp_path)) == 4


def test_it_is_logged_live_and_ends_when_cancelled(prefect_server, tmp_path):
    config = write_training_project(tmp_path, name="held_training")
    (tmp_path / "hold").touch()
    with started([*TINYKILN, "build", config], cwd=tmp_path) as build:
        build.wait_for_output("epoch 1")
        (run,) = runs.flow_runs(prefect_server, "held_training")
        runs.logs(prefect_server, run["id"], "epoch 1: 100%")
        runs.post(prefect_server, f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
        assert build.finish() != 0 and "Traceback" not in build.output
    wait_for(lambda: is_gone(int(trainings(tmp_path)[0])), "the training's end")


def train(folder, code, **settings):
    command = [sys.executable, "-c", f"import os, sys; {code}", "{model}", "{prepared}", "{seed}"]
    (saved := folder / "saved").mkdir()
    training.train(TrainSpec(command=command, folder=folder, **settings), folder, saved, 7)
    return training.trained_model(saved)


@pytest.mark.parametrize(
    ("code", "kind", "complaint"),
    [
        (
            "[print('line', n) for n in range(999)]; 1 / 0",
            InputError,
            "(?s)status 1.*line 998.*Zero",
        ),
        ("print('seed', sys.argv[3])", InputError, "(?s)saved no model.*seed 7"),
        ("os.kill(os.getpid(), 9)", TransientError, "killed by signal 9"),
        ("sys.exit(137)", TransientError, "killed by signal 9"),
        ("os.abort()", InputError, "signal 6"),
    ],
)
def test_a_failure_shows_the_end_of_its_output(code, kind, complaint, tmp_path):
    with pytest.raises(kind, match=complaint) as failure:
        train(tmp_path, code)
    assert "line 100" not in str(failure.value)


def test_a_timeout_is_named_and_a_helper_left_running_holds_nothing_up(tmp_path):
    with pytest.raises(InputError, match=r"train\.timeout_seconds"):
        train(tmp_path, "import time; time.sleep(600)", timeout_seconds=0.2)
    (tmp_path / "saved").rmdir()
    code = "os.system('sleep 600 & echo $! > helper'); open(sys.argv[1], 'wb').write(b'....TFL3')"
    assert train(tmp_path, code).name == "model.tflite"
    wait_for(lambda: is_gone(int((tmp_path / "helper").read_text())), "the helper's end")


def test_the_files_that_count(tmp_path):
    for name in ("pkg/fit.py", "rates.yaml", "lib/util.py", "runs/log", "lib/__pycache__/x.pyc"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    words = [
        "sh",
        "-m",
        "pkg.fit",
        "--rates=rates.yaml",
        "runs",
        "x" * 999,
        "{prepared}",
        "{model}",
    ]
    spec = TrainSpec(command=words, folder=tmp_path, files=[tmp_path / "lib"])
    before = training.named_digests(spec)
    for name in ("runs/log", "lib/__pycache__/x.pyc"):
        (tmp_path / name).write_text("changed")
    assert training.changed_files(spec, before) == []
    for name in ("pkg/fit.py", "rates.yaml", "lib/util.py"):
        (tmp_path / name).write_text("changed")
    assert sorted(training.changed_files(spec, before)) == ["fit.py", "lib", "rates.yaml"]


@pytest.mark.parametrize(
    ("line", "counted"),
    [
        ("sh -m pkg --config rates.yaml", ["pkg/__main__.py", "pkg/net.py"]),
        ("sh -c 'cd .; python -m fit'", ["fit.py"]),
        ("sh -c 'python \"fit.py\" > log'", ["fit.py"]),
    ],
)
def test_scripts_are_found_in_packages_and_shell_lines(line, counted, tmp_path):
    (tmp_path / "pkg").mkdir()
    for name in ("pkg/__main__.py", "pkg/net.py", "fit.py", "rates.yaml", "log"):
        (tmp_path / name).touch()
    spec = TrainSpec(command=f"{line} {{prepared}} {{model}}", folder=tmp_path)
    assert training.scripts(spec)[1:] == [tmp_path / name for name in counted]


def test_the_config(cli, tmp_path):
    config = write_training_project(tmp_path)
    assert Pipeline.load(config).settings()["train"] is True
    assert Pipeline.load(config, {"model": "net.onnx"}).train is None
    for setting, complaint in {
        "train=python train.py {prepared}": "must use {model}",
        "train=absent-trainer {prepared} {model}": "cannot be found",
        "data=null": "There is no dataset",
    }.items():
        assert complaint in cli("build", config, "--set", setting, expect=2).err
