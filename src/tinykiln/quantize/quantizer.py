"""The steps of quantization, in order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tinykiln import ops
from tinykiln.config.quantization import QuantizationSpec
from tinykiln.ir import Graph, Grid, Node, Span, Tensor, verify
from tinykiln.quantize import equalization, fitting, grids, ranges, sharing, statistics, stream
from tinykiln.quantize.statistics import Distribution, Extremes
from tinykiln.quantize.stream import Batches
from tinykiln.quantize.weights import round_nearest, shares_scale


@dataclass(frozen=True, eq=False)
class Quantized:
    graph: Graph
    reference: Graph
    """The float graph that `graph` approximates layer by layer: the same nodes and tensors."""


def quantize(graph: Graph, batches: Batches, spec: QuantizationSpec) -> Quantized:
    """Make a float graph fully int8. `batches` is read several times and never held."""
    graph.require_stateless("Calibration on separate samples")
    samples = stream.count_samples(graph, batches)
    graph = sharing.separate_constants(graph)
    extremes = statistics.gather_extremes(graph, batches, samples)
    if spec.equalize:
        # Under one scale, a channel can be widened only at the cost of the others' weights.
        kept = [node.output for node in graph.nodes if shares_scale(node.op, spec)]
        factors = equalization.channel_factors(graph, extremes, kept)
        graph = equalization.rescale_channels(graph, factors)
        extremes = {name: seen.scaled(factors[name]) for name, seen in extremes.items()}
    spans = {
        name: ranges.within(seen.span, ranges.possible_span(graph, name))
        for name, seen in extremes.items()
    }
    reference = sharing.separate_grids(graph, spans)

    distributions = _empty_distributions(reference, extremes, spans)
    statistics.fill_distributions(reference, batches, samples, distributions)
    gridded = _on_grids(reference, grids.choose_grids(reference, distributions, spec))

    if spec.rounding == "compensated":
        nodes = fitting.fit_layers(reference, gridded, batches, samples, spec)
    else:
        nodes = [_rounded(gridded, node, spec) for node in gridded.nodes]
    quantized = replace(gridded, nodes=tuple(nodes))
    verify(quantized)
    return Quantized(quantized, reference)


def _empty_distributions(
    graph: Graph, extremes: Mapping[str, Extremes], spans: Mapping[str, Span]
) -> dict[str, Distribution]:
    """For the tensors that decide a grid, and for the inputs, which may lie on a lattice."""
    copies = {y: node.inputs[0] for node in graph.nodes for y in node.outputs if y not in extremes}
    distributions = {}
    for name in (*(port.tensor for port in graph.inputs), *sharing.deciding_tensors(graph)):
        source = copies.get(name, name)
        span = ranges.within(spans[source], ranges.usable_span(graph, name))
        distributions[name] = Distribution(extremes[source], *span)
    return distributions


def _on_grids(graph: Graph, chosen: Mapping[str, Grid]) -> Graph:
    """int8 tensors, with the weights still float."""
    tensors = {
        name: Tensor(
            tensor.shape,
            chosen[name],
            None if tensor.constant is None else chosen[name].quantize(tensor.constant),
        )
        for name, tensor in graph.tensors.items()
    }
    return replace(graph, tensors=tensors)


def _rounded(graph: Graph, node: Node, spec: QuantizationSpec) -> Node:
    if not isinstance(node.op, ops.Weighted):
        return node
    rounded = round_nearest(node.op.weights, graph.site(node), shares_scale(node.op, spec))
    return stream.with_weights(node, rounded)
