"""Rules that give hard-sigmoid, hard-swish and PReLU one form, however spelled. Float only.

Hard-sigmoid becomes Affine, then Clamp(0, 1). Once the Affine is folded into the layer before, the
whole gate costs that layer's one rounding.
"""

import math

from tinykiln import ops
from tinykiln.ir import Activation, Node
from tinykiln.passes.affine import Affine, scalar_affine
from tinykiln.passes.editor import Editor

_UNIT_CLAMP = ops.Clamp(0.0, 1.0)
_RELU = ops.Clamp(0.0, math.inf)


def _near(value: float, exact: float) -> bool:
    """People write 1/6 as 0.16667."""
    return math.isclose(value, exact, rel_tol=5e-5, abs_tol=1e-6)


def _scalar_affine(editor: Editor, tensor: str) -> tuple[str, float, float] | None:
    """The input, gain and offset of the Affine that writes `tensor`."""
    found = editor.sole(tensor, Affine)
    if not found or (scalars := found[1].scalars) is None:
        return None
    return found[0].inputs[0], *scalars


def _input_of(editor: Editor, tensor: str, clamp: ops.Clamp) -> str | None:
    found = editor.sole(tensor, ops.Clamp)
    return found[0].inputs[0] if found and found[1] == clamp else None


def _as_gate(editor: Editor, tensor: str, gain: float, offset: float) -> str | None:
    """`tensor` × gain + offset, if `tensor` is a clamp that this maps onto 0..1."""
    found = editor.sole(tensor, ops.Clamp)
    if not found or gain <= 0:
        return None
    clamp, op = found
    if not (_near(op.low * gain + offset, 0) and _near(op.high * gain + offset, 1)):
        return None
    scaling = scalar_affine(gain, offset, len(editor.tensors[tensor].shape))
    return editor.insert(clamp.name, _UNIT_CLAMP, editor.insert(clamp.name, scaling, *clamp.inputs))


def _factors(editor: Editor, tensor: str) -> list[tuple[str, str]]:
    """Both orders of the factors of a plain product."""
    found = editor.producer(tensor, ops.Mul)
    if not found or found[1].activation is not Activation.NONE:
        return []
    first, second = found[0].inputs
    return [(first, second), (second, first)]


def normalize_gate(editor: Editor, node: Node) -> bool:
    """Move the ÷6 of relu6(s + 3) ÷ 6 ahead of the clamp, from wherever in a product it is."""
    if isinstance(node.op, Affine) and (scalars := node.op.scalars):
        if gate := _as_gate(editor, node.inputs[0], *scalars):
            return editor.bypass(node, gate)
        if scalars[1] == 0 and (product := editor.sole(node.inputs[0], ops.Mul)):
            for other, clamped in _factors(editor, node.inputs[0]):
                if gate := _as_gate(editor, clamped, *scalars):
                    return editor.replace(node, product[0].name, ops.Mul(), other, gate)
    for other, clamped in _factors(editor, node.output):
        scaled = _scalar_affine(editor, other)
        if scaled and scaled[2] == 0 and (gate := _as_gate(editor, clamped, scaled[1], 0)):
            return editor.replace(node, node.name, ops.Mul(), scaled[0], gate)
    return False


def recognize_hard_swish(editor: Editor, node: Node) -> bool:
    for x, gate in _factors(editor, node.output):
        if clamped := _input_of(editor, gate, _UNIT_CLAMP):
            ramp = _scalar_affine(editor, clamped)
            if ramp and ramp[0] == x and _near(ramp[1], 1 / 6) and _near(ramp[2], 0.5):
                return editor.replace(node, node.name, ops.HardSwish(), x)
    return False


def recognize_prelu(editor: Editor, node: Node) -> bool:
    """Keras writes relu(x) − slopes × relu(−x)."""
    if node.op != ops.Add():
        return False
    for positive, negative in (node.inputs, node.inputs[::-1]):
        x, scaled = _input_of(editor, positive, _RELU), editor.sole(negative, Affine)
        if not x or not scaled or scaled[1].offset.any():
            continue
        negated = _input_of(editor, scaled[0].inputs[0], _RELU)
        if negated and _scalar_affine(editor, negated) == (x, -1, 0):
            slopes = editor.constant(node.name, -scaled[1].gain)
            return editor.replace(node, node.name, ops.Prelu(), x, slopes)
    return False


RULES = (normalize_gate, recognize_hard_swish, recognize_prelu)
