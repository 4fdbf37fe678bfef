"""The layers that common spellings end as. Each graph is also held to ONNX Runtime."""

import numpy as np
import pytest

from tests.graphs import chain, random_inputs, with_random_grids
from tests.importing.models import Model, import_and_compare, layers, run_graph
from tests.importing.test_operators import random_network
from tinykiln import execute, formats, ops
from tinykiln.formats.onnx.importer import convert
from tinykiln.formats.onnx.ports import read_inputs
from tinykiln.ir import Activation, Window
from tinykiln.ops.weighted import random_weights
from tinykiln.passes import optimize

TO_FIRST, TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def image_model(opset=17):
    model = Model(opset)
    return model, model.input("n", 3, 5, 7)


def relu6(m, x):
    return m.Clip(x, 0.0, 6.0)


HARD_SIGMOIDS = {
    "operator": lambda m, x: m.HardSigmoid(x, alpha=1 / 6),
    "relu6, divided": lambda m, x: m.Div(relu6(m, m.Add(x, 3.0)), 6.0),
    "min and max": lambda m, x: m.Mul(0.16667, m.Min(m.Max(m.Add(3.0, x), 0.0), 6.0)),
    "clip last": lambda m, x: m.Clip(m.Add(m.Div(x, 6.0), 0.5), 0.0, 1.0),
    "clip first": lambda m, x: m.Add(m.Div(m.Clip(x, -3.0, 3.0), 6.0), 0.5),
}
HARD_SWISHES = {
    **{name: lambda m, x, gate=gate: m.Mul(gate(m, x), x) for name, gate in HARD_SIGMOIDS.items()},
    "product, divided": lambda m, x: m.Div(m.Mul(x, relu6(m, m.Add(x, 3.0))), 6.0),
    "x divided": lambda m, x: m.Mul(m.Div(x, 6.0), relu6(m, m.Add(x, 3.0))),
}


def between_convolutions(middle, folder):
    model, x = image_model()
    model.conv(middle(model, model.conv(x, 3, 4)), 4, 2)
    return import_and_compare(model.save(folder))


@pytest.mark.parametrize("spelling", HARD_SWISHES)
def test_every_hard_swish_gives_the_same_graph(spelling, tmp_path):
    plain = between_convolutions(lambda m, x: m.HardSwish(x), tmp_path)
    spelled = between_convolutions(HARD_SWISHES[spelling], tmp_path)
    assert layers(spelled) == "Conv HardSwish Conv"
    for index in (0, 2):
        ours, theirs = (graph.nodes[index].op.weights for graph in (spelled, plain))
        assert np.array_equal(ours.values, theirs.values)
        assert np.array_equal(ours.bias, theirs.bias)


@pytest.mark.parametrize("spelling", HARD_SIGMOIDS)
def test_hard_sigmoid_folds_into_the_layer_before(spelling, tmp_path):
    graph = between_convolutions(HARD_SIGMOIDS[spelling], tmp_path)
    assert layers(graph) == "Conv Clamp Conv"
    assert graph.nodes[1].op == ops.Clamp(0, 1)


def pool(m, x):
    return m.MaxPool(x, kernel_shape=[2, 2])


def keras_prelu(m, x):
    return m.Add(m.Relu(x), m.Mul(m.random(4, 1, 1), m.Relu(m.Neg(x))))


def gate_of(m, x):
    return m.Sigmoid(m.GlobalAveragePool(x))


def shuffle(m, x):
    return m.Reshape(m.Transpose(m.Reshape(x, [0, 2, 2, 5, 7]), perm=[0, 2, 1, 3, 4]), m.Shape(x))


def keras_upsampling(m, x):
    x = m.Transpose(x, perm=TO_LAST)
    x = m.Reshape(m.Tile(m.Unsqueeze(x, [2]), [1, 1, 2, 1, 1]), [0, 10, 7, 4])
    x = m.Reshape(m.Tile(m.Unsqueeze(x, [3]), [1, 1, 1, 3, 1]), [0, 10, 21, 4])
    return m.Transpose(x, perm=TO_FIRST)


MIDDLES = {
    "Conv+RELU6 Conv": lambda m, x: relu6(m, m.Sub(m.random(4, 1, 1), m.batch_norm(x, 4))),
    "Conv+RELU MaxPool Conv": lambda m, x: m.Relu(m.batch_norm(pool(m, x), 4, signed=False)),
    "Conv MaxPool DepthwiseConv Conv": lambda m, x: m.batch_norm(m.Neg(pool(m, x)), 4, False),
    "Conv+RELU DepthwiseConv Conv": lambda m, x: m.batch_norm(m.Relu(x), 4),
    "Conv Tanh Conv": lambda m, x: m.Mul(m.Tanh(x), m.random(4, 1, 1)),
    "Conv Conv": lambda m, x: m.Pad(m.Dropout(m.Identity(x)), [0, 0, 1, 0, 0, 0, 2, 3]),
    "Conv Pad Conv": lambda m, x: m.Pad(x, [0, 0, 1, 0, 0, 0, 2, 3], 0.5),
    "Conv+RELU Slice Conv": lambda m, x: m.Relu(m.Add(m.Slice(x, [0], [-2], [3]), 1.0)),
    "Conv Prelu Conv": keras_prelu,
    "Conv HardSwish Conv": lambda m, x: m.HardSwish(x),
    "Conv DepthwiseConv Clamp Mul Conv": lambda m, x: m.Mul(x, m.HardSigmoid(x)),
    "Conv Mean Sigmoid Mul Conv": lambda m, x: m.Mul(x, m.Expand(gate_of(m, x), m.Shape(x))),
    "Conv Reshape Transpose Reshape Conv": shuffle,
    "Conv ResizeNearest Conv": keras_upsampling,
}


@pytest.mark.parametrize("expected", MIDDLES)
def test_what_is_left_between_two_padded_convolutions(expected, tmp_path):
    assert layers(between_convolutions(MIDDLES[expected], tmp_path)) == expected


def test_a_layer_whose_output_is_read_elsewhere_is_left_alone(tmp_path):
    model, x = image_model()
    y = model.conv(x, 3, 4)
    z = model.Relu(model.batch_norm(y, 4))
    assert layers(import_and_compare(model.save(tmp_path, y, z))) == "Conv DepthwiseConv+RELU"


@pytest.mark.parametrize(
    ("mean", "pad", "expected"),
    [((1,), 1, "Pad Conv"), ((3, 1, 1), 1, "Concat Concat Conv"), ((3, 1, 1), 0, "Conv")],
)
def test_input_normalization_never_rounds_the_data(mean, pad, expected, tmp_path):
    model, x = image_model()
    x = model.Div(model.Sub(model.Div(x, 255.0), model.random(*mean)), 0.25)
    model.conv(x, 3, 4, pads=[pad, 2 * pad, 0, pad])
    assert layers(import_and_compare(model.save(tmp_path))) == expected


def test_flatten_permutes_the_weights_of_the_dense_layer(tmp_path):
    model, x = image_model()
    branches = [model.Relu(model.Flatten(model.conv(x, 3, count))) for count in (2, 4)]
    features = model.batch_norm(model.Concat(*branches, axis=1), 210)
    model.Add(model.MatMul(features, model.random(210, 6)), model.random(6))
    graph = import_and_compare(model.save(tmp_path))
    assert layers(graph) == "Conv+RELU Conv+RELU Reshape Reshape Concat Dense"


def test_a_dense_layer_writes_an_image_channels_last(tmp_path):
    model = Model()
    x = model.Gemm(model.input("n", 4), model.random(4, 105), model.random(105))
    model.conv(model.Relu(model.batch_norm(model.Reshape(x, [-1, 3, 5, 7]), 3)), 3, 2)
    assert layers(import_and_compare(model.save(tmp_path))) == "Dense+RELU Reshape Conv"


@pytest.mark.parametrize("channels", [1, 3])
def test_the_transposes_of_a_keras_model_all_cancel(channels, tmp_path):
    model = Model()

    def conv(x, inputs, outputs):
        y = model.conv(model.Transpose(x, perm=TO_FIRST), inputs, outputs)
        return model.Transpose(y, perm=TO_LAST)

    x = model.input("n", 5, 7, channels)
    y = model.Relu(model.Add(conv(model.Mul(x, 0.5), channels, 4), model.random(4)))
    y = model.Concat(model.Add(y, conv(y, 4, 4)), x, axis=3)
    y = model.Softmax(conv(model.Pad(y, [0, 0, 0, 0, 0, 1, 2, 0]), 4 + channels, 2))
    graph = import_and_compare(model.save(tmp_path))
    assert layers(graph) == "Conv+RELU Conv Add Concat Conv Softmax"
    assert formats.input_layout(graph) == "channels_last"
    assert graph.tensors[graph.inputs[0].tensor].shape == (5, 7, channels)


def test_fault_layout_mix_up(tmp_path):
    model = Model()
    y = model.Conv(model.input(1, 2, 1, 2), np.eye(2, dtype=np.float32).reshape(2, 2, 1, 1))
    model.Gemm(model.Flatten(y), [[1.0, 2.0, 4.0, 8.0]], transB=1)
    graph = formats.read_model(model.save(tmp_path))
    assert run_graph(graph, [np.array([1, 2, 3, 4]).reshape(1, 2, 1, 2)])[0].item() == 49


def test_fault_pad_on_the_wrong_axis(tmp_path):
    model = Model()
    scale, zero_point = np.float32(0.25), np.int8(-20)
    x = model.QuantizeLinear(model.input(1, 2, 1, 1), scale, zero_point)
    model.Pad(model.DequantizeLinear(x, scale, zero_point), [0, 0, 0, 0, 0, 0, 0, 1])
    graph = formats.read_model(model.save(tmp_path))
    (padded,) = run_graph(graph, [np.array([1, 2]).reshape(1, 2, 1, 1)])
    assert graph.is_quantized
    assert (padded.shape, padded.ravel().tolist()) == ((1, 2, 1, 2), [1, 0, 2, 0])


def test_transposes_sink_and_cancel_in_a_graph_from_another_format():
    rng = np.random.default_rng(0)
    conv = ops.Conv(Window.square(3), random_weights(rng, 3, 3, 3, 3), Activation.RELU6)
    there, back = ops.Transpose((2, 0, 1)), ops.Transpose((1, 2, 0))
    graph = chain((5, 7, 3), conv, there, ops.Tanh(), ops.Pad((0, 1, 0), (0, 0, 2)), back, conv)
    inputs, optimized = random_inputs(graph, rng), optimize(graph)
    assert layers(optimized) == "Conv+RELU6 Tanh Conv+RELU6"
    outputs = (execute.run_float(each, inputs)[0] for each in (graph, optimized))
    np.testing.assert_allclose(*outputs, atol=1e-5)


def test_padding_of_a_series_meets_its_layer():
    conv = ops.Conv(Window((1, 3)), random_weights(np.random.default_rng(0), 4, 1, 3, 2))
    graph = optimize(chain((9, 2), ops.Pad((2, 0), (1, 0)), ops.Reshape((1, 12, 2)), conv))
    assert layers(graph) == "Reshape Conv"
    assert graph.nodes[1].op.window == Window((1, 3), pad_before=(0, 2), pad_after=(0, 1))


def test_passes_keep_every_bit_of_an_int8_graph():
    removed = 0
    for seed in range(120):
        model, outputs = random_network(seed)
        proto, rng = model.proto(*outputs), np.random.default_rng(seed)
        inputs = read_inputs(proto.graph, {})
        raw = convert(proto, inputs, [tuple(range(len(inputs[0].shape)))])
        graph = with_random_grids(raw, rng)
        samples, optimized = random_inputs(graph, rng), optimize(graph)
        removed += len(graph.nodes) - len(optimized.nodes)
        results = (execute.run_int8(each, samples) for each in (graph, optimized))
        for before, after in zip(*results, strict=True):
            assert np.array_equal(before, after), seed
    assert removed > 20


@pytest.mark.parametrize("middle", MIDDLES)
def test_passes_keep_every_bit_between_int8_convolutions(middle):
    (model, x), rng = image_model(), np.random.default_rng(0)
    y = model.conv(MIDDLES[middle](model, model.conv(x, 3, 4)), 4, 2)
    y = model.Relu(model.Flatten(model.Slice(y, [0, 0], [3, 4], [2, 3])))
    model.MatMul(y, model.random(24, 5))
    proto = model.proto()
    graph = with_random_grids(convert(proto, read_inputs(proto.graph, {}), [(1, 2, 0)]), rng)
    samples, optimized = random_inputs(graph, rng), optimize(graph)
    assert len(optimized.nodes) < len(graph.nodes)
    assert np.array_equal(execute.run_int8(optimized, samples), execute.run_int8(graph, samples))
