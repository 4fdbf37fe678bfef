"""The proof that no int32 accumulator overflows, whatever the input."""

import numpy as np
from pydantic import BaseModel

from tinykiln import ops
from tinykiln.base.errors import CheckError
from tinykiln.ir import INT8_MAX, INT8_MIN, Graph, Node, Site
from tinykiln.ir.fixed_point import INT32_MAX


class LayerBound(BaseModel, frozen=True):
    name: str
    largest_accumulator: int
    """No partial sum, in any order and after any left shift, is larger in magnitude."""


class OverflowProof(BaseModel, frozen=True):
    """Covers the layers that sum many values. The others cannot get near int32's limit."""

    layers: list[LayerBound]
    largest_accumulator: int
    headroom_bits: int
    """How many times the largest accumulator could double and still fit."""


def prove_no_overflow(graph: Graph) -> OverflowProof:
    """Raises `CheckError` if some input could overflow, which `quantize` never lets happen."""
    layers = [
        LayerBound(name=node.name, largest_accumulator=bound)
        for node in graph.nodes
        if (bound := _bound(node, graph.site(node))) is not None
    ]
    for layer in layers:
        if layer.largest_accumulator > INT32_MAX:
            raise CheckError(
                f'Layer "{layer.name}" can overflow: for some inputs its accumulator reaches '
                f"{layer.largest_accumulator:,}, and int32 ends at {INT32_MAX:,}. If the model "
                "came as int8, give tinykiln the float model; otherwise split that layer."
            )
    largest = max((layer.largest_accumulator for layer in layers), default=0)
    return OverflowProof(
        layers=layers, largest_accumulator=largest, headroom_bits=31 - largest.bit_length()
    )


def _bound(node: Node, site: Site) -> int | None:
    zero_point = site.input.int8_grid.zero_point
    below, above = zero_point - INT8_MIN, INT8_MAX - zero_point
    if isinstance(node.op, ops.Weighted):
        values = node.op.weights.values.reshape(node.op.weights.channels, -1)
        positive = np.maximum(values, 0).sum(axis=1, dtype=np.int64)
        negative = -np.minimum(values, 0).sum(axis=1, dtype=np.int64)
        bias = node.op.weights.bias.astype(np.int64)
        highest = np.maximum(bias, 0) + above * positive + below * negative
        lowest = np.maximum(-bias, 0) + below * positive + above * negative
        _, shifts = node.op.rescale(site)
        sums = np.maximum(highest, lowest).tolist()
        return max(
            int(total) << max(int(shift), 0) for total, shift in zip(sums, shifts, strict=True)
        )
    if isinstance(node.op, ops.Mean):
        _, shift = node.op.rescale(site)
        return max(below, above) * (site.input.size // site.output.size) << max(shift, 0)
    if isinstance(node.op, ops.AveragePool):
        return -INT8_MIN * node.op.window.size[0] * node.op.window.size[1]
    return None
