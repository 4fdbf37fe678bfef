"""A model gets its arrays by name, and its flat input in the order that it was trained on."""

from dataclasses import replace

import numpy as np
import pytest

from tests.data.steps import made, npz
from tests.data.test_starter import dense
from tests.requirements import need_module
from tinykiln.formats.tflite.flatbuffer import parse, serialize

pytestmark = pytest.mark.usefixtures("prefect_server")

QUICK = ("--set", "calibration.samples=30", "--set", "golden={samples: 2, formats: [c]}", "--json")


def test_arrays_meet_a_keras_models_inputs_by_name(cli, tmp_path):
    need_module("tensorflow")
    import keras
    import tensorflow as tf

    inputs = [keras.Input((2,), name=name) for name in ("audio", "motion")]
    head = keras.layers.Dense(2, use_bias=False)
    model = keras.Model(inputs, head(keras.layers.Concatenate()(inputs)))
    head.set_weights([np.vstack([np.eye(2), -np.eye(2)])])
    file = parse(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    motion_first = sorted(file.inputs, key=lambda index: "audio" in file.tensors[index].name)
    (tmp_path / "model.tflite").write_bytes(serialize(replace(file, inputs=motion_first)))
    y = np.arange(100) % 2
    audio = np.random.default_rng(0).normal(np.eye(2)[y], 0.1)
    npz(tmp_path, audio=audio, motion=-audio, y=y)

    words = ("--model", "model.tflite", "--data", "data.npz", "--set", "data.inputs=[audio,motion]")
    report = cli("build", *words, *QUICK).json["report"]
    assert report["scores"]["int8_value"] == 1
    assert not report["warnings"]


def test_init_finds_the_order_that_a_build_asks_for(cli, tmp_path):
    rng = np.random.default_rng(0)
    for axis in range(3):
        for take in range(10):
            rows = rng.normal(np.eye(3)[axis], 0.1, (12, 3))
            np.savetxt(made(tmp_path / f"set/{axis}") / f"{take}.csv", rows, delimiter=",")
    model = dense(tmp_path, {"x": [9]}, 3, np.tile(np.eye(3), 3))

    words = ("--model", model, "--data", "set")
    unset = cli("build", *words, "--set", "preprocess=[{step: window, size: 3}]", *QUICK).json
    assert unset["report"]["scores"]["float_value"] < 0.8
    assert "{step: flatten, order: channels_last}" in " ".join(unset["report"]["warnings"])
    cli("init", *words, "--target", "host")
    report = cli("build", "tinykiln.yaml", *QUICK, "--set", "golden.samples=6").json["report"]
    assert report["scores"]["int8_value"] == 1
    assert not report["warnings"]


def test_every_command_says_what_it_understood(cli, tmp_path):
    rng = np.random.default_rng(0)
    rows = (f"{rng.normal(n % 2):.3f},{rng.normal():.3f},fine,{'ab'[n % 2]}\n" for n in range(60))
    (tmp_path / "t.csv").write_text("u,v,remark,label\n" + "".join(rows))
    words = (
        "--model",
        dense(tmp_path, {"x": [2]}, 2, [[-1, 0], [1, 0]]),
        "--set",
        "data.path=t.csv",
    )
    for command in (("inspect", "t.csv"), ("golden", *words), ("build", *words, *QUICK[:-1])):
        said = " ".join(cli(*command).out.split())
        assert 'Labels 2 classes (a, b), from the column "label"' in said
        assert 'Ignored the column "remark"' in said
    assert "60 of shape [2], from the columns u, v" in (tmp_path / "bundle/report.html").read_text()
