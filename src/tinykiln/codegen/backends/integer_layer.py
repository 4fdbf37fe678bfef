"""A weighted layer as plain integer arithmetic on raw int8 inputs."""

from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.ir import INT8_MAX, INT8_MIN, Array, Site, fixed_point


@dataclass(frozen=True, eq=False)
class Requantization:
    """output = clamp(rescale(bias + sum) + zero_point, low, high), channel by channel."""

    bias: Array
    """int64, as are the arrays below: one value for each channel."""
    multipliers: Array
    shifts: Array
    lowest: Array
    highest: Array
    """No input takes the accumulator, bias included, outside `lowest`..`highest`."""
    zero_point: int
    low: int
    high: int

    @property
    def channels(self) -> int:
        return len(self.bias)

    @property
    def clamps_negatives(self) -> bool:
        """Whether it makes no difference how negative accumulators round, as after a ReLU."""
        return self.low >= self.zero_point

    def outputs(self, accumulators: Array) -> Array:
        """What the layer gives for accumulators of shape [..., channels]."""
        scaled = fixed_point.rescale(accumulators, self.multipliers, self.shifts)
        return np.asarray(np.clip(scaled.astype(np.int64) + self.zero_point, self.low, self.high))

    def select(self, channels: Array | list[int]) -> "Requantization":
        arrays = self.bias, self.multipliers, self.shifts, self.lowest, self.highest
        bias, multipliers, shifts, lowest, highest = (array[channels] for array in arrays)
        return Requantization(
            bias, multipliers, shifts, lowest, highest, self.zero_point, self.low, self.high
        )


@dataclass(frozen=True, eq=False)
class FoldedLayer(Requantization):
    """sum = Σ weights × input.

    The input's zero point is folded into the bias, so padding must read as `pad_value`.
    """

    weights: Array
    """int8 [channels, taps], with taps in the order (row, column, input channel)."""
    pad_value: int


def fold(op: ops.Weighted, site: Site) -> FoldedLayer:
    weights = op.weights.values.reshape(op.weights.channels, -1)
    positive = np.maximum(weights, 0).sum(axis=1, dtype=np.int64)
    negative = np.minimum(weights, 0).sum(axis=1, dtype=np.int64)
    bias = op.weights.bias.astype(np.int64) - site.input.int8_grid.zero_point * (
        positive + negative
    )
    multipliers, shifts = op.rescale(site)
    low, high = op.activation.int8_range(site.output.int8_grid)
    return FoldedLayer(
        weights=weights,
        bias=bias,
        multipliers=multipliers.astype(np.int64),
        shifts=shifts.astype(np.int64),
        lowest=bias + positive * INT8_MIN + negative * INT8_MAX,
        highest=bias + positive * INT8_MAX + negative * INT8_MIN,
        pad_value=site.input.int8_grid.zero_point,
        zero_point=site.output.int8_grid.zero_point,
        low=low,
        high=high,
    )
