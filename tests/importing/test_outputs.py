"""`outputs`: keeping some of a model's tensors, in each format."""

import numpy as np
import onnx
import pytest
import torch

from tests.graphs import random_inputs, run_tflm
from tests.importing.models import Model, layers, random_batches, run_graph, run_onnx
from tests.ops.test_tflite_reader import File
from tinykiln import execute
from tinykiln.base.errors import InputError
from tinykiln.base.notices import collecting_warnings
from tinykiln.formats import UnsupportedModelError, read_model
from tinykiln.formats.tflite.flatbuffer import FileModel, serialize


@pytest.fixture
def detector():
    """Boxes and scores, then NonMaxSuppression with a limit that is an input of its own."""
    model = Model()
    x, limit = model.input(1, 3, 4, 4), model.input("n", "m", dtype=onnx.TensorProto.INT64)
    features = model.Relu(model.conv(x, 3, 5))
    boxes = model.Reshape(model.conv(features, 5, 4), [1, 16, 4])
    scores = model.Sigmoid(model.Reshape(model.conv(features, 5, 2), [1, 2, 16]), name="squash")
    model.NonMaxSuppression(boxes, scores, limit)
    return model, {"features": features, "boxes": boxes, "scores": scores}


def test_onnx_is_cut_before_its_post_processing(detector, tmp_path):
    model, named = detector
    path, shapes = model.save(tmp_path), {"x1": [1, 1]}
    with pytest.raises(UnsupportedModelError, match="NonMaxSuppression"):
        read_model(path, shapes)
    kept = [named["scores"], named["features"], named["boxes"]]
    with collecting_warnings() as warnings:
        graph = read_model(path, shapes, kept)
    assert [port.name for port in graph.inputs + graph.outputs] == ["x0", *kept]
    assert graph.scored_output == 0
    assert 'depends on the input "x1"' in warnings[0]
    assert len(read_model(path, None, kept).inputs) == 1
    del model.nodes[-1], model.inputs[-1]
    batches = random_batches(graph)
    expected, _ = run_onnx(model.save(tmp_path, *kept), graph, batches)
    for ours, theirs in zip(run_graph(graph, batches), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["t6_1"], r'"t6_1", which the model does not compute. The nearest names are "t6_0"'),
        (["t1_0", "t1_0"], r'names "t1_0" twice'),
        (["squash"], r'is a node. Name the tensor that it writes, "t6_0"'),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_one(detector, tmp_path, outputs, message):
    with pytest.raises(InputError, match=message):
        read_model(detector[0].save(tmp_path), None, outputs)


def test_an_inner_tensor_of_a_qdq_model_keeps_its_scale(tmp_path):
    model = Model()

    def rounded(x, scale):
        grid = np.float32(scale), np.int8(3)
        return model.DequantizeLinear(model.QuantizeLinear(x, *grid), *grid)

    inner = model.MatMul(rounded(model.input(1, 4), 0.1), model.random(4, 3))
    model.Cos(rounded(inner, 0.25))
    graph = read_model(model.save(tmp_path), None, [inner])
    (port,) = graph.outputs
    assert (port.name, graph.tensors[port.tensor].grid.scale) == (inner, 0.25)


def test_tflite_is_cut_by_signature_or_tensor_name(tmp_path):
    file = File()
    x, other = file.tensor((1, 4)), file.tensor((1, 4))
    inner = file.add("TANH", [x], file.tensor((1, 4), grid=(1 / 128, 0)))
    score = file.add("LOGISTIC", [inner], file.tensor((1, 4), grid=(1 / 256, -128)))
    path = tmp_path / "model.tflite"
    path.write_bytes(serialize(FileModel(file.tensors, file.operators, [x], [score, inner])))
    inputs = random_inputs(read_model(path), np.random.default_rng(0))
    expected = run_tflm(path.read_bytes(), inputs)
    best = file.add("TOPK_V2", [inner, other], file.tensor((1, 1)))
    signature = {"side": other, "main": x}, {"best": best, "score": score}
    whole = FileModel(file.tensors, file.operators, [other, x], [best, score], *signature)
    path.write_bytes(serialize(whole))
    with pytest.raises(UnsupportedModelError, match="TOPK_V2"):
        read_model(path)
    for name in ("score", "t3"):
        with collecting_warnings() as warnings:
            graph = read_model(path, {"side": [4]}, [name, "t2"])
        assert [port.name for port in graph.inputs + graph.outputs] == ["main", "score", "t2"]
        assert ['"side"' in warning for warning in warnings] == [True]
        np.testing.assert_array_equal(execute.run_int8(graph, inputs), expected)
    with pytest.raises(InputError, match='"t3" twice, the first time as "score"'):
        read_model(path, None, ["score", "t3"])
    with pytest.raises(InputError, match='nearest names are "score"'):
        read_model(path, None, ["Scores"])


@torch.library.custom_op("tinykiln_tests::best", mutates_args=())
def best(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


best.register_fake(torch.empty_like)


@pytest.mark.parametrize("ending", [torch.cos, best], ids=["unsupported", "no ONNX form"])
@pytest.mark.slow
def test_pt2_is_cut(ending, tmp_path):
    class Net(torch.nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return {"last": ending(y.tanh()), "other": y.sigmoid()}

    net, path = Net(4, 3).eval(), tmp_path / "model.pt2"
    torch.export.save(torch.export.export(net, (torch.zeros(1, 4),)), path)
    graph = read_model(path, None, ["sigmoid", "tanh"])
    assert [port.name for port in graph.outputs] == ["sigmoid", "tanh"]
    assert sorted(layers(graph).split()) == ["Dense", "Sigmoid", "Tanh"]
    (x,) = random_batches(graph)
    y = torch.nn.Linear.forward(net, torch.from_numpy(x)).detach()
    np.testing.assert_allclose(run_graph(graph, [x]), [y.sigmoid(), y.tanh()], atol=1e-6)
