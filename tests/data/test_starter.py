"""What `tinykiln init` suggests."""

import numpy as np
import onnx
import pytest
import yaml
from onnx import helper, numpy_helper
from PIL import Image

from tests.data.steps import made, npz, numbered, pixels, run
from tinykiln import InputError
from tinykiln.cli.starter import suggest
from tinykiln.cli.starter.commented import config_text

SCALE = {"step": "scale", "divisor": 255}


def dense(folder, inputs, outputs, weights=None):
    """A model that flattens and joins its `inputs`, which are shapes by name."""
    features = sum(int(np.prod(shape)) for shape in inputs.values())
    weights = np.ones((outputs, features)) if weights is None else weights
    nodes = [helper.make_node("Flatten", [name], [f"flat {name}"]) for name in inputs]
    nodes.append(helper.make_node("Concat", [f"flat {name}" for name in inputs], ["all"], axis=1))
    nodes.append(helper.make_node("Gemm", ["all", "w"], ["y"], transB=1))
    ports = [
        [helper.make_tensor_value_info(name, 1, ["N", *shape]) for name, shape in shapes.items()]
        for shapes in (inputs, {"y": [outputs]})
    ]
    constants = [numpy_helper.from_array(np.float32(weights), "w")]
    graph = helper.make_graph(nodes, "dense", *ports, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


def table(folder, header, rows):
    np.savetxt(folder / "t.csv", rows, "%g", ",", header=header, comments="")
    return folder / "t.csv"


def suggested(model, data, **given):
    return suggest({"model": model, "data.path": data, **given}).values


def test_a_dataset_alone_gets_a_config_that_runs(tmp_path):
    (made(tmp_path / "series/files") / "1.csv").write_text(
        "".join(f"{n},{n}.5\n" for n in range(99))
    )
    cases = {
        npz(tmp_path, "a.npz", x=pixels(9, 8, 8), y=np.arange(9) % 2, subject=np.arange(9) // 3): {
            "preprocess": [SCALE],
            "split.by": "group",
        },
        npz(tmp_path, "b.npz", x=numbered(9, 3, 3, 3), y=np.arange(9) / 2): {
            "task": "regression",
            "data.layout": "channels_first",
        },
        npz(tmp_path, "c.npz", x=numbered(90, 2), y=np.arange(90) * 7): {"task": "regression"},
        tmp_path / "series": {"task": "regression", "preprocess": [{"step": "window", "size": 9}]},
    }
    for path, expected in cases.items():
        found = suggest({"data.path": path})
        assert found.values == expected
        config = found.pipeline().model_dump()
        assert run(path, config.pop("data"), **config).split_facts.counts["train"]


def test_many_short_recordings_are_a_window_each(tmp_path):
    for number, rows in enumerate(pixels(12, 8, 3)):
        np.savetxt(made(tmp_path / f"set/{number % 2}") / f"{number}.csv", rows, "%d", ",")
    found = suggest({"data.path": tmp_path / "set"}).values
    assert found["preprocess"] == [{"step": "window", "size": 8}]


def test_a_given_transform_gets_no_preprocessing_beside_it(tmp_path):
    path = npz(tmp_path, x=pixels(9, 8, 8))
    assert suggest({"data.path": path, "transform": "t.h5"}).pipeline().preprocess == ()


def test_images_are_read_in_the_models_size_and_colours(tmp_path):
    for number, image in enumerate(pixels(6, 9, 7)):
        Image.fromarray(image).save(made(tmp_path / f"photos/{number % 2}") / f"{number}.png")
    assert suggested(dense(tmp_path, {"x": [3, 5, 6]}, 2), tmp_path / "photos") == {
        "data.image_size": [5, 6],
        "data.image_mode": "rgb",
        "preprocess": [SCALE],
    }


def test_arrays_are_matched_to_inputs_by_name(tmp_path):
    path = npz(tmp_path, gyro=numbered(9, 3), accel=numbered(9, 4))
    found = suggested(dense(tmp_path, {"accel": [4], "gyro": [3]}, 2), path)
    assert found["data.inputs"] == ["accel", "gyro"]


def test_a_spare_column_is_the_label_and_regression_finds_its_scaling(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 2))
    path = table(tmp_path, "a,b,price", np.c_[50 + 9 * x, x.sum(axis=1)])
    assert suggested(dense(tmp_path, {"x": [2]}, 1), path) == {
        "data.label": -1,
        "task": "regression",
        "preprocess": [{"step": "standardize"}],
    }
    path = table(tmp_path, "kind,a,b", np.c_[np.arange(60) % 3, x])
    assert suggested(dense(tmp_path, {"x": [2]}, 3), path)["data.label"] == 1


def test_the_models_shapes_tell_forecasting_and_anomaly_detection(tmp_path):
    path = table(tmp_path, "a,b,c", numbered(200, 3))
    assert suggested(dense(tmp_path, {"x": [3, 8]}, 6), path) == {
        "task": "forecasting",
        "split.by": "time",
        "preprocess": [{"step": "window", "size": 8, "horizon": 2}],
    }
    assert suggested(dense(tmp_path, {"x": [3]}, 3), path)["task"] == "anomaly"


def test_a_labelled_table_of_another_width_is_refused(tmp_path):
    path = table(tmp_path, "a,b,label", np.c_[numbered(60, 2), np.arange(60) // 30])
    with pytest.raises(InputError, match=r"shape \[4\].*gives \[2\].*data\.inputs"):
        suggested(dense(tmp_path, {"x": [4]}, 2), path)


def test_the_text_holds_any_value():
    values = {"model": "a, b: #é\n.onnx", "data": {"path": "no", "inputs": ["1", "x y"]}}
    values |= {"preprocess": [SCALE, "zca"], "gates": {}, "seed": 3, "a": {"b": {"c": [{"d": 1}]}}}
    assert yaml.safe_load(config_text(values, {}, "schema.json")) == {"version": 1, **values}
