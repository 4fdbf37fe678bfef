"""The invariants that importers and passes must leave a graph with."""

import math

import numpy as np

from tinykiln.ir.graph import Graph, Node
from tinykiln.ir.operator import GridRule
from tinykiln.ir.tensor import INT8_MAX, INT8_MIN, MAX_RANK, Grid, Tensor, Weights


def verify(graph: Graph) -> None:
    """Raise `ValueError`, naming the layer or tensor, if the graph is malformed."""
    _require(bool(graph.inputs and graph.outputs), "the graph needs an input and an output")
    _require(0 <= graph.scored_output < len(graph.outputs), "the scored output does not exist")
    for port in graph.inputs + graph.outputs:
        _require(port.tensor in graph.tensors, f"the port {port.name!r} has no tensor")
        tensor = graph.tensors[port.tensor]
        _require(
            math.prod(port.shape) == tensor.size
            and sorted(port.order) == list(range(len(port.shape))),
            f"the port {port.name!r}, of shape {port.shape} and order {port.order}, "
            f"does not fit its tensor, of shape {tensor.shape}",
        )
        _require(tensor.constant is None, f"the port {port.name!r} is a constant")
    defined = {name for name, tensor in graph.tensors.items() if tensor.constant is not None}
    defined |= {port.tensor for port in graph.inputs}
    for name in sorted(defined):
        _verify_tensor(name, graph.tensors[name], graph.is_quantized)
    for node in graph.nodes:
        try:
            for name in node.inputs:
                _require(name in defined, f"{name!r} is read before it is written")
            _require(node.output not in defined, f"{node.output!r} is written twice")
            _require(node.output in graph.tensors, f"{node.output!r} is not among the tensors")
            _verify_tensor(node.output, graph.tensors[node.output], graph.is_quantized)
            _verify_node(graph, node)
        except ValueError as error:
            raise ValueError(f"{type(node.op).__name__} {node.name!r}: {error}") from error
        defined.add(node.output)
    for port in graph.outputs:
        _require(port.tensor in defined, f"nothing writes the output {port.name!r}")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _verify_tensor(name: str, tensor: Tensor, quantized: bool) -> None:
    _require(
        len(tensor.shape) <= MAX_RANK and all(size > 0 for size in tensor.shape),
        f"{name!r} has shape {tensor.shape}, which is empty or has over {MAX_RANK} axes",
    )
    _require((tensor.grid is not None) == quantized, f"{name!r} mixes float with int8")
    if tensor.grid is not None:
        _require(
            0 < tensor.grid.scale < math.inf and INT8_MIN <= tensor.grid.zero_point <= INT8_MAX,
            f"{name!r} has scale {tensor.grid.scale} and zero point {tensor.grid.zero_point}",
        )
    if tensor.constant is not None:
        _require(
            (tensor.constant.shape, tensor.constant.dtype) == (tensor.shape, tensor.dtype),
            f"the constant {name!r} is not {tensor.dtype} of shape {tensor.shape}",
        )
        _require(bool(np.isfinite(tensor.constant).all()), f"{name!r} holds NaN or infinity")


def _verify_node(graph: Graph, node: Node) -> None:
    site, op = graph.site(node), node.op
    _require(any(x.constant is None for x in site.inputs), "every input is a constant")
    shape = op.shape(*(x.shape for x in site.inputs))
    _require(shape == site.output.shape, f"the output has shape {shape}, not {site.output.shape}")
    for field in vars(op).values():
        if isinstance(field, Weights):
            _verify_weights(field, graph.is_quantized)
    if not graph.is_quantized:
        return
    grids, output = [x.int8_grid for x in site.inputs], site.output.int8_grid
    if op.output_grid is GridRule.SAME_AS_INPUT:
        _require(set(grids) == {output}, f"the inputs' {grids} must equal the output's {output}")
    elif isinstance(op.output_grid, Grid):
        _require(output == op.output_grid, f"the output needs {op.output_grid}, not {output}")
    least = op.least_output_scale(*grids)
    _require(output.scale >= least, f"the output scale {output.scale:g} is below {least:g}")


def _verify_weights(weights: Weights, quantized: bool) -> None:
    types = ("int8", "int32") if quantized else ("float32", "float32")
    _require(
        (weights.values.dtype.name, weights.bias.dtype.name) == types
        and (weights.scales is not None) == quantized,
        f"the weights are {weights.values.dtype} and the biases {weights.bias.dtype}",
    )
    _require(
        weights.bias.shape == (weights.channels,),
        f"{weights.channels} output channels have biases of shape {weights.bias.shape}",
    )
    if weights.scales is None:
        finite = np.isfinite(weights.values).all() and np.isfinite(weights.bias).all()
        _require(bool(finite), "the weights hold NaN or infinity")
    else:
        _require(
            weights.scales.shape in ((1,), (weights.channels,))
            and weights.scales.dtype == np.float32
            and bool((np.isfinite(weights.scales) & (weights.scales > 0)).all()),
            "the weights need one finite, positive float32 scale, or one for each channel",
        )
