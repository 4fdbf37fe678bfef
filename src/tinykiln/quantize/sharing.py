"""Which tensors share a grid, and the copies that keep apart those that should not."""

from collections.abc import Mapping
from dataclasses import replace

from tinykiln import ops
from tinykiln.ir import Graph, Grid, Node, Span, Tensor
from tinykiln.quantize.ranges import hull

MAX_WIDENING = 2.0
"""A tensor with other readers joins a concatenation's grid only up to this many times its span."""


def separate_constants(graph: Graph) -> Graph:
    """Give each use of a constant its own tensor, which can be rescaled and gridded alone."""
    tensors = {name: each for name, each in graph.tensors.items() if each.constant is None}
    nodes = []
    for node in graph.nodes:
        inputs = list(node.inputs)
        for index, name in enumerate(node.inputs):
            if graph.tensors[name].constant is not None:
                inputs[index] = _unused(name, tensors)
                tensors[inputs[index]] = graph.tensors[name]
        nodes.append(replace(node, inputs=tuple(inputs)))
    return replace(graph, nodes=tuple(nodes), tensors=tensors)


def separate_grids(graph: Graph, spans: Mapping[str, Span]) -> Graph:
    """Put a `Requantize` before each operand that cannot, or should not, take its reader's grid."""
    tensors = dict(graph.tensors)
    fixed: dict[str, Grid] = {}
    nodes = []
    for node in graph.nodes:
        inputs = list(node.inputs)
        for index, name in enumerate(node.inputs):
            if name in spans and _needs_own_grid(graph, node, name, fixed.get(name), spans):
                inputs[index] = _unused(f"{name}/requantized", tensors)
                tensors[inputs[index]] = Tensor(tensors[name].shape)
                label = f"{node.name}/requantize_{index}"
                nodes.append(Node(label, ops.Requantize(), (name,), (inputs[index],)))
        nodes.append(replace(node, inputs=tuple(inputs)))
        if grid := fixed.get(inputs[0]) if node.op.shares_grid else node.op.fixed_grid("int8"):
            fixed |= dict.fromkeys(node.outputs, grid)
    return replace(graph, nodes=tuple(nodes), tensors=tensors)


def _needs_own_grid(
    graph: Graph, node: Node, name: str, fixed: Grid | None, spans: Mapping[str, Span]
) -> bool:
    if not node.op.shares_grid:
        return False
    low, high = hull(spans[output] for output in node.outputs)
    if fixed is not None:
        ends = fixed.span
        adds_values = low < min(ends[0], spans[name][0]) or high > max(ends[1], spans[name][1])
        return len(node.inputs) > 1 or adds_values
    is_shared = len(graph.readers(name)) > 1 or any(port.tensor == name for port in graph.outputs)
    width = max(spans[name][1], 0) - min(spans[name][0], 0)
    return is_shared and max(high, 0) - min(low, 0) > MAX_WIDENING * width


def _unused(name: str, taken: Mapping[str, Tensor]) -> str:
    while name in taken:
        name += "+"
    return name


def grid_groups(graph: Graph) -> dict[str, list[str]]:
    """For each tensor, the tensors that share its grid. Members of a group share one list."""
    groups = {name: [name] for name in graph.tensors}
    for node in graph.nodes:
        for name in node.inputs + node.outputs if node.op.shares_grid else ():
            if groups[name] is not groups[node.outputs[0]]:
                merged = groups[name] + groups[node.outputs[0]]
                groups.update(dict.fromkeys(merged, merged))
    return groups


def deciding_tensors(graph: Graph) -> list[str]:
    """The tensors whose values decide a grid.

    Clipping commutes with operators that only select values, such as a max pool, so what they
    discard does not count.
    """
    outputs = {port.tensor for port in graph.outputs}

    def only_selected(name: str) -> bool:
        readers = graph.readers(name)
        return bool(readers) and all(
            node.op.shares_grid and node.op.commutes_with_clipping for node in readers
        )

    return [
        name
        for name, tensor in graph.tensors.items()
        if tensor.constant is None and (name in outputs or not only_selected(name))
    ]
