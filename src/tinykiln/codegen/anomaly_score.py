"""The C that scores one input for anomaly, as `AnomalyScore.on_device` does."""

from collections.abc import Sequence

from tinykiln.codegen import ports
from tinykiln.codegen.c_text import number
from tinykiln.evaluate import AnomalyScore
from tinykiln.ir import Graph


def score_statements(graph: Graph, score: AnomalyScore, preprocessing: Sequence[str] = ()) -> str:
    """They leave the result in `score`, given `tensor` and each `input_<n>`.

    `preprocessing` holds the address of each input's parameters, if the inputs are raw.
    """
    port = graph.outputs[score.output]
    tensor = graph.tensors[port.tensor]

    def given(index: int, place: str) -> str:
        return ports.read_value(
            f"input_{index}", place, preprocessing[index] if preprocessing else None
        )

    def output(element: str) -> str:
        return f"tk_rounded({ports.as_float(element, tensor)})"

    if score.kind == "reconstruction":
        loops, place = ports.walk(port)
        error = f"{given(score.input, place)} - {output('*tensor++')}"
        lines = [
            "float score = 0.0f;",
            ports.nest([*loops, f"score = tk_add_square(score, {error});"]),
            f"score = tk_rounded(score / {number(float(tensor.size))});",
        ]
    elif score.kind == "classes":
        normal = min(score.normal_class, 1)
        lines = [
            f"float score = {output(f'tensor[{1 - normal}]')} - {output(f'tensor[{normal}]')};"
        ]
    else:
        lines = [f"float score = {output('*tensor')};"]
    for index, (low, high, gain) in score.penalties(graph).items():
        size, excess = graph.tensors[graph.inputs[index].tensor].size, f"excess_{index}"
        widened = f"tk_excess({excess}, {given(index, 'i')}, {number(low)}, {number(high)})"
        lines += [
            f"float {excess} = 0.0f;",
            ports.nest([f"for (size_t i = 0; i < {size}; i++)", f"{excess} = {widened};"]),
            f"score = tk_add_square(score, {excess} * {number(gain)});",
        ]
    return "\n".join(lines)
