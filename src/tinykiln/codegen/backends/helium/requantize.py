"""From vectors of int32 accumulators to one vector of int8 outputs, rounded exactly as TFLM does.

`vqrdmulh` is the first rounding. The second sends ties away from zero, but `vrshl` sends them up,
so negative values first lose one, unless a ReLU is about to discard them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tinykiln.codegen.backends.helium.vector import VectorAssembly
from tinykiln.codegen.backends.integer_layer import Requantization
from tinykiln.codegen.kernel import round_up
from tinykiln.ir import INT8_MAX, INT8_MIN, Array

LANES = 4
LANE_CHANNELS = {
    8: (0, 2, 4, 6, 1, 3, 5, 7),
    16: (0, 4, 8, 12, 2, 6, 10, 14, 1, 5, 9, 13, 3, 7, 11, 15),
}
"""The channel in each lane of two accumulators, or four, such that narrowing puts them in order."""

Fetch = Callable[[str, int], str]
"""Gives a register with a table's entries for one accumulator: (table, accumulator's index)."""


def in_blocks(values: Array, block: int) -> Array:
    """[channels, ...] as [blocks, block, ...], filled up with zeros."""
    blocks = np.zeros((round_up(len(values), block), *values.shape[1:]), values.dtype)
    blocks[: len(values)] = values
    return blocks.reshape(-1, block, *values.shape[1:])


def in_lanes(values: Array, block: int) -> Array:
    """As `in_blocks`, with each block in the order of the accumulators' lanes."""
    return in_blocks(values, block)[:, LANE_CHANNELS[block], ...]


def interleave(*parts: Array) -> Array:
    """Words in reading order: each part's first block, then each part's second, and so on."""
    rows = [np.ascontiguousarray(part).reshape(len(part), -1).view(np.uint8) for part in parts]
    return np.concatenate(rows, axis=1).ravel().view(np.uint32)


class ChannelScales:
    """Each channel's bias, multiplier and shift, as tables that vectors are loaded from."""

    def __init__(self, layer: Requantization, block: int) -> None:
        self._layer = layer
        self.bias = in_lanes(layer.bias.astype(np.int32), block)
        # A multiplier of zero comes with a shift of zero, but any shift gives the same.
        shifts = np.where(layer.multipliers == 0, -1, layer.shifts).astype(np.int8)
        tables = {"left": shifts.clip(min=0)} if (shifts > 0).any() else {}
        tables["multiplier"] = layer.multipliers.astype(np.int32)
        if (shifts >= 0).any() and not layer.clamps_negatives:
            tables["rounds"] = shifts.clip(max=0)
        tables["right"] = shifts.clip(max=0)
        shared = np.ptp(layer.multipliers) == np.ptp(layer.shifts) == 0
        self.tables = {} if shared else {name: in_lanes(x, block) for name, x in tables.items()}
        """All but the bias, in the order that `finish` fetches them. None if channels are alike."""

    def lanes(self, table: str) -> int:
        """What `Pointer.load` needs: a table of bytes is widened, and one of words is not."""
        return LANES if table in ("left", "rounds", "right") else 4 * LANES

    def finish(self, asm: VectorAssembly, accumulators: Sequence[str], fetch: Fetch) -> None:
        """The accumulators include the bias. The outputs end up as `narrow` leaves them."""
        layer = self._layer
        if not self.tables:
            factor = int(layer.multipliers[0]), int(layer.shifts[0])
            rescale(asm, accumulators, factor, negatives=not layer.clamps_negatives)
        for table in self.tables:
            for index, x in enumerate(accumulators):
                entries = fetch(table, index)
                if table == "left":
                    asm("vshl.s32", x, x, entries)
                elif table == "multiplier":
                    asm("vqrdmulh.s32", x, x, entries)
                elif table == "rounds":
                    asm("vand", entries, entries, x)
                    _decrement_negatives(asm, x, signs=entries)
                else:
                    if not layer.clamps_negatives and "rounds" not in self.tables:
                        _decrement_negatives(asm, x, signs=x)
                    asm("vrshl.s32", x, x, entries)
        narrow(asm, accumulators, layer.zero_point, layer.low, layer.high)


def rescale(
    asm: VectorAssembly, vectors: Sequence[str], factor: tuple[int, int], *, negatives: bool
) -> None:
    """Scale every lane by one (multiplier, shift). `negatives`: whether their ties matter."""
    multiplier, shift = factor
    for x in vectors:
        if shift > 0:
            asm("vshl.i32", x, x, shift)
        asm("vqrdmulh.s32", x, x, asm.scalar(multiplier))
        if shift < 0:
            if negatives:
                _decrement_negatives(asm, x, signs=x)
            asm("vrshr.s32", x, x, -shift)


def narrow(
    asm: VectorAssembly, vectors: Sequence[str], zero_point: int, low: int, high: int
) -> None:
    """Add the zero point and clamp, leaving int8 in the first vector.

    Four vectors fill its 16 bytes. Two fill the low bytes of its eight halfwords.
    """
    result, spare = vectors[:2]
    for even, odd in zip(vectors[::2], vectors[1::2], strict=True):
        asm("vqmovnb.s32", even, even)
        asm("vqmovnt.s32", even, odd)
    for half, x in zip("bt", vectors[::2], strict=False):
        if zero_point:
            asm("vqadd.s16", x, x, asm.scalar(zero_point))
        asm(f"vqmovn{half}.s16", result, x)
    clamp(asm, result, spare, low, high)


def clamp(asm: VectorAssembly, x: str, spare: str, low: int, high: int) -> None:
    """Clamp a vector of int8."""
    for mnemonic, bound, limit in ("vmax.s8", low, INT8_MIN), ("vmin.s8", high, INT8_MAX):
        if bound != limit:
            asm("vmov.i8", spare, bound & 0xFF)
            asm(mnemonic, x, x, spare)


def _decrement_negatives(asm: VectorAssembly, x: str, signs: str) -> None:
    # The top word of signs × 2 is −1 or 0.
    asm("vqdmlah.s32", x, signs, asm.scalar(1))
