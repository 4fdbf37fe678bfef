"""Golden vectors of model files that are run as they are."""

import json
import subprocess
import sys

import h5py
import numpy as np
import onnx
import onnx.parser
import onnx.reference
import pytest

from tests.graphs import run_tflm
from tests.ops.test_tflite_reader import File
from tests.requirements import need_module
from tests.targets.models import classifier
from tinykiln import Pipeline
from tinykiln.base import notices
from tinykiln.base.errors import InputError
from tinykiln.config.golden import GoldenSpec
from tinykiln.formats.tflite import write_tflite
from tinykiln.golden import FormatContext, write_format
from tinykiln.golden.inputs import from_floats
from tinykiln.golden.recording import record_vectors
from tinykiln.golden.runtimes import open_model
from tinykiln.golden.runtimes.model import Input
from tinykiln.ir import Grid

EVERY_TYPE = """
g (float[N,2,W] f, int8[300] b, uint8[300] u, bool[40] t, int32 i, int64[300] l)
    => (float[N,2,W] F, int8[300] B, uint8[300] U, bool[40] T, int32 I, int64[300] L) {
    F = Erf(f)  B = Abs(b)  U = Identity(u)  T = Not(t)  I = Neg(i)  L = Mul(l, l)
}"""
TWO_STEPS = "g (float[N,3] x) => (float[N,3] y) { hidden = Sin(x)  y = Neg(hidden) }"


def save_onnx(folder, text):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {text}')
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def record(path, input_shapes=None, seed=0, **settings):
    spec = GoldenSpec(**settings)
    return record_vectors(open_model(path, input_shapes or {}, spec.outputs), spec, None, seed)


def test_every_type_is_drawn_over_its_range_and_equals_the_onnx_reference(tmp_path):
    path = save_onnx(tmp_path, EVERY_TYPE)
    vectors = record(path, {"f": [1, 2, 50]})
    f, b, u, t, i, wide = vectors.inputs
    assert [(x.min(), x.max()) for x in (b, u, t, wide)] == [(-128, 127), (0, 255), (0, 1), (0, 99)]
    assert 0 <= f.min() < 0.01 and 0.99 < f.max() <= 1 and i.shape == (16,)
    feeds = dict(zip(vectors.description.input_names, (x[5] for x in vectors.inputs), strict=True))
    expected = onnx.reference.ReferenceEvaluator(str(path)).run(None, feeds)
    for found, wanted in zip(vectors.outputs, expected, strict=True):
        assert found.dtype == wanted.dtype
        np.testing.assert_allclose(found[5], wanted, rtol=1e-5)
    assert vectors.description.runtime.startswith("onnxruntime 1.")


def test_every_type_reaches_the_formats(tmp_path):
    path = save_onnx(tmp_path, EVERY_TYPE)
    vectors = record(path, {"f": [2, 4]}, samples=2)
    for name in ("c", "one", "onnx", "nxp", "mlperf", "npz"):
        write_format(name, vectors, FormatContext(onnx=path.read_bytes()), tmp_path / name)
    with h5py.File(tmp_path / "one/0001/expected.h5") as file:
        stored = [file["value"][str(index)] for index in range(6)]
        assert [x.dtype.str[1:] for x in stored] == ["f4", "i1", "u1", "u1", "i4", "i8"]
        assert (stored[0].shape, stored[4].shape) == ((1, 2, 4), ())
    writes = "".join(
        f"fwrite(model_golden_output_{i}, sizeof model_golden_output_{i}, 1, stdout);"
        for i in range(6)
    )
    main = f'#include <stdio.h>\n#include "model_golden.c"\nint main(void) {{ {writes} }}'
    (tmp_path / "c/main.c").write_text(main)
    command = ["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "main.c"]
    subprocess.run(command, cwd=tmp_path / "c", check=True)
    printed = subprocess.check_output(tmp_path / "c/a.out")
    assert printed == b"".join(batch.tobytes() for batch in vectors.outputs)


def test_seed_range_and_outputs_are_the_users(tmp_path):
    path = save_onnx(tmp_path, TWO_STEPS)
    first, same, other = (
        record(path, seed=s, low=-5, high=-2, outputs=["hidden"]) for s in (1, 1, 2)
    )
    assert first.inputs[0].tobytes() == same.inputs[0].tobytes() != other.inputs[0].tobytes()
    assert -5 <= first.inputs[0].min() < first.inputs[0].max() <= -2
    np.testing.assert_allclose(first.outputs[0], np.sin(first.inputs[0]), atol=1e-6)


@pytest.mark.parametrize("shape", [(4, 3), (4, 1, 3)])
def test_given_inputs_are_used_as_they_are(shape, tmp_path):
    x = np.arange(12.0).reshape(shape)
    np.savez(tmp_path / "x.npz", x=x, y=np.zeros(4))
    np.save(tmp_path / "x.npy", x)
    path = save_onnx(tmp_path, TWO_STEPS)
    np.testing.assert_array_equal(
        record(path, inputs=tmp_path / "x.npz").inputs[0].ravel(), range(12)
    )
    with notices.collecting_warnings() as warnings:
        assert len(record(path, inputs=tmp_path / "x.npy", samples=3)) == 3
    assert "first 3 of the 4" in warnings[0]


@pytest.mark.parametrize(
    ("text", "arrays", "message"),
    [
        (TWO_STEPS, {"x": np.zeros((3, 4))}, r"shape \[3, 4\] .* needs \[samples, 3\]"),
        (TWO_STEPS, {"x": np.array([[0, 0, 0], [0, np.nan, 0]])}, "nan in sample 1"),
        (TWO_STEPS, {"a": np.zeros(3), "b": np.zeros(3)}, r"inputs are \['x'\]"),
        (TWO_STEPS, {"x": np.array([{}, {}, {}])}, "not a NumPy"),
        ("g (int8[2] x) => (int8[2] y) { y = Abs(x) }", {"x": np.array([1, 200])}, "value 200"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(text, arrays, message, tmp_path):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(InputError, match=message):
        record(save_onnx(tmp_path, text), inputs=tmp_path / "x.npz")


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (EVERY_TYPE, {}, r"\"f\" has the dynamic shape \['\?', 2, '\?'\]"),
        (TWO_STEPS, {"input_shapes": {"x": [1, 4]}}, "but the model takes"),
        (TWO_STEPS, {"input_shapes": {"z": [1, 3]}}, "nearest names are: x"),
        (TWO_STEPS, {"input_shapes": {"x": [10**9, 3]}}, "the limit is"),
        (TWO_STEPS, {"outputs": ["hiden"]}, "nearest names are: hidden"),
        (TWO_STEPS, {"low": 2}, "No float32 value"),
        ("g (float[2] x) => (double[2] y) { y = Cast<to=11>(x) }", {}, '"y" is float64'),
        ("g (bool[50] x) => (int64[1,N] y) { y = NonZero(x) }", {}, "need one shape"),
        ("g (float[2] x) => (float[2] y) { y = Unheard(x) }", {}, "onnxruntime .* cannot run"),
    ],
)
def test_what_cannot_be_recorded_is_refused(text, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        record(save_onnx(tmp_path, text), **settings)


@pytest.mark.parametrize("name", ["cut.onnx", "cut.tflite", "model.h5"])
def test_a_broken_model_is_bad_input(name, tmp_path):
    (tmp_path / name).write_bytes(write_tflite(classifier())[:300])
    with pytest.raises(InputError):
        record(tmp_path / name)


def test_int8_tflite_needs_no_extra_and_equals_tflm(corpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    path = corpus / "mlperf-tiny/kws_ref_model.tflite"
    vectors = record(path, samples=2)
    assert vectors.description.runtime == "tinykiln int8 interpreter"
    assert vectors.inputs[0].shape == (2, 1, 49, 10, 1)
    (expected,) = run_tflm(path.read_bytes(), vectors.inputs)
    np.testing.assert_array_equal(vectors.outputs[0][:, 0], expected)


@pytest.mark.parametrize("kind", ["FLOAT32", "UINT8"])
def test_float_and_uint8_ends_keep_their_type_and_equal_litert(kind, tmp_path):
    need_module("ai_edge_litert")
    file, grid = File(), (0.1, 131)
    x = file.tensor((1, 40), kind, grid)
    inner, clamped, y = file.tensor((1, 40)), file.tensor((1, 40)), file.tensor((1, 40), kind, grid)
    file.add("QUANTIZE", [x], inner)
    file.add("RELU", [inner], clamped)
    file.add("QUANTIZE" if kind == "UINT8" else "DEQUANTIZE", [clamped], y)
    (tmp_path / "m.tflite").write_bytes(file.finish(y))
    ours = record(tmp_path / "m.tflite", low=-20, high=200)
    theirs = record(tmp_path / "m.tflite", low=-20, high=200, outputs=ours.description.output_names)
    assert ours.description.runtime == "tinykiln int8 interpreter"
    assert ours.outputs[0].dtype == theirs.outputs[0].dtype == kind.lower()
    np.testing.assert_allclose(ours.outputs[0], theirs.outputs[0], rtol=1e-6)


def test_a_datasets_samples_are_quantized_for_an_integer_input():
    port = Input("x", "uint8", (1, 3), Grid(0.5, 10))
    assert from_floats(port, np.array([[-9, 1.25, 999]], np.float32)).tolist() == [[[0, 13, 255]]]


def test_litert_runs_what_we_cannot_and_agrees_where_we_can(corpus):
    need_module("ai_edge_litert")
    hybrid = record(corpus / "mlperf-tiny/kws_ref_model_float32.tflite", samples=1)
    assert hybrid.description.runtime.startswith("LiteRT 2.")
    path = corpus / "mlperf-tiny/ad01_fp32.tflite"
    ours = record(path, samples=2)
    theirs = record(path, samples=2, outputs=ours.description.output_names)
    assert ours.description.runtime != theirs.description.runtime
    np.testing.assert_allclose(ours.outputs[0], theirs.outputs[0], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "module", "hint"),
    [
        ("m.tflite", "ai_edge_litert.interpreter", r'"\.\[litert\]".*pip install ai-edge-litert'),
        ("m.pb", "tensorflow", r'"\.\[tensorflow\]".*pip install tensorflow'),
    ],
)
def test_a_missing_extra_gets_a_one_line_hint(name, module, hint, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).write_bytes(write_tflite(classifier()))
    with pytest.raises(InputError, match=hint):
        record(tmp_path / name, outputs=["t1"])


FREEZE_AND_RECORD = """
import pathlib, numpy as np, pytest, tensorflow.compat.v1 as tf
from tests.golden.test_model_alone import InputError, record

def frozen(name):
    path = pathlib.Path(folder, name)
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path

with tf.Graph().as_default() as graph:
    x = tf.placeholder(tf.float32, [None, None], name="x")
    tf.math.top_k(tf.square(x, name="square"), k=2, name="best")
    tf.constant(1, name="unused")
    vectors = record(frozen("model.pb"), {"x": [1, 5]})
    assert vectors.description.output_names == ["best"]
    assert vectors.description.runtime == "tensorflow " + tf.__version__
    np.testing.assert_array_equal(vectors.outputs[0], -np.sort(-vectors.inputs[0] ** 2)[..., :2])
    named = record(frozen("model.pb"), {"x:0": [1, 5]}, outputs=["best:1", "square"])
    assert [(y.dtype, y.shape[2]) for y in named.outputs] == [("int32", 2), ("float32", 5)]
    tf.add(x, tf.Variable(1.0, name="weight"))
    with pytest.raises(InputError, match="not a frozen graph"):
        record(frozen("model.pb"), {"x": [1, 5]})
"""


@pytest.mark.slow
def test_a_frozen_tensorflow_graph(tmp_path, pytestconfig):
    """In a process of its own: TensorFlow is large, and clashes with the tflite-micro wheel."""
    need_module("tensorflow")
    code = f"folder = {str(tmp_path)!r}\n{FREEZE_AND_RECORD}"
    subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=True)


def test_the_flow_writes_its_folder_and_reruns_only_what_changed(prefect_server, tmp_path):
    from tinykiln.flows import golden

    np.savez(tmp_path / "data.npz", x=np.arange(60, dtype="f4").reshape(20, 3), y=np.arange(20) % 2)
    settings = {
        "model": save_onnx(tmp_path, TWO_STEPS),
        "data": {"path": tmp_path / "data.npz"},
        "out": tmp_path / "out",
    }
    golden(Pipeline(**settings, golden={"samples": 4, "formats": ["one"]}))
    result = golden(Pipeline(**settings, golden={"samples": 4, "formats": ["one", "onnx"]}))
    assert [stage.name for stage in result.stages if not stage.cached] == [
        "write-golden-format onnx"
    ]
    report = json.loads((result.out / "report.json").read_text())
    assert report["runtime"].startswith("onnxruntime")
    assert (report["vectors"], report["input_source"]) == (4, "dataset")
    with h5py.File(result.out / "golden/one/0003/input.h5") as file:
        np.testing.assert_array_equal(np.diff(file["value/0"]), [[1, 1]])
    with pytest.raises(InputError, match=r'"nnpackage" includes the model as a \.tflite file'):
        golden(Pipeline(**settings, golden={"formats": ["nnpackage"]}))
