"""Converters for operators with two broadcast operands, and those that lower to them."""

from functools import reduce

import numpy as np
import numpy.typing as npt

from tinykiln import ops
from tinykiln.formats.onnx.builder import Builder, Value, held_axes, sizes
from tinykiln.formats.onnx.node import Constant, OnnxNode, Operand, converts
from tinykiln.ir import Op


def broadcast(builder: Builder, op: Op, first: Operand, second: Operand) -> Value:
    """Apply `op` in the order in which the largest activation already is."""
    shapes = [builder.full_shape(x) if isinstance(x, Value) else x.shape for x in (first, second)]
    try:
        full = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"shapes {list(shapes[0])} and {list(shapes[1])} do not match") from None
    operands = [_with_rank(builder, x, full) for x in (first, second)]
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    activations = [x for x in operands if isinstance(x, Value)]
    order = max(activations, key=lambda x: builder.tensors[x.tensor].size).order
    axes = held_axes(shape, order)
    tensors = [
        builder.arrange(x, order, sizes(x.shape, axes))
        if isinstance(x, Value)
        else builder.constant(x.values.transpose(order).reshape(sizes(x.shape, axes)), x.grid)
        for x in operands
    ]
    return Value(builder.add(op, *tensors), shape, order)


def _with_rank(builder: Builder, x: Operand, full: tuple[int, ...]) -> Operand:
    shape = (1,) * (len(full) - len(x.shape)) + x.shape
    if isinstance(x, Constant):
        builder.keep_rows_apart([0] if shape and shape[0] > 1 else [])
        return Constant(x.values.reshape(shape), grid=x.grid)
    builder.keep_rows_apart([0] if shape != x.shape else [])
    return builder.reshaped(x, shape)


def affine(builder: Builder, x: Value, gain: npt.ArrayLike, offset: npt.ArrayLike = 0) -> Value:
    """x × gain + offset. The passes fold it into a layer where they can."""
    for op, values, neutral in ((ops.Mul(), gain, 1), (ops.Add(), offset, 0)):
        held = np.asarray(values, dtype=np.float32)
        if not np.isfinite(held).all():
            raise ValueError("its constants give NaN or infinite results")
        if held.ndim or held != neutral:
            x = broadcast(builder, op, x, Constant(held))
    return x


def finite_operand(node: OnnxNode, index: int) -> Operand:
    operand = node.operand(index)
    if isinstance(operand, Value):
        return operand
    return Constant(node.floats(index), grid=operand.grid)


@converts("Add", "Sub", "Mul", "Sum", "Mean")
def _combine(node: OnnxNode) -> Value:
    op = {"Sub": ops.Sub(), "Mul": ops.Mul()}.get(node.proto.op_type, ops.Add())
    operands = [finite_operand(node, index) for index in range(len(node.inputs))]
    if not isinstance(op, ops.Sub):
        operands.sort(key=lambda operand: isinstance(operand, Constant))
    result = reduce(lambda total, x: broadcast(node.builder, op, total, x), operands)
    assert isinstance(result, Value)
    return affine(node.builder, result, 1 / len(operands) if node.proto.op_type == "Mean" else 1)


@converts("Div")
def _div(node: OnnxNode) -> Value:
    divisor = node.floats(1)
    return affine(node.builder, node.value(), 1 / divisor)


@converts("Neg")
def _neg(node: OnnxNode) -> Value:
    return affine(node.builder, node.value(), -1)


@converts("BatchNormalization")
def _batch_normalization(node: OnnxNode) -> Value:
    x = node.value()
    # Before opset 14, only its outputs for the statistics tell the mode.
    if node.attribute("training_mode", 0) or any(node.proto.output[1:]):
        raise ValueError("it is in training mode; export the model after calling eval()")
    node.choice("spatial", 1)
    node.without_effect("momentum")
    scale, bias, mean, variance = (node.floats(index).astype(np.float64) for index in range(1, 5))
    if x.rank < 2 or {scale.shape, bias.shape, mean.shape, variance.shape} != {x.shape[1:2]}:
        raise ValueError(f"its statistics do not fit an input of shape {list(x.shape)}")
    gain = scale / np.sqrt(variance + node.attribute("epsilon", 1e-5))
    shape = (-1,) + (1,) * (x.rank - 2)
    return affine(node.builder, x, gain.reshape(shape), (bias - mean * gain).reshape(shape))


@converts("PRelu")
def _prelu(node: OnnxNode) -> Value:
    x, slopes = node.value(), node.floats(1)
    if slopes.size == 1:
        return node.builder.apply(ops.LeakyRelu(slopes.item()), x)
    return broadcast(node.builder, ops.Prelu(), x, finite_operand(node, 1))
