"""Rescales channels so that each fills its tensor's range.

A tensor has one grid, on which a narrow channel gets few steps. Weights have a scale for each
output channel, so the layer before can widen that channel for free, and the layers after undo it.
The factors come from the values alone, so rescaled copies of one model end up alike.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from tinykiln import ops
from tinykiln.ir import Activation, Array, Graph, Node, Tensor, Weights
from tinykiln.quantize import channels
from tinykiln.quantize.statistics import Extremes
from tinykiln.quantize.stream import with_weights

TARGET = Activation.RELU6.value[1]
"""Channels are scaled to reach 6. A ReLU6 then clips only what the grid would clip anyway."""
OVERSHOOT = 2.0
"""How far past its highest calibration value a channel may go, in units of its tail's decay."""
MIN_REACH = 0.1
"""A channel that a ReLU mostly silences keeps room for this share of its spread before it."""
MAX_GAIN = 8.0
"""A channel keeps room for 1/8 of what one input could add to it, even if that input was silent."""


def channel_factors(
    graph: Graph, extremes: Mapping[str, Extremes], kept: Iterable[str] = ()
) -> dict[str, Array]:
    """For each tensor that is not a constant, the factor for each of its channels: 1 if `kept`."""
    ties = channels.find_ties(graph)
    for name in kept:
        ties.pinned[ties.sets[name]] = True
    limits = {name: node.op.limits for node in graph.nodes for name in node.outputs}
    reach = np.zeros(len(ties.pinned))
    for name, sets in ties.sets.items():
        np.maximum.at(reach, sets, _reach(extremes[name], limits.get(name, Activation.NONE.value)))
    for node in graph.nodes:
        if isinstance(node.op, ops.Weighted):
            values = node.op.weights.values
            swings = np.abs(values) * _by_weight(reach[ties.sets[node.inputs[0]]], values)
            least = swings.reshape(len(values), -1).max(axis=1) / MAX_GAIN
            np.maximum.at(reach, ties.sets[node.output], least)
    reach[ties.capped] = np.minimum(reach[ties.capped], TARGET)
    pinned = ties.pinned.copy()
    targets = np.full(len(reach), TARGET)
    for sets in ties.sets.values():
        if ties.pinned[sets].any():
            # Channels that share a tensor with pinned ones match those, unless a ReLU6 forbids it.
            targets[sets] = reach[sets][ties.pinned[sets]].max() or TARGET
            pinned[sets] |= ties.capped[sets]
    usable = ~pinned & (reach > np.finfo(np.float32).tiny ** 0.5)
    factors = np.divide(targets, reach, out=np.ones(len(reach)), where=usable)
    return {name: factors[sets] for name, sets in ties.sets.items()}


def _reach(seen: Extremes, limits: tuple[float, float]) -> Array:
    high = seen.upper.highest + OVERSHOOT * seen.upper.decay
    low = -seen.lower.highest - OVERSHOOT * seen.lower.decay
    reach = np.maximum(np.abs(high.clip(*limits)), np.abs(low.clip(*limits)))
    return np.asarray(np.maximum(reach, MIN_REACH * (high - low)))


def rescale_channels(graph: Graph, factors: Mapping[str, Array]) -> Graph:
    """The same function, with each tensor's channels multiplied by its `factors`.

    No constant may have two readers.
    """
    tensors = dict(graph.tensors)
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, ops.Weighted):
            node = with_weights(node, _rescaled_weights(node, factors))
        else:
            gains = factors[node.outputs[0]]
            for name in (node.inputs[index] for index in node.op.scaled_inputs(graph.site(node))):
                if (constant := tensors[name].constant) is not None:
                    # A scalar stays one where it can.
                    values = np.asarray(constant * (gains if np.ptp(gains) else gains[0]))
                    tensors[name] = Tensor(values.shape, constant=values.astype(np.float32))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), tensors=tensors)


def _rescaled_weights(node: Node, factors: Mapping[str, Array]) -> Weights:
    assert isinstance(node.op, ops.Weighted)
    values, bias = node.op.weights.values, node.op.weights.bias
    before, after = factors[node.inputs[0]], factors[node.output]
    gains = after.reshape(-1, *[1] * (values.ndim - 1)) / _by_weight(before, values)
    return Weights((values * gains).astype(np.float32), (bias * after).astype(np.float32))


def _by_weight(per_input_channel: Array, values: Array) -> Array:
    """Shaped to broadcast over the weights `values` that read those channels."""
    by_group = per_input_channel.reshape(-1, values.shape[-1])
    by_output = np.repeat(by_group, len(values) // len(by_group), axis=0)
    return by_output.reshape(len(values), *[1] * (values.ndim - 2), -1)
