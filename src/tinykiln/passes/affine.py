"""Arithmetic with constants, as one operator that exists only between passes.

BatchNorm, input normalization and bias additions are lifted into `Affine`, folded into weighted
layers where that is exact, and what remains is lowered to the form that rounds least.
"""

from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.ir import Activation, Array, Node, Op, Shape, Weights, Window
from tinykiln.passes.editor import Editor
from tinykiln.passes.permutations import VIEWS, compact, index_through, per_channel
from tinykiln.passes.transposes import reshape


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """x × gain + offset. Both are float64, have the input's rank and broadcast to its shape."""

    gain: Array
    offset: Array

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    @property
    def scalars(self) -> tuple[float, float] | None:
        if self.gain.size > 1 or self.offset.size > 1:
            return None
        return self.gain.item(), self.offset.item()

    def channels(self, shape: Shape) -> tuple[Array, Array] | None:
        """The gain and offset of each channel, if they are the same everywhere in it."""
        gain, offset = per_channel(self.gain, shape), per_channel(self.offset, shape)
        return None if gain is None or offset is None else (gain, offset)


def scalar_affine(gain: float, offset: float, rank: int) -> Affine:
    return Affine(np.full((1,) * rank, float(gain)), np.full((1,) * rank, float(offset)))


def lift(editor: Editor, node: Node) -> bool:
    op = node.op
    if not isinstance(op, ops.Add | ops.Sub | ops.Mul) or op.activation is not Activation.NONE:
        return False
    side = int(editor.tensors[node.inputs[1]].constant is not None)
    operand, source = editor.tensors[node.inputs[side]], node.inputs[1 - side]
    if operand.constant is None or editor.tensors[source].constant is not None:
        return False
    if editor.tensors[source].shape != editor.tensors[node.output].shape:
        return False
    # A constant that came quantized keeps its grid, unless it is a layer's bias.
    if operand.grid is not None and not editor.sole(source, ops.Weighted):
        return False
    values = compact(operand.real_values.astype(np.float64))
    one = np.ones((1,) * values.ndim)
    if isinstance(op, ops.Mul):
        lifted = Affine(values, 0 * one)
    elif isinstance(op, ops.Add):
        lifted = Affine(one, values)
    else:
        lifted = Affine(one, -values) if side else Affine(-one, values)
    return editor.replace(node, node.name, lifted, source)


def merge(editor: Editor, node: Node) -> bool:
    if not isinstance(node.op, Affine):
        return False
    if node.op.scalars == (1, 0):
        return editor.bypass(node, node.inputs[0])
    if not (found := editor.sole(node.inputs[0], Affine)):
        return False
    (first, op), gain = found, node.op.gain
    merged = Affine(compact(op.gain * gain), compact(op.offset * gain + node.op.offset))
    return editor.replace(node, first.name, merged, *first.inputs)


def hoist_over_view(editor: Editor, node: Node) -> bool:
    """Move ahead of a view, towards the layer before, if the constants stay per channel."""
    found = editor.sole(node.inputs[0], Op)
    if not (isinstance(node.op, Affine) and found and isinstance(found[1], VIEWS)):
        return False
    view = found[0]
    before, after = editor.tensors[view.inputs[0]].shape, editor.tensors[view.output].shape
    back = np.argsort(index_through(before, [view]))
    gain, offset = (
        compact(np.broadcast_to(values, after).ravel()[back].reshape(before))
        for values in (node.op.gain, node.op.offset)
    )
    if (moved := Affine(gain, offset)).channels(before) is None:
        return False
    return editor.replace(node, view.name, view.op, editor.insert(node.name, moved, *view.inputs))


def lower(editor: Editor, node: Node) -> bool:
    """A 1×1 depthwise layer rounds once, and holds each channel's gain and offset exactly."""
    if not isinstance(node.op, Affine):
        return False
    op, source, shape = node.op, node.inputs[0], editor.tensors[node.output].shape
    channels = op.channels(shape)
    scales, shifts = bool((op.gain != 1).any()), bool(op.offset.any())
    if channels is None or (op.scalars and not (scales and shifts)):
        if scales:
            source = editor.insert(
                node.name, ops.Mul(), source, editor.constant(node.name, op.gain)
            )
        if shifts:
            source = editor.insert(
                node.name, ops.Add(), source, editor.constant(node.name, op.offset)
            )
        return editor.bypass(node, source)
    gain, offset = (values.astype(np.float32) for values in channels)
    layer = ops.DepthwiseConv(Window((1, 1)), Weights(gain.reshape(-1, 1, 1, 1), offset))
    image = shape if len(shape) == 3 else (1, int(np.prod(shape[:-1])), shape[-1])
    source = editor.insert(node.name, layer, reshape(editor, f"{node.name}/reshape", source, image))
    return editor.bypass(node, reshape(editor, f"{node.name}/reshape", source, shape))
