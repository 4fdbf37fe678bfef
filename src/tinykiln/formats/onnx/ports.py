"""The model's inputs: their static shapes, and which of their axes is the batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from tinykiln.base.errors import InputError
from tinykiln.formats.limits import check_elements
from tinykiln.formats.onnx.loading import malformed
from tinykiln.ir import Shape

_DYNAMIC_BATCH = "batch"


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape
    """Of one sample, without the batch axis."""
    batch: int | str | None
    dtype: np.dtype[np.generic]


def read_inputs(graph: onnx.GraphProto, given: Mapping[str, Sequence[int]]) -> list[Input]:
    """The first axis is taken for the batch if it is dynamic, or the same in all inputs."""
    constants = {tensor.name for tensor in graph.initializer}
    declared = [entry for entry in graph.input if entry.name not in constants]
    names = [entry.name for entry in declared]
    if not names or len(set(names)) < len(names):
        raise malformed(f"its inputs are {names}")
    if unknown := sorted(set(given) - set(names)):
        raise InputError(f"input_shapes names {unknown}, but the model's inputs are {names}.")
    shapes = [_static_dims(entry, given.get(entry.name)) for entry in declared]
    fixed = {dims[0] if len(dims) > 1 else None for dims in shapes if dims and dims[0] != 1}
    inputs = []
    for entry, dims in zip(declared, shapes, strict=True):
        first = dims[0] if dims else None
        shared = len(fixed) == 1 and all(len(other) > 1 and other[0] == first for other in shapes)
        batched = isinstance(first, str) or (len(dims) > 1 and (first == 1 or shared))
        shape = tuple(int(size) for size in dims[batched:])
        check_elements(f'Input "{entry.name}"', shape)
        inputs.append(Input(entry.name, shape, first if batched else None, _dtype(entry)))
    return inputs


def _dtype(entry: onnx.ValueInfoProto) -> np.dtype[np.generic]:
    element = entry.type.tensor_type.elem_type
    if element not in onnx.helper.get_all_tensor_dtypes():
        raise InputError(f'Input "{entry.name}" is not a tensor. Export it as a float tensor.')
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))
    return np.dtype(np.float32) if dtype.kind == "f" and dtype.itemsize > 1 else dtype


def _static_dims(entry: onnx.ValueInfoProto, given: Sequence[int] | None) -> list[int | str]:
    """Every size a positive number, but for a dynamic first axis, which keeps its name."""
    declared: list[int | str] = [
        dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?"
        for dim in entry.type.tensor_type.shape.dim
    ]
    ranked = entry.type.tensor_type.HasField("shape") or not entry.type.HasField("tensor_type")
    if given is None:
        if not ranked or any(isinstance(size, str) for size in declared[1:]):
            example = ["SIZE" if isinstance(size, str) else str(size) for size in declared[1:]]
            raise InputError(
                f'Input "{entry.name}" has shape {declared if ranked else "unknown"}, and C code '
                f"needs every size but the batch. Give them in the config, as in input_shapes: "
                f'{{"{entry.name}": [1, {", ".join(example or ["..."])}]}}.'
            )
        dims = declared
    elif not ranked:
        dims = list(given)
    else:
        dims = [*declared[:1], *given] if len(given) == len(declared) - 1 else list(given)
        if (
            len(dims) != len(declared)
            or min(given, default=1) < 1
            or any(isinstance(old, int) and old != new for old, new in zip(declared, dims))  # noqa: B905
        ):
            raise InputError(
                f'input_shapes gives "{entry.name}" the shape {list(given)}, which does not fit '
                f"the model's {declared}. Only dynamic axes can be chosen."
            )
    return [_DYNAMIC_BATCH if size == "?" else size for size in dims]
