"""Which channels can be rescaled without changing the model, and which must move together."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tinykiln.ir import Activation, Array, Graph, Node
from tinykiln.ops import Weighted
from tinykiln.quantize.stream import channels_of

_SCALE_FREE = (Activation.NONE.value, Activation.RELU.value)


@dataclass(frozen=True, eq=False)
class Ties:
    """Sets of channels, across tensors, that must share one factor."""

    sets: dict[str, Array]
    """For each tensor that is not a constant, the set that each of its channels is in."""
    pinned: Array
    """For each set, whether its factor must be 1."""
    capped: Array
    """For each set, whether it passes a ReLU6."""


def find_ties(graph: Graph) -> Ties:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Number 0 stands for no channel.
    ids, count = {}, 1
    for name, tensor in graph.tensors.items():
        if tensor.constant is None:
            ids[name] = np.arange(count, count + channels_of(tensor))
            count += channels_of(tensor)
    pinned, capped = np.zeros(count, bool), np.zeros(count, bool)
    for port in (*graph.inputs, *graph.outputs):
        pinned[ids[port.tensor]] = True
    pairs = [np.zeros((2, 1), np.int64)]
    for node in graph.nodes:
        op, outputs = node.op, np.concatenate([ids[name] for name in node.outputs])
        capped[outputs] = op.limits == Activation.RELU6.value
        pinned[outputs] |= op.limits not in (*_SCALE_FREE, Activation.RELU6.value)
        if isinstance(op, Weighted):
            continue
        if op.moves_values and not op.fill and ids.keys() >= set(node.inputs):
            pairs += _moved_pairs(graph, node, ids)
            continue
        followed = [i for i in op.scaled_inputs(graph.site(node)) if node.inputs[i] in ids]
        pinned[outputs] |= not followed
        for index, name in enumerate(node.inputs):
            if index in followed:
                pairs += (np.stack(np.broadcast_arrays(ids[name], ids[y])) for y in node.outputs)
            elif name in ids:
                pinned[ids[name]] = True
    links = np.concatenate(pairs, axis=1)
    matrix = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(count, count))
    _, sets = connected_components(matrix, directed=False)
    return Ties(
        {name: sets[channels] for name, channels in ids.items()},
        np.bincount(sets, weights=pinned) > 0,
        np.bincount(sets, weights=capped) > 0,
    )


def _moved_pairs(graph: Graph, node: Node, ids: dict[str, Array]) -> Iterator[Array]:
    """Follow each channel through the operator by sending its number as its value."""
    import torch

    operands = (
        torch.tensor(ids[name], dtype=torch.float64).expand(1, *graph.tensors[name].shape)
        for name in node.inputs
    )
    for name, moved in zip(node.outputs, node.op.forward_all(*operands), strict=True):
        sources, width = moved.numpy().astype(np.int64), int(ids[name].max()) + 1
        links = np.unique((sources * width + ids[name])[sources > 0])
        yield np.stack(np.divmod(links, width))
