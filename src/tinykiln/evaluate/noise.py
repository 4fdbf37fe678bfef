"""The signal-to-quantization-noise ratio and the variance of values, gathered batch by batch."""

import math
from dataclasses import dataclass

import numpy as np

from tinykiln.ir import Array

SQNR_LIMIT_DB = 200.0
"""Stands for infinity, of either sign, which JSON cannot hold."""
TRIMMED = 2
"""How many of a column's extremes are taken for accidents."""


@dataclass
class NoiseMeter:
    """Sums f² and (f − q)² over exact values f and their approximations q."""

    signal: float = 0.0
    noise: float = 0.0

    def add(self, exact: Array, approximate: Array) -> None:
        self.signal += float(np.square(exact, dtype=np.float64).sum())
        self.noise += float(np.square(exact - approximate, dtype=np.float64).sum())

    @property
    def sqnr_db(self) -> float:
        if self.noise == 0:
            return SQNR_LIMIT_DB
        if self.signal == 0:
            return -SQNR_LIMIT_DB
        return min(10 * math.log10(self.signal / self.noise), SQNR_LIMIT_DB)


def greatest(rows: Array) -> Array:
    """The `TRIMMED` greatest of each column."""
    return rows if len(rows) <= TRIMMED else np.partition(rows, -TRIMMED, axis=0)[-TRIMMED:]


class Spread:
    """The variance of each column, gathered batch by batch."""

    def __init__(self) -> None:
        self.count = 0
        # Values count from the first batch's median, so that a large mean costs no precision.
        self._origin = self._sums = self._squares = self._highest = self._lowest = np.zeros(1)

    def add(self, rows: Array) -> None:
        if not self.count:
            self._origin = np.median(rows, axis=0)
            self._highest = self._lowest = rows[:0]
        offsets = rows - self._origin
        self.count += len(rows)
        self._sums = self._sums + offsets.sum(axis=0)
        self._squares = self._squares + np.square(offsets).sum(axis=0)
        self._highest = greatest(np.concatenate([self._highest, offsets]))
        self._lowest = -greatest(-np.concatenate([self._lowest, offsets]))

    @property
    def is_constant(self) -> bool:
        return bool((self._highest.max(axis=0) == self._lowest.min(axis=0)).all())

    @property
    def means(self) -> Array:
        return np.asarray(self._origin + self._sums / self.count)

    @property
    def variances(self) -> Array:
        return _variances(self._sums, self._squares, self.count)

    @property
    def trimmed_variances(self) -> Array:
        """Without each column's highest and lowest. Needs more samples than those."""
        extremes = np.concatenate([self._highest, self._lowest])
        variances = _variances(
            self._sums - extremes.sum(axis=0),
            self._squares - np.square(extremes).sum(axis=0),
            self.count - len(extremes),
        )
        return np.where(self._highest.min(axis=0) == self._lowest.max(axis=0), 0.0, variances)

    @property
    def variance(self) -> float:
        """The mean. Constant columns give their mean square, or 1, so that errors have a scale."""
        return float(self.variances.mean() or np.square(self._origin).mean() or 1.0)


def _variances(sums: Array, squares: Array, count: int) -> Array:
    return np.asarray(np.maximum(squares / count - np.square(sums / count), 0))
