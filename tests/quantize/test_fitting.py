import tracemalloc

import numpy as np
import pytest
import torch

from tests.graphs import all_examples, chain
from tests.quantize.helpers import conv, dense, predict, quantized, sqnr_db
from tinykiln import ops
from tinykiln.config.quantization import QuantizationSpec
from tinykiln.ir import Activation
from tinykiln.quantize import moments, quantize
from tinykiln.quantize.patches import input_rows
from tinykiln.quantize.stream import before_activation


@pytest.mark.parametrize("operator", [ops.Conv, ops.DepthwiseConv, ops.TransposedConv, ops.Dense])
def test_rows_times_weights_give_the_layer(operator):
    rng = np.random.default_rng(0)
    for example in all_examples(rng, [operator]):
        op, graph = example.op, chain(example.shapes[0], example.op)
        x = torch.tensor(rng.normal(size=(3, *example.shapes[0])), dtype=torch.float32)
        wanted = before_activation(op, x)[0].reshape(-1, op.weights.channels).numpy()
        rows = rng.permutation(len(wanted))[:50]
        inputs = input_rows(op, graph.site(graph.nodes[0]), x, rows).numpy()
        values = op.weights.values.reshape(len(inputs), -1, inputs.shape[-1])
        product = np.einsum("grw,gow->rgo", inputs, values).reshape(len(rows), -1)
        np.testing.assert_allclose(product + op.weights.bias, wanted[rows], atol=1e-4)


@pytest.mark.parametrize("max_products", [moments.MAX_PRODUCTS, 4000], ids=["whole", "blocks"])
def test_compensation_beats_nearest_rounding_on_related_inputs(monkeypatch, max_products):
    monkeypatch.setattr(moments, "MAX_PRODUCTS", max_products)
    rng = np.random.default_rng(1)
    x = rng.normal(size=(1500, 4)) @ rng.normal(size=(4, 101)) + 3
    # One large weight makes the others' steps coarse.
    x[:, 0], values = 0, rng.normal(size=(8, 101))
    values[:, 0] = 60
    graph = chain((101,), dense(values))
    fitted, nearest = (
        sqnr_db(graph, quantized(graph, x[:1000], rounding=rounding).graph, x[1000:])
        for rounding in ("compensated", "nearest")
    )
    assert fitted > nearest + 10


def test_the_bias_takes_out_a_constant_rounding_error():
    x = np.random.default_rng(2).integers(256, size=(512, 40)) - 100.4
    graph = chain((40,), dense(np.ones((1, 40))))

    def mean_error(rounding):
        int8 = quantized(graph, x, rounding=rounding).graph
        return abs(np.mean(predict(int8, x)[0] - predict(graph, x)[0]))

    assert mean_error("compensated") < 1 < 14 < mean_error("nearest")


def test_memory_does_not_grow_with_the_samples():
    rng = np.random.default_rng(3)
    graph = chain((8, 8, 4), conv(rng, 4, 4, Activation.RELU, size=1), conv(rng, 4, 4, size=1))
    batch = np.float32(rng.normal(size=(128, 8, 8, 4)))

    def peak_bytes(samples):
        tracemalloc.start()
        try:
            quantize(
                graph, lambda: ([batch.copy()] for _ in range(samples // 128)), QuantizationSpec()
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(128)
    assert peak_bytes(10_240) < 1.2 * peak_bytes(512)
