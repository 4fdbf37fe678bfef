"""The C that moves values between the caller's float arrays and the arena."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.codegen.c_text import Definitions, number
from tinykiln.ir import Array, Graph, Port, Tensor


@dataclass(frozen=True, eq=False)
class RawInput:
    """One input's preprocessing: `matrix @ (x * gain + offset) + bias`, in the source's axis order.

    `gain` and `offset` hold one value for each channel. `matrix` and `bias` come together or not
    at all, and cover the flattened input.
    """

    gain: Array
    offset: Array
    matrix: Array | None = None
    bias: Array | None = None
    channels_last: bool = False


def define_preprocessing(
    graph: Graph, raw_input: Sequence[RawInput], definitions: Definitions
) -> list[str]:
    """The address of each input's parameters."""
    return [
        definitions.struct(
            "tk_preprocess_params",
            f"tk_raw_{index}",
            _preprocessing_fields(raw, graph.tensors[port.tensor].size),
        )
        for index, (port, raw) in enumerate(zip(graph.inputs, raw_input, strict=True))
    ]


def _preprocessing_fields(raw: RawInput, size: int) -> dict[str, object]:
    channels = raw.gain.size
    if size % channels or (raw.matrix is not None and raw.matrix.shape != (size, size)):
        raise ValueError(f"The preprocessing does not fit an input of {size} values.")
    arrays = {"gain": raw.gain, "offset": raw.offset, "matrix": raw.matrix, "bias": raw.bias}
    return {
        "size": size,
        "channels": channels,
        "channel_step": 1 if raw.channels_last else size // channels,
        **{key: value.astype(np.float32) for key, value in arrays.items() if value is not None},
    }


def macro_names(ports: Sequence[Port]) -> list[str]:
    """The ports' names as parts of C names, all different."""
    names = [re.sub(r"[^A-Z0-9]+", "_", port.name[:80].upper()).strip("_") for port in ports]
    names = [name or str(index) for index, name in enumerate(names)]
    while len(set(names)) < len(names):
        names = [f"{n}_{index}" if names.count(n) > 1 else n for index, n in enumerate(names)]
    return names


def input_loops(port: Port, tensor: Tensor, preprocessing: str | None = None) -> str:
    loops, index = walk(port)
    value = read_value("values", index, preprocessing)
    if tensor.grid is not None:
        value = f"tk_quantize({value}, {number(tensor.grid.scale)}, {tensor.grid.zero_point})"
    return nest([*loops, f"*tensor++ = {value};"])


def output_loops(port: Port, tensor: Tensor) -> str:
    loops, index = walk(port)
    return nest([*loops, f"values[{index}] = {as_float('*tensor++', tensor)};"])


def read_value(array: str, index: str, preprocessing: str | None) -> str:
    if preprocessing:
        return f"tk_preprocess({preprocessing}, {array}, {index})"
    return f"{array}[{index}]"


def as_float(element: str, tensor: Tensor) -> str:
    if tensor.grid is None:
        return element
    return f"tk_dequantize({element}, {number(tensor.grid.scale)}, {tensor.grid.zero_point})"


def walk(port: Port) -> tuple[list[str], str]:
    """Loops that visit the tensor's elements in order, and each one's index in the source."""
    axes: list[tuple[int, int]] = []
    for axis in port.order:
        size, step = port.shape[axis], math.prod(port.shape[axis + 1 :])
        if axes and axes[-1][1] == size * step:
            axes[-1] = (axes[-1][0] * size, step)
        elif size > 1:
            axes.append((size, step))
    loops = [f"for (size_t i{n} = 0; i{n} < {size}; i{n}++)" for n, (size, _) in enumerate(axes)]
    terms = [f"i{n}" if step == 1 else f"i{n} * {step}" for n, (_, step) in enumerate(axes)]
    return loops, " + ".join(terms) or "0"


def nest(lines: list[str]) -> str:
    return "\n".join("    " * depth + line for depth, line in enumerate(lines))
