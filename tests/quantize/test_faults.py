"""Faults that users of other quantizers have hit."""

import numpy as np
import pytest

from tests.graphs import GraphBuilder, chain
from tests.quantize.helpers import batches_of, dense, input_grid, output_grid, predict, quantized
from tinykiln import ops
from tinykiln.base.errors import CheckError, InputError
from tinykiln.config.quantization import QuantizationSpec
from tinykiln.formats.native import save_graph
from tinykiln.ir import Activation, Grid, Weights, Window
from tinykiln.quantize import prove_no_overflow, quantize

either_rounding = pytest.mark.parametrize("rounding", ["compensated", "nearest"])


def assert_within_a_step(graph, x, expected):
    np.testing.assert_allclose(
        predict(graph, x)[0], expected, atol=output_grid(graph).scale, rtol=0
    )


@either_rounding
def test_a_bias_that_dwarfs_its_weights_does_not_overflow(rounding):
    weights = Weights(np.full((2, 1, 1, 1), 1e-9, np.float32), np.float32([5, -4.5]))
    graph = chain((1, 1, 1), ops.Conv(Window.square(1), weights))
    x = np.linspace(0, 1, 300).reshape(-1, 1, 1, 1)
    int8 = quantized(graph, x, rounding=rounding).graph
    assert_within_a_step(int8, x, np.broadcast_to([5, -4.5], (300, 1, 1, 2)))
    assert prove_no_overflow(int8).headroom_bits >= 1


@either_rounding
def test_a_very_wide_layer_gets_coarser_weights_instead_of_overflowing(rounding):
    width = 80_000
    assert width * 127 * 255 > 2**31
    graph = chain((width,), dense(np.full((1, width), 0.5)))
    x = np.linspace(0, 1, 6)[:, None] * np.ones(width)
    int8 = quantized(graph, x, rounding=rounding).graph
    assert prove_no_overflow(int8).headroom_bits >= 1
    np.testing.assert_allclose(predict(int8, x)[0], predict(graph, x)[0], atol=0.02 * width / 2)


@either_rounding
def test_a_channel_of_zero_weights_keeps_its_bias(rounding):
    graph = chain((1,), dense([[1 / 255], [0]], [0, 0.25]))
    x = np.arange(256.0)[:, None]
    int8 = quantized(graph, x, rounding=rounding).graph
    assert_within_a_step(int8, x, np.hstack([x / 255, np.full_like(x, 0.25)]))
    scales = int8.nodes[0].op.weights.scales
    assert np.isfinite(scales).all()
    assert (scales > 0).all()


@either_rounding
def test_each_channel_has_its_own_weight_scale(rounding):
    graph = chain((1,), dense([[1], [0.01]]))
    int8 = quantized(graph, np.linspace(0, 1, 256)[:, None], rounding=rounding).graph
    assert_within_a_step(int8, np.ones((1, 1)), [[1, 0.01]])
    assert np.abs(int8.nodes[0].op.weights.values).min() > 64


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_names_its_sample(value):
    x = np.ones((400, 3))
    x[317, 1] = value
    with pytest.raises(InputError, match='sample 317 holds NaN or infinity in input "t0"'):
        quantized(chain((3,), dense(np.eye(3))), x)


def test_a_float_model_that_overflows_names_the_layer_and_the_sample():
    x = np.ones((400, 1))
    x[300] = 1e30
    with pytest.raises(InputError, match=r'Layer "layer1" .* sample 300'):
        quantized(chain((1,), dense([[1.0]]), dense([[1e20]])), x)


def test_an_empty_calibration_set_is_refused():
    with pytest.raises(InputError, match="calibration set is empty"):
        quantized(chain((1,), dense([[1.0]])), np.ones((0, 1)))


@pytest.mark.parametrize("ranges", ["mse", "minmax"])
def test_all_513_samples_count(ranges):
    x = np.random.default_rng(0).uniform(0, 1, (513, 4))
    x[-1] = 3
    grid = input_grid(quantized(chain((4,), dense(np.eye(4))), x, ranges=ranges).graph)
    assert grid.dequantize(np.int8([127])) > 2.9


def test_the_result_does_not_depend_on_the_batch_size(tmp_path):
    rng = np.random.default_rng(1)
    hidden = dense(rng.normal(size=(9, 5)), activation=Activation.RELU)
    graph = chain((5,), hidden, dense(rng.normal(size=(3, 9))))
    x = rng.normal(size=(513, 5))
    for size in (7, 513):
        int8 = quantize(graph, batches_of(x, size=size), QuantizationSpec()).graph
        save_graph(int8, tmp_path / str(size))
    assert (tmp_path / "7").read_bytes() == (tmp_path / "513").read_bytes()


def int8_dense(bias, output_scale=1.0):
    weights = Weights(np.int8([[127, 127, -3]]), np.int32([bias]), np.float32([0.5]))
    builder = GraphBuilder()
    builder.apply(
        ops.Dense(weights), builder.input((3,), Grid(1, -128)), grid=Grid(output_scale, 0)
    )
    return builder.finish()


def test_the_proof_is_tight():
    assert prove_no_overflow(int8_dense(0)).largest_accumulator == 64_770
    assert prove_no_overflow(int8_dense(2**31 - 1 - 64_770)).headroom_bits == 0
    with pytest.raises(CheckError, match=r'"layer0" can overflow.* 2,147,483,648'):
        prove_no_overflow(int8_dense(2**31 - 64_770))


def test_the_proof_counts_the_left_shift_of_a_large_multiplier():
    with pytest.raises(CheckError, match="can overflow"):
        prove_no_overflow(int8_dense(0, output_scale=2**-17))


def test_the_proof_counts_the_left_shift_of_a_mean():
    builder = GraphBuilder()
    builder.apply(ops.Mean((0,), True), builder.input((4,), Grid(1, -128)), grid=Grid(2**-10, 0))
    # 4 × 255 is shifted left by 9 bits, and then halved.
    assert prove_no_overflow(builder.finish()).largest_accumulator == 4 * 255 << 9
