"""Builds held against earlier bundles, and the history of those, as users run them."""

import json
import shutil

import numpy as np
import pytest

from tests.evaluate.ruins import make_case
from tests.importing.models import Model
from tests.operations.project import CENTRES, shift_labels, whole, write_data, write_model
from tests.product.test_stored_bundle import STORED
from tinykiln import CheckError, deployments

pytestmark = pytest.mark.usefixtures("prefect_server")

GATE = ("--set", "gates.max_regression=0.01")


def report_of(folder):
    return json.loads((folder / "report.json").read_text())


def ids(cli):
    return [entry["id"] for entry in cli("history", "bundle", "--json").json["entries"]]


@pytest.mark.usefixtures("warm_store")
def test_a_deployment_guards_a_first_release_bundle_and_keeps_its_history(cli, project, tmp_path):
    bundle = tmp_path / "bundle"
    shutil.unpack_archive(STORED / "bundle-v1.zip", bundle)
    first = (bundle / "manifest.json").read_bytes()
    shift_labels(tmp_path / "data.npz")
    with pytest.raises(CheckError, match=r"no_regression.*data has changed.* 100.00% to 0.00%"):
        deployments.build(str(project))
    assert (bundle / "manifest.json").read_bytes() == first and ids(cli) == []

    accepted = deployments.build(str(project), accept_regression=True)
    assert report_of(bundle)["scores"]["int8_value"] == 0
    assert "A lower score was accepted" in str(report_of(bundle)["warnings"])
    second, (old,) = whole(accepted.out), ids(cli)
    assert all(stage.cached for stage in deployments.build(str(project)).stages)
    assert (whole(bundle), ids(cli)) == (second, [old])

    found = cli("compare", f"bundle.history/{old}", "bundle", "--json").json
    assert found["scores"]["int8_value"] == {"first": 1, "second": 0}
    assert found["settings"]["raw_input"] == {"first": True, "second": False}
    assert list(found["sources"]) == ["data"] and "head" not in found["settings"]
    assert "cortex-m4.ram_bytes" in cli("compare", f"bundle.history/{old}", "bundle").out

    cli("history", "bundle", "--restore", old[:6])
    assert (bundle / "manifest.json").read_bytes() == first
    (replaced,) = cli("history", "bundle", "--json").json["entries"]
    assert replaced["id"] != old and "near chance" in cli("history", "bundle").out
    assert cli("compare", "bundle", f"bundle.history/{old}", "--json").json["identical"]


@pytest.mark.usefixtures("warm_store")
def test_the_baseline_runs_with_its_own_preprocessing_on_todays_data(cli, project, tmp_path):
    write_data(tmp_path / "test.npz", 300)
    common = ["build", project, *GATE, "--test-data", "test.npz", "--set", "upload=share"]
    common += ["--set", "baseline=share"]
    write_model(tmp_path / "net.onnx", -CENTRES)
    first = cli(*common, "--set", "preprocess=[{step: scale, divisor: -1}]")
    assert "sets the level" in first.err

    with np.load("test.npz") as data:
        noise = np.random.default_rng(0).normal(size=data["x"].shape) * 2
        np.savez("harder.npz", x=(data["x"] + noise).astype(np.float32), y=data["y"])
    common[common.index("test.npz")] = "harder.npz"
    write_model(tmp_path / "net.onnx")
    report = cli(*common, "--json").json["report"]
    (past,) = report["comparisons"]
    assert past["recorded"] == 1 and past["today"] < 0.9
    assert abs(past["today"] - report["scores"]["int8_value"]) < 0.03
    assert "The data has changed" in str(report["warnings"])

    uploaded = (tmp_path / "share/bundle.zip").read_bytes()
    write_model(tmp_path / "net.onnx", CENTRES * np.float32([[1], [1], [0]]) * (np.arange(8) < 3))
    assert "on the same" in cli(*common, expect=3).err
    (gate,) = [x for x in report_of(tmp_path / "bundle.failed")["gates"] if not x["passed"]]
    assert gate["name"] == "max_regression" and gate["measured"] > gate["limit"]
    assert (tmp_path / "share/bundle.zip").read_bytes() == uploaded


def test_a_trial_in_another_folder_cannot_spoil_the_upload(project, tmp_path):
    settings = {"config": str(project), "overrides": ["upload=share"]}
    deployments.build(**settings)
    uploaded = (tmp_path / "share/bundle.zip").read_bytes()
    write_model(tmp_path / "bad.onnx", np.roll(CENTRES, 1, axis=0))
    with pytest.raises(CheckError, match="the uploaded bundle"):
        deployments.build(**settings, model="bad.onnx", out="trial")
    assert (tmp_path / "share/bundle.zip").read_bytes() == uploaded

    deployments.build(**settings, seed=1, out="trial")
    second = whole(tmp_path / "trial")
    assert all(stage.cached for stage in deployments.build(**settings, seed=1, out="trial").stages)
    assert whole(tmp_path / "trial") == second


def series_case():
    """Channels first, with a second output, so that the export has an order to get right."""
    case, model = make_case("classes", 0, False, 40), Model(seed=1)
    x = model.Conv(model.input("N", 3, 4), model.random(4, 3, 2))
    scores = model.MatMul(model.Flatten(x), model.random(12, int(case.y.max()) + 1))
    case.model, case.outputs, case.x = model, [scores, model.Relu(x)], case.x.reshape(-1, 3, 4)
    return case


@pytest.mark.parametrize("kind", ["series", "cells", "labels", "regression", "anomaly"])
def test_a_baseline_scores_again_what_it_recorded(kind, cli, tmp_path):
    case = series_case() if kind == "series" else make_case(kind, 2, False, 40)
    (tmp_path / "case.yaml").write_text(json.dumps(case.save(tmp_path)))
    recorded = cli("build", "case.yaml", "--json").json["report"]["scores"]["accuracy"]
    (past,) = cli("build", "case.yaml", *GATE, "--json").json["report"]["comparisons"]
    assert past["today"] == pytest.approx(recorded, abs=1e-6) == past["recorded"]
    assert past["below_today"][0]["measured"] == pytest.approx(0, abs=1e-6)


@pytest.mark.usefixtures("warm_store")
def test_a_float_bundle_is_compared_by_its_record(cli, project, tmp_path):
    common = ["build", project, *GATE, "--set", "quantization.mode=float"]
    cli(*common)
    write_model(tmp_path / "net.onnx", np.roll(CENTRES, 1, axis=0))
    refusal = cli(*common, expect=3).err
    assert "recorded 100.00%" in refusal and "a float bundle holds no model file" in refusal


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["build", "tiny.yaml", "--set", "baseline=old"], "max_regression, which is not set"),
        (["build", "tiny.yaml", "--set", "baseline=old", *GATE], "does not exist"),
        (["build", "--model", "net.onnx", *GATE], "needs labelled data"),
        (["build", "tiny.yaml", "--set", "upload=bundle/up"], "lies in the output folder"),
        (["compare", "net.onnx", "."], "Unpack it first"),
        (["history", "absent"], "readable manifest.json"),
    ],
)
def test_refusals(words, complaint, cli, project):
    assert complaint in cli(*words, expect=2).err
