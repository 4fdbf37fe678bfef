"""A graph with states, one call at a time. Each row of a batch is a stream of its own."""

from collections.abc import Sequence

import numpy as np

from tinykiln.execute.interpreters import run_float, run_int8
from tinykiln.ir import Array, Graph


def reset(graph: Graph, streams: int) -> list[Array]:
    """Each state as the first call finds it."""
    states = []
    for state in graph.states:
        tensor = graph.tensors[state.read]
        zero = tensor.grid.zero_point if tensor.grid else 0
        first = zero if state.initial is None else state.initial
        states.append(np.full((streams, *tensor.shape), first, tensor.dtype))
    return states


def step(
    graph: Graph, inputs: Sequence[Array], states: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    """The outputs of one call, and the states for the next."""
    run = run_int8 if graph.is_quantized else run_float
    results = run(graph.with_states_as_ports(), [*inputs, *states])
    return results[: len(graph.outputs)], results[len(graph.outputs) :]
