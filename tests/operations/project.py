"""A tiny real project: a dense classifier, its data and a config."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import yaml
from onnx import helper, numpy_helper

from tinykiln.store.digests import folder_digests

CENTRES = np.random.default_rng(0).normal(size=(3, 8)).astype(np.float32)


def write_model(path, weights=CENTRES):
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", width])]
        for name, width in (("x", 8), ("y", 3))
    ]
    node = helper.make_node("Gemm", ["x", "w"], ["y"], "dense", transB=1)
    graph = helper.make_graph([node], "tiny", *ports, [numpy_helper.from_array(weights, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def write_data(path, rows):
    labels = np.arange(rows) % 3
    noise = np.random.default_rng(rows).normal(scale=0.2, size=(rows, 8))
    draft = path.with_name("draft.npz")
    np.savez(draft, x=(CENTRES[labels] + noise).astype(np.float32), y=labels)
    draft.replace(path)


def write_project(folder, **settings):
    """Returns the config's path."""
    write_model(folder / "net.onnx")
    write_data(folder / "data.npz", 120)
    config = {"model": "net.onnx", "data": "data.npz", "calibration": {"samples": 30}}
    config |= {"golden": {"samples": 2, "formats": ["c"]}, **settings}
    (folder / "tiny.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder / "tiny.yaml"


def whole(out):
    """The folder's manifest, having checked that the folder holds exactly what that lists."""
    found = folder_digests(out)
    manifest = json.loads((out / "manifest.json").read_text())
    del found["manifest.json"], found["run.json"]
    assert found == manifest["files"]
    return manifest


def write_training_project(folder, **settings):
    script = Path(__file__).with_name("centres_training.py")
    root = f"import sys; sys.path.insert(0, {str(script.parents[2])!r})\n"
    (folder / "train.py").write_text(root + script.read_text())
    command = [sys.executable, "train.py", "{prepared}", "{model}"]
    return write_project(folder, **{"model": None, "train": command, **settings})


def shift_labels(path):
    with np.load(path) as data:
        np.savez(path.with_name("draft.npz"), x=data["x"], y=(data["y"] + 1) % 3)
    path.with_name("draft.npz").replace(path)
