"""The proof that no int32 accumulator overflows, whatever the input."""

from pydantic import BaseModel

from tinykiln.base.errors import CheckError
from tinykiln.ir import Graph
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
        if (bound := node.op.largest_accumulator(graph.site(node))) is not None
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
