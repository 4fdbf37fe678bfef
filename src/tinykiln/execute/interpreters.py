"""Walk a graph, layer by layer, holding only the values that are still needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tinykiln.ir import Array, Graph, Node

if TYPE_CHECKING:
    import torch

Value = TypeVar("Value")

_RUN_ELEMENTS = 2**21
"""A run takes as many samples at a time as keep its largest tensor within this."""
_LAYER_ELEMENTS = 2**17
"""The same for one integer layer, whose temporaries are eight bytes wide and should stay cached."""


def float_tensors(graph: Graph, inputs: Sequence[Array]) -> Iterator[tuple[str, torch.Tensor]]:
    """Every tensor that a layer writes, in order, for the whole batch. Do not modify them."""
    import torch

    def load(values: Array) -> torch.Tensor:
        return torch.from_numpy(np.require(values, np.float32, ["C", "W"]))

    return _walk(graph, inputs, load, lambda node, operands: node.op.forward_all(*operands))


def integer_tensors(graph: Graph, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
    """As `float_tensors`, for a graph on grids."""

    def compute(node: Node, operands: list[Array]) -> list[Array]:
        site, count = graph.site(node), len(operands[0])
        largest = max(tensor.size for tensor in site.tensors)
        outputs = [np.empty((count, *y.shape), y.dtype) for y in site.outputs]
        # Each call prepares the weights anew, so large ones call for larger pieces.
        weights = sum(each.values.size for each in node.op.all_weights)
        for rows in _pieces(count, max(_LAYER_ELEMENTS, weights) // largest):
            parts = node.op.reference_all(site, *(x[rows] for x in operands))
            for output, part in zip(outputs, parts, strict=True):
                output[rows] = part
        return outputs

    return _walk(graph, inputs, np.asarray, compute)


def trace_float(graph: Graph, inputs: Sequence[Array]) -> Iterator[tuple[Node, torch.Tensor]]:
    """Each layer with its first output, which is the one that `model_run_layer` shows."""
    return _by_layer(graph, float_tensors(graph, inputs))


def trace_int8(graph: Graph, inputs: Sequence[Array]) -> Iterator[tuple[Node, Array]]:
    """As `trace_float`, for a graph on grids."""
    return _by_layer(graph, integer_tensors(graph, inputs))


def run_float(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs for a batch of any size, in bounded memory."""
    return _run(graph, inputs, float_tensors)


def run_int8(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """As `run_float`, for a graph on grids. Its int16 tensors are computed as int16."""
    return _run(graph, inputs, integer_tensors)


def _by_layer(graph: Graph, tensors: Iterator[tuple[str, Value]]) -> Iterator[tuple[Node, Value]]:
    layers = {node.outputs[0]: node for node in graph.nodes}
    return ((layers[name], value) for name, value in tensors if name in layers)


def _pieces(count: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, count, size))


def _walk(
    graph: Graph,
    inputs: Sequence[Array],
    load: Callable[[Array], Value],
    compute: Callable[[Node, list[Value]], Sequence[Value]],
) -> Iterator[tuple[str, Value]]:
    graph.require_stateless("A run of separate samples")
    live = {}
    for port, batch in zip(graph.inputs, inputs, strict=True):
        tensor = graph.tensors[port.tensor]
        fits = (
            batch.dtype == tensor.dtype if tensor.grid else batch.dtype not in (np.int8, np.int16)
        )
        if batch.shape[1:] != tensor.shape or not fits:
            raise ValueError(
                f"{port.name!r} takes {tensor.dtype} samples of shape {tensor.shape}, "
                f"not {batch.dtype} of shape {batch.shape[1:]}"
            )
        live[port.tensor] = load(batch)
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    for node in graph.nodes:
        for name in node.inputs:
            constant = graph.tensors[name].constant
            if constant is not None:
                live[name] = load(np.broadcast_to(constant, (len(inputs[0]), *constant.shape)))
        values = compute(node, [live[name] for name in node.inputs])
        written = dict(zip(node.outputs, values, strict=True))
        live |= {name: value for name, value in written.items() if name in last_reader}
        for name in node.inputs:
            if last_reader[name] is node:
                live.pop(name, None)
        yield from written.items()


def _run(
    graph: Graph,
    inputs: Sequence[Array],
    walk: Callable[[Graph, Sequence[Array]], Iterator[tuple[str, Array | torch.Tensor]]],
) -> list[Array]:
    count = len(inputs[0])
    outputs = {
        port.tensor: np.empty((count, *tensor.shape), tensor.dtype)
        for port in graph.outputs
        for tensor in [graph.tensors[port.tensor]]
    }
    for port, batch in zip(graph.inputs, inputs, strict=True):
        if port.tensor in outputs:
            outputs[port.tensor][:] = batch
    largest = max(tensor.size for tensor in graph.tensors.values())
    for rows in _pieces(count, _RUN_ELEMENTS // largest):
        for name, value in walk(graph, [batch[rows] for batch in inputs]):
            if name in outputs:
                outputs[name][rows] = value if isinstance(value, np.ndarray) else value.numpy()
    return [outputs[port.tensor] for port in graph.outputs]
