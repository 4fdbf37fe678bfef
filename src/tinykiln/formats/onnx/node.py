"""One ONNX node as a converter sees it, and the table of converters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from tinykiln.base.errors import InputError
from tinykiln.formats.onnx.builder import Builder, Value
from tinykiln.ir import Array, Grid


@dataclass(frozen=True, eq=False)
class Constant:
    values: Array
    steps: Array | None = None
    """For dequantized values, the scale of each one."""
    grid: Grid | None = None
    """For values dequantized from 8 bits with one scale, their grid."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


Operand = Value | Constant


class OnnxNode:
    """Raises ValueError, with the reason, for whatever cannot be compiled.

    Attributes that a converter never asks for are left in `unread`, and refused.
    """

    def __init__(
        self, proto: onnx.NodeProto, inputs: Sequence[Operand | None], opset: int, builder: Builder
    ) -> None:
        self.proto = proto
        self.inputs = inputs
        self.opset = opset
        self.builder = builder
        self.unread = {attribute.name: attribute for attribute in proto.attribute}

    def attribute(self, name: str, default: Any = None) -> Any:
        """Take an attribute, whose type the schema check has vouched for."""
        if name not in self.unread:
            return default
        value = onnx.helper.get_attribute_value(self.unread.pop(name))
        if np.asarray(value).dtype.kind == "f" and np.isnan(value).any():
            raise ValueError(f"{name} is NaN")
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def choice(self, name: str, *supported: Any) -> Any:
        """An attribute that must be one of `supported`, the first being its default."""
        value = self.attribute(name, supported[0])
        if value not in supported:
            raise ValueError(f"{name}={value} is not supported, only {_either(supported)}")
        return value

    def without_effect(self, *names: str) -> None:
        """Accept attributes that cannot change what this node computes here."""
        for name in names:
            self.unread.pop(name, None)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def operand(self, index: int) -> Operand:
        found = self.inputs[index] if index < len(self.inputs) else None
        if found is None:
            raise ValueError(f"input {index} is missing")
        return found

    def value(self, index: int = 0) -> Value:
        found = self.operand(index)
        if isinstance(found, Constant):
            raise ValueError(f'input "{self.proto.input[index]}" must not be a constant')
        return found

    def constant(self, index: int) -> Constant:
        found = self.operand(index)
        if isinstance(found, Value):
            raise ValueError(
                f'input "{self.proto.input[index]}" is computed at run time, and must be a constant'
            )
        return found

    def floats(self, index: int) -> Array:
        """A constant input, all finite."""
        values = self.constant(index).values.astype(np.float32, copy=False)
        if bad := int(values.size - np.isfinite(values).sum()):
            raise InputError(
                f'The weights "{self.proto.input[index]}" of node "{self.builder.label}" hold '
                f"{bad:,} NaN or infinite values among {values.size:,}. Training has probably "
                "diverged: export a checkpoint with finite weights."
            )
        return values

    def integers(self, name: str, index: int) -> list[int] | None:
        """A list that is the attribute `name` in old opsets and input `index` in new ones."""
        if self.has(index):
            return [int(item) for item in self.constant(index).values.ravel()]
        found = self.attribute(name)
        return None if found is None else list(found)

    def scalar(self, name: str, index: int, default: float) -> float:
        """A number, perhaps infinite, that is an attribute or an input as for `integers`."""
        if not self.has(index):
            return float(self.attribute(name, default))
        values = self.constant(index).values
        if values.size != 1 or np.isnan(float(values.item())):
            raise ValueError(f'input "{self.proto.input[index]}" must be a single number')
        return float(values.item())


def resolve_axes(axes: Sequence[int], rank: int) -> list[int]:
    """Non-negative axes, each in range and named once."""
    resolved = [axis % rank for axis in axes if -rank <= axis < rank]
    if len(set(resolved)) != len(axes):
        raise ValueError(f"axes {list(axes)} do not suit a tensor of rank {rank}")
    return resolved


def _either(items: Sequence[object]) -> str:
    return " or ".join(str(item) for item in items)


Converter = Callable[[OnnxNode], Operand | Sequence[Operand]]
CONVERTERS: dict[str, Converter] = {}
TAKES_INTEGERS: set[str] = set()


def converts(*op_types: str, integers: bool = False) -> Callable[[Converter], Converter]:
    """Register a converter. With `integers`, its activations need not be float."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        if integers:
            TAKES_INTEGERS.update(op_types)
        return converter

    return register
