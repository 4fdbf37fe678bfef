"""Nearest-neighbour resizing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tinykiln.ir import (
    Array,
    Example,
    KernelCall,
    OnnxLayout,
    OnnxWriter,
    Op,
    Shape,
    Site,
    TfliteCode,
    TfliteNode,
    TfliteWriter,
)
from tinykiln.ir.tensor import round_half_away
from tinykiln.ops import windowed
from tinykiln.ops.common import ANY_PRECISION, random_shape

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class ResizeNearest(Op):
    """An image at another size, each pixel a copy of the nearest."""

    size: tuple[int, int]
    align_corners: bool = False
    half_pixel_centers: bool = False
    precisions = ANY_PRECISION
    shares_grid = moves_values = picks_values = commutes_with_clipping = True
    tflite = (
        TfliteCode("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions", versions=(1, 2, 4)),
    )

    @property
    def onnx_layout(self) -> OnnxLayout:
        return OnnxLayout.CHANNELS_FIRST

    def keeps_channel_affine(self, site: Site, gain: Array) -> bool:
        return True

    def shape(self, *inputs: Shape) -> Shape:
        x = inputs[0]
        if len(x) != 3 or min(self.size) < 1:
            raise ValueError(f"the shape {x} is no image that can be resized to {self.size}")
        if self.align_corners and self.half_pixel_centers:
            raise ValueError("aligned corners and half-pixel centres exclude each other")
        return (*self.size, x[2])

    def sources(self, x: Shape) -> list[Array]:
        """The input row of each output row, and likewise the columns, in TFLite's float32."""
        sources = []
        for old, new in zip(x[:2], self.size, strict=True):
            ends = int(self.align_corners and new > 1)
            centres = np.arange(new, dtype=np.float32) + np.float32(self.half_pixel_centers / 2)
            places = centres * (np.float32(old - ends) / np.float32(new - ends))
            nearest = round_half_away(places) if self.align_corners else np.floor(places)
            sources.append(np.minimum(nearest, old - 1).astype(np.int32))
        return sources

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        import torch

        rows, columns = map(torch.from_numpy, self.sources(tuple(inputs[0].shape[1:])))
        return inputs[0].index_select(2, columns).index_select(1, rows)

    def reference(self, site: Site, *inputs: Array) -> Array:
        rows, columns = self.sources(site.input.shape)
        return inputs[0].take(columns, axis=2).take(rows, axis=1)

    def lower(self, site: Site) -> KernelCall:
        rows, columns = self.sources(site.input.shape)
        pixel_bytes = site.input.shape[2] * site.input.dtype.itemsize
        fields = {
            "rows": len(rows),
            "columns": len(columns),
            "pixel_bytes": pixel_bytes,
            "row_offsets": rows * site.input.shape[1] * pixel_bytes,
            "column_offsets": columns * pixel_bytes,
        }
        return KernelCall("resize_nearest", fields)

    @classmethod
    def from_tflite(cls, node: TfliteNode) -> None:
        rows, columns, _ = windowed.image_shape(node.output.shape)
        flags = (bool(node.option(name)) for name in ("AlignCorners", "HalfPixelCenters"))
        node.emit(cls((rows, columns), *flags), node.operand(0))

    def to_tflite(self, out: TfliteWriter, site: Site, *inputs: int) -> int:
        # Scaled by a whole number, an image comes out the same without half-pixel centres.
        x, corners = site.input.shape, self.align_corners
        plain = ResizeNearest(self.size, corners).sources(x)
        half_pixel = not all(map(np.array_equal, self.sources(x), plain))
        if half_pixel:
            out.needs_tflm("2026-02-10", "a resize with half-pixel centres")
        return out.operator(
            "RESIZE_NEAREST_NEIGHBOR",
            [inputs[0], out.integers(self.size)],
            site.output,
            version=3 if corners or half_pixel else 1,
            AlignCorners=corners,
            HalfPixelCenters=half_pixel,
        )

    def to_onnx(self, out: OnnxWriter, site: Site, *inputs: str) -> str:
        coordinates, rounding = "asymmetric", "floor"
        if self.align_corners or self.half_pixel_centers:
            coordinates = "align_corners" if self.align_corners else "half_pixel"
            rounding = "round_prefer_ceil"
        batch = out.node("Shape", inputs[0], end=2)
        return out.node(
            "Resize",
            inputs[0],
            "",
            "",
            out.node("Concat", batch, out.constant(self.size), axis=0),
            mode="nearest",
            coordinate_transformation_mode=coordinates,
            nearest_mode=rounding,
        )

    @classmethod
    def examples(cls, rng: np.random.Generator) -> Iterator[Example]:
        for flags in ((False, False), (True, False), (False, True)):
            shape = random_shape(rng, 3)
            yield Example(cls((shape[0] * 2, shape[1] * 3), *flags), (shape,))
            rows, columns = rng.integers(1, 12, size=2).tolist()
            yield Example(cls((rows, columns), *flags), (shape,))
