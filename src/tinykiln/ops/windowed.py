"""How a window is read, written and handed to torch and to C."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tinykiln.ir import Array, Shape, Site, TfliteNode, TfliteWriter, Window
from tinykiln.ir.window import Pair
from tinykiln.ops.padding import Pad

if TYPE_CHECKING:
    import torch

SAME, VALID = 0, 1
"""TFLite's padding codes."""


def read_window(node: TfliteNode, size: Shape, x: Shape, dilated: bool = False) -> Window:
    """The window of `size` that the node's options describe, over an image of shape `x`."""
    window = Window((size[0], size[1]), (node.option("StrideH"), node.option("StrideW")))
    if dilated:
        dilation = node.option("DilationHFactor"), node.option("DilationWFactor")
        window = replace(window, dilation=dilation)
    padding = node.option("Padding")
    if padding not in (SAME, VALID):
        raise ValueError(f"the padding code {padding} is neither SAME nor VALID")
    return window.same(x) if padding == SAME else window


def image_shape(shape: Shape) -> Shape:
    """A TFLite image's shape without the batch."""
    if len(shape) != 4 or shape[0] != 1:
        raise ValueError(f"the shape {shape} is not (1, height, width, channels)")
    return shape[1:]


def padding_code(window: Window, x: Shape) -> int | None:
    """TFLite's name for the window's padding, if it has one."""
    return {window.same(x): SAME, window.valid(): VALID}.get(window.trimmed(x))


def write_window(
    out: TfliteWriter, window: Window, site: Site, x: int, fill: float = 0.0
) -> tuple[int, dict[str, Any]]:
    """The input, padded first if TFLite cannot name the padding, and the window's options."""
    padding = padding_code(window, site.input.shape)
    if padding is None:
        x, padding = out.apply(Pad((*window.pad_before, 0), (*window.pad_after, 0), fill), x), VALID
    return x, {"Padding": padding, "StrideH": window.stride[0], "StrideW": window.stride[1]}


def onnx_attributes(window: Window) -> dict[str, Any]:
    return {
        "kernel_shape": window.size,
        "strides": window.stride,
        "pads": window.pad_before + window.pad_after,
    }


def torch_image(x: torch.Tensor, window: Window, fill: float = 0.0) -> torch.Tensor:
    """Padded, in torch's axis order. The memory stays channels-last, which selects its kernels."""
    import torch

    (top, left), (bottom, right) = window.pad_before, window.pad_after
    if top or left or bottom or right:
        x = torch.nn.functional.pad(x, (0, 0, left, right, top, bottom), value=fill)
    return x.permute(0, 3, 1, 2)


def taps(
    window: Window, site: Site, samples: int, outputs: Array, transposed: bool = False
) -> Array:
    """`Weighted.taps` for a layer with this window."""
    sample, *position = np.unravel_index(outputs, (samples, *site.output.shape[:2]))

    def along(axis: int) -> tuple[Array, Array]:
        """The input that each weight meets, and whether there is one."""
        offsets = np.arange(window.size[axis]) * window.dilation[axis] - window.pad_before[axis]
        if transposed:
            met, between = np.divmod(position[axis][:, None] - offsets, window.stride[axis])
            met[between != 0] = -1
        else:
            met = position[axis][:, None] * window.stride[axis] + offsets
        return met, (met >= 0) & (met < site.input.shape[axis])

    (down, down_inside), (across, across_inside) = along(0), along(1)
    height, width = site.input.shape[:2]
    pixels = (sample[:, None, None] * height + down[:, :, None]) * width + across[:, None, :]
    inside = down_inside[:, :, None] & across_inside[:, None, :]
    return np.where(inside, pixels, -1).reshape(len(outputs), -1)


def window_fields(window: Window, site: Site) -> dict[str, object]:
    """A `tk_window`."""
    fields: dict[str, object] = {
        name: {
            "input": site.input.shape[axis],
            "output": site.output.shape[axis],
            "size": window.size[axis],
            "stride": window.stride[axis],
            "dilation": window.dilation[axis],
            "pad": window.pad_before[axis],
        }
        for axis, name in enumerate(("rows", "columns"))
    }
    return fields | {"input_channels": site.input.shape[2], "output_channels": site.output.shape[2]}


def random_windows(rng: np.random.Generator, dilated: bool) -> list[tuple[Window, Pair]]:
    """For examples: SAME, VALID, explicit and 1-D windows, each with an image size that fits."""

    def pair(low: int, high: int | Pair) -> Pair:
        rows, columns = rng.integers(low, high, size=2)
        return int(rows), int(columns)

    def draw() -> tuple[Window, Pair]:
        window = Window(pair(1, 5), pair(1, 4), pair(1, 3) if dilated else (1, 1))
        spare = pair(0, 7)
        return window, (window.span[0] + spare[0], window.span[1] + spare[1])

    (same, image), valid, (explicit, other) = draw(), draw(), draw()
    explicit = replace(
        explicit, pad_before=pair(0, explicit.size), pad_after=pair(0, explicit.size)
    )
    return [
        (same.same((*image, 1)), image),
        valid,
        (explicit, other),
        (Window.square(3, stride=2, pad=1), (6, 8)),
        (Window((1, 5), (1, pair(1, 3)[0]), pad_before=(0, 4)), (1, pair(5, 20)[0])),
    ]
