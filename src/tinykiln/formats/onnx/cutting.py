"""Cuts an ONNX graph off at the tensors that `outputs` names."""

from collections.abc import Sequence

import onnx

from tinykiln.base.errors import InputError
from tinykiln.formats.kept_outputs import find_outputs, note_dropped_inputs
from tinykiln.formats.onnx.importer import live_nodes


def keep_outputs(graph: onnx.GraphProto, names: Sequence[str]) -> set[str]:
    """Make those tensors the graph's outputs, in place. Returns the inputs that this drops."""
    own = [entry.name for entry in graph.output]
    known = {name: name for node in graph.node for name in node.output if name}
    known |= {name: name for name in own}
    for node in graph.node:
        if node.name in names and node.name not in known and node.output:
            raise InputError(
                f'`outputs` names "{node.name}", which is a node. '
                f'Name the tensor that it writes, "{node.output[0]}".'
            )
    kept = [_with_its_scale(graph, name) for name in find_outputs(names, known, own)]
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in kept)
    _, needed = live_nodes(graph)
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [entry.name for entry in graph.input if entry.name not in constants]
    note_dropped_inputs(inputs, needed)
    dropped = set(inputs) - needed
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in dropped:
            del graph.input[index]
    return dropped


def _with_its_scale(graph: onnx.GraphProto, name: str) -> str:
    """A QDQ file states a tensor's scale in the pair of nodes after it, which must stay."""
    if any(entry.name == name for entry in graph.output):
        return name
    rounded = name
    for op_type in ("QuantizeLinear", "DequantizeLinear"):
        readers = [node for node in graph.node if rounded in node.input[:1] and node.output]
        if not readers or any(node.op_type != op_type for node in readers):
            return name
        rounded = readers[0].output[0]
    return rounded
