"""Depthwise convolution and pooling: each of a vector's 16 lanes is a channel of its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinykiln.codegen.backends.helium.line_writer import LineWriter
from tinykiln.codegen.backends.helium.lines import Image
from tinykiln.codegen.backends.helium.requantize import (
    ChannelScales,
    clamp,
    in_blocks,
    interleave,
    narrow,
    rescale,
)
from tinykiln.codegen.backends.helium.vector import VECTOR_BYTES, VECTORS, Pointer, VectorAssembly
from tinykiln.codegen.backends.integer_layer import FoldedLayer
from tinykiln.codegen.kernel import Kernel, Optimize
from tinykiln.ir import INT8_MAX, INT8_MIN

TOTALS = VECTORS[:4]
"""Sixteen int32 accumulators. Whatever the operator, its outputs end up in the first vector."""
STRAIGHT_TAPS: dict[Optimize, int] = {"speed": 49, "size": 1}
STRAIGHT_POOL_TAPS: dict[Optimize, int] = {"speed": 9, "size": 1}
MAX_AVERAGED = 2047
"""While 256 × count² < 2^30, one rounded multiplication by a reciprocal divides exactly."""


def depthwise_kernel(layer: FoldedLayer, image: Image, budget: int, optimize: Optimize) -> Kernel:
    line = LineWriter(image, layer.pad_value, budget)
    asm, stream = line.asm, line.constants
    channels = np.tile(np.arange(layer.channels), line.pixels_per_vector)
    scales = ChannelScales(layer.select(channels), VECTOR_BYTES)
    weights = in_blocks(layer.weights[channels], VECTOR_BYTES).swapaxes(1, 2)
    constants = interleave(scales.bias, weights, *scales.tables.values())
    # Two products fit a halfword, unless both are (−128)².
    together = 1 if INT8_MIN in layer.weights else 2

    def multiply(offsets: Sequence[int]) -> None:
        for start in range(0, len(offsets), together):
            _add_products(asm, line.x, stream, offsets[start : start + together])
        stream.advance()

    with line.each_vector(block_bytes=constants.nbytes // len(weights)):
        for total in TOTALS:
            stream.load(total)
        stream.advance()
        line.each_tap(STRAIGHT_TAPS[optimize], multiply)
        scales.finish(asm, TOTALS, lambda table, _: stream.load("q4", lanes=scales.lanes(table)))
        stream.advance(-scales.bias[0].nbytes - weights[0].nbytes)
    # For 16 channels, a pair of taps takes 17 instructions.
    floor = image.pixels * layer.weights.size * 17 // (2 * VECTOR_BYTES)
    return replace(line.kernel("depthwise", constants), floor_instructions=floor)


def max_pool_kernel(image: Image, low: int, high: int, budget: int, optimize: Optimize) -> Kernel:
    line = LineWriter(image, INT8_MIN, budget)
    asm = line.asm

    def compare(offsets: Sequence[int]) -> None:
        for offset in offsets:
            asm("vmax.s8", "q0", "q0", line.x.load("q1", offset))

    with line.each_vector():
        asm("vmov.i8", "q0", low & 0xFF)
        line.each_tap(STRAIGHT_POOL_TAPS[optimize], compare)
        clamp(asm, "q0", "q1", INT8_MIN, high)
    return line.kernel("max_pool")


def average_pool_kernel(
    image: Image, low: int, high: int, budget: int, optimize: Optimize
) -> Kernel:
    """For windows of up to `MAX_AVERAGED` pixels. Padding reads as 0, and is not counted."""
    line = LineWriter(image, 0, budget, word_per_pixel=image.is_padded)
    asm = line.asm
    counts = image.window.patches(np.ones((1, *image.shape[:2], 1), np.int64), 0).sum(axis=(3, 4))
    # Slightly too large, so that ties go away from zero on both sides.
    reciprocals = (2**30 // counts.ravel() + 1).astype(np.uint32)
    with line.each_vector():
        _sum_window(line, 0, optimize)
        reciprocal = line.pixel_word() if image.is_padded else asm.scalar(int(reciprocals[0]))
        for total in TOTALS:
            asm("vshl.i32", total, total, 1)
            asm("vqrdmulh.s32", total, total, reciprocal)
        narrow(asm, TOTALS, 0, low, high)
    return line.kernel("average_pool", reciprocals if image.is_padded else None)


def mean_kernel(
    image: Image, bias: int, factor: tuple[int, int], zero_point: int, optimize: Optimize
) -> Kernel:
    """Rescales `bias` plus each window's sum. The image has no padding."""
    line = LineWriter(image, 0, 0)
    with line.each_vector():
        _sum_window(line, bias, optimize)
        rescale(line.asm, TOTALS, factor, negatives=True)
        narrow(line.asm, TOTALS, zero_point, INT8_MIN, INT8_MAX)
    return line.kernel("mean")


def _sum_window(line: LineWriter, start: int, optimize: Optimize) -> None:
    asm = line.asm

    def add(offsets: Sequence[int]) -> None:
        for offset in offsets:
            asm("vmovlb.s8", "q6", line.x.load("q7", offset))
            asm("vmovlt.s8", "q7", "q7")
            _add_halfwords(asm, "q6", *TOTALS[:2])
            _add_halfwords(asm, "q7", *TOTALS[2:])

    for total in TOTALS:
        asm("vdup.32", total, asm.scalar(start))
    line.each_tap(STRAIGHT_POOL_TAPS[optimize], add)


def _add_products(asm: VectorAssembly, x: Pointer, weights: Pointer, taps: Sequence[int]) -> None:
    """Multiply one tap or two into halfwords, even channels in q6 and odd in q7, and total them."""
    asm("vmullb.s8", "q6", x.load("q4", taps[0]), weights.load("q5"))
    asm("vmullt.s8", "q7", "q4", "q5")
    if len(taps) == 2:
        weights.advance()
        asm("vmullb.s8", "q5", x.load("q4", taps[1]), weights.load("q5"))
        asm("vadd.i16", "q6", "q6", "q5")
        # Loaded again, for want of a ninth register.
        asm("vmullt.s8", "q5", "q4", weights.load("q5", 0))
        asm("vadd.i16", "q7", "q7", "q5")
    _add_halfwords(asm, "q6", *TOTALS[:2])
    _add_halfwords(asm, "q7", *TOTALS[2:])


def _add_halfwords(asm: VectorAssembly, halfwords: str, even: str, odd: str) -> None:
    # The top word of x × 2^16 is x's top halfword, so one instruction both widens and adds.
    asm("vqdmlah.s32", odd, halfwords, asm.scalar(1 << 15))
    asm("vmovlb.s16", halfwords, halfwords)
    asm("vadd.i32", even, even, halfwords)
