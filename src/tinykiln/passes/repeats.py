"""Rules for resizes that stand for Tile and Expand. Exact in int8 too."""

import numpy as np

from tinykiln import ops
from tinykiln.ir import Array, Node, Shape
from tinykiln.passes.editor import Editor

_MODES = ((False, False), (False, True), (True, False))


def resize_that_picks(image: Shape, rows: Array, columns: Array) -> ops.ResizeNearest | None:
    """The resize whose output has those rows and columns of `image`, if one of TFLM's does."""
    for align_corners, half_pixel_centers in _MODES:
        op = ops.ResizeNearest((len(rows), len(columns)), align_corners, half_pixel_centers)
        if all(map(np.array_equal, op.sources(image), (rows, columns))):
            return op
    return None


def merge_resizes(editor: Editor, node: Node) -> bool:
    found = editor.sole(node.inputs[0], ops.ResizeNearest)
    if not (isinstance(node.op, ops.ResizeNearest) and found):
        return False
    first, op = found
    image = editor.tensors[first.inputs[0]].shape
    stages = zip(op.sources(image), node.op.sources(op.shape(image)), strict=True)
    merged = resize_that_picks(image, *(earlier[later] for earlier, later in stages))
    return merged is not None and editor.replace(node, first.name, merged, *first.inputs)


def broadcast_instead(editor: Editor, node: Node) -> bool:
    """An operand need not be expanded to a shape that the other one has already."""
    if not node.op.broadcasts or len(node.inputs) != 2:
        return False
    shape = editor.tensors[node.output].shape
    for side, name in enumerate(node.inputs):
        found = editor.producer(name, ops.ResizeNearest)
        if not found or editor.tensors[node.inputs[1 - side]].shape != shape:
            continue
        source = found[0].inputs[0]
        small, large = editor.tensors[source].shape, editor.tensors[name].shape
        if all(old in (1, new) for old, new in zip(small, large, strict=True)):
            inputs = (source, node.inputs[1]) if side == 0 else (node.inputs[0], source)
            return editor.replace(node, node.name, node.op, *inputs)
    return False
