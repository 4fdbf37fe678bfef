"""Rules that join activations and padding with the layers beside them. Exact in int8 too."""

import math
from dataclasses import replace

from tinykiln import ops
from tinykiln.ir import Activation, Node, Op, Shape
from tinykiln.passes.editor import Editor

_ACTIVATIONS = {activation.value: activation for activation in Activation}


def split_activation(editor: Editor, node: Node) -> bool:
    """Undo fusion, so that other rules need to know only one spelling."""
    if node.op.activation is Activation.NONE:
        return False
    plain = editor.insert(node.name, node.op.altered(activation=Activation.NONE), *node.inputs)
    return editor.replace(node, node.name, ops.Clamp(*node.op.activation.value), plain)


def merge_clamps(editor: Editor, node: Node) -> bool:
    if not isinstance(node.op, ops.Clamp):
        return False
    if (node.op.low, node.op.high) == (-math.inf, math.inf):
        return editor.bypass(node, node.inputs[0])
    if found := editor.sole(node.inputs[0], ops.Clamp):
        first, op = found
        low, high = max(op.low, node.op.low), min(op.high, node.op.high)
        if low <= high:
            return editor.replace(node, first.name, ops.Clamp(low, high), *first.inputs)
    return False


def fuse_activation(editor: Editor, node: Node) -> bool:
    """Into the layer before, or the one before that if a selection lies between them."""
    if not isinstance(node.op, ops.Clamp):
        return False
    activation = _ACTIVATIONS.get((node.op.low, node.op.high))
    if activation is None or not (nearest := editor.sole(node.inputs[0], Op)):
        return False
    between, op = nearest
    earlier = editor.sole(between.inputs[0], Op) if op.picks_values else None
    if earlier and (fused := _with_activation(earlier[1], activation)):
        layer = earlier[0]
        if op.activation is Activation.NONE:
            clamped = editor.insert(layer.name, fused, *layer.inputs, like=layer.output)
            return editor.replace(node, between.name, op, clamped)
    fused = _with_activation(op, activation)
    return fused is not None and editor.replace(node, between.name, fused, *between.inputs)


def _with_activation(op: Op, activation: Activation) -> Op | None:
    if op.fuses_activation and op.activation is Activation.NONE:
        return op.altered(activation=activation)
    return None


def fuse_padding(editor: Editor, node: Node) -> bool:
    found = editor.producer(node.inputs[0], ops.Pad)
    if not (isinstance(node.op, ops.Conv | ops.DepthwiseConv) and found):
        return False
    pad, op = found
    if op.value != 0 or op.before[2] or op.after[2]:
        return False
    window = node.op.window
    wider = replace(
        window,
        pad_before=(window.pad_before[0] + op.before[0], window.pad_before[1] + op.before[1]),
        pad_after=(window.pad_after[0] + op.after[0], window.pad_after[1] + op.after[1]),
    )
    return editor.replace(node, node.name, replace(node.op, window=wider), *pad.inputs)


def covers_image(op: Op, image: Shape) -> bool:
    """Whether `op` is an average pool that takes the mean of each channel."""
    if not isinstance(op, ops.AveragePool) or op.activation is not Activation.NONE:
        return False
    return op.window.size == image[:2] and op.window == op.window.valid()


def pool_to_mean(editor: Editor, node: Node) -> bool:
    """Float only. A mean has a grid of its own, finer than the input's, which a pool must share."""
    if not covers_image(node.op, editor.tensors[node.inputs[0]].shape):
        return False
    return editor.replace(node, node.name, ops.Mean((0, 1), keep_dims=True), *node.inputs)
