"""Functions of one element. In int8 each is a table of its 256 results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tinykiln.ir import (
    INT8_MAX,
    INT8_MIN,
    Array,
    Example,
    Grid,
    KernelCall,
    OnnxWriter,
    Op,
    Shape,
    Site,
    TfliteCode,
    TfliteNode,
    TfliteWriter,
    fixed_point,
)
from tinykiln.ops.common import ANY_PRECISION, centred, factor_fields, random_shape, to_output
from tinykiln.ops.reshaping import Reshape, copy_call

if TYPE_CHECKING:
    import torch


EVERY_INT8 = np.arange(INT8_MIN, INT8_MAX + 1)


class Lookup(Op):
    """An operator whose int8 form is a table."""

    is_elementwise = is_pointwise = keeps_size = True
    _onnx: ClassVar[str]
    _float_kernel: ClassVar[str]

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def table(self, site: Site) -> Array:
        """The int8 result for each input, from −128 up."""
        steps = EVERY_INT8 - site.input.int8_grid.zero_point
        return to_output(self._output_steps(site, steps), site.output)

    def _output_steps(self, site: Site, steps: Array) -> Array:
        """Both count from their zero points. The result need not be clamped."""
        raise NotImplementedError

    def reference(self, site: Site, *inputs: Array) -> Array:
        # Rolled, the table is indexed by the inputs' bytes.
        return np.asarray(np.roll(self.table(site), 128).take(inputs[0].view(np.uint8)))

    def lower(self, site: Site) -> KernelCall:
        if site.output.grid is None:
            settings = {name: float(value) for name, value in vars(self).items()}
            return KernelCall(self._float_kernel, {"count": site.output.size, **settings})
        return KernelCall("lookup", {"count": site.output.size, "table": self.table(site)})

    @classmethod
    def from_tflite(cls, node: TfliteNode) -> None:
        node.emit(cls(), node.operand(0))

    def to_tflite(self, out: TfliteWriter, site: Site, *inputs: int) -> int:
        return out.operator(self.tflite[0].name, inputs, site.output)

    def to_onnx(self, out: OnnxWriter, site: Site, *inputs: str) -> str:
        return out.node(self._onnx, *inputs, **{k: float(v) for k, v in vars(self).items()})

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[Example]:
        for rank in (2, 3):
            yield Example(cls(), (random_shape(rng, rank, least=6),))


@dataclass(frozen=True)
class Requantize(Lookup):
    """The same values, with another scale and zero point, or another width."""

    precisions = ANY_PRECISION
    is_pointwise = False  # Passes leave a change of grid where it is.
    tflite = (TfliteCode("QUANTIZE", versions=(1, 1, 2)),)
    _onnx = "Identity"

    def check_types(self, site: Site) -> None:
        if site.input.grid is None or site.output.grid is None:
            super().check_types(site)

    def scaled_inputs(self, site: Site) -> Sequence[int]:
        return (0,)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return inputs[0]

    def least_output_scale(self, *inputs: Grid) -> float:
        # The input is shifted left within int32.
        return inputs[0].scale / 2 ** (20 if inputs[0].type == "int8" else 12)

    def _factor(self, site: Site) -> tuple[int, int]:
        ratio = site.input.integer_grid.scale / site.output.integer_grid.scale
        return fixed_point.quantize_multiplier(ratio)

    def _output_steps(self, site: Site, steps: Array) -> Array:
        return fixed_point.rescale(steps, *self._factor(site))

    def reference(self, site: Site, *inputs: Array) -> Array:
        return to_output(self._output_steps(site, centred(inputs[0], site.input)), site.output)

    def lower(self, site: Site) -> KernelCall:
        if site.output.grid is None:
            return copy_call(site)
        if site.precision == site.output.precision == "int8":
            return super().lower(site)
        fields = {
            "count": site.output.size,
            "input_bytes": site.input.dtype.itemsize,
            "output_bytes": site.output.dtype.itemsize,
            "input_zero_point": site.input.integer_grid.zero_point,
            "output_zero_point": site.output.grid.zero_point,
            "factor": factor_fields(self._factor(site)),
        }
        return KernelCall("requantize", fields)

    def to_tflite(self, out: TfliteWriter, site: Site, *inputs: int) -> int:
        if site.output.grid is None:
            return out.apply(Reshape(site.output.shape), *inputs)
        return super().to_tflite(out, site, *inputs)
