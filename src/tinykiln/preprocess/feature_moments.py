"""Means, variances and covariances of features, from one streaming pass."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tinykiln.ir.tensor import Array

BLOCK_BYTES = 16 << 20
MAX_BLOCK_ROWS = 8192
MANY_FEATURES = 1024
"""From here on, the faster methods repay what they cost to set up."""


@dataclass(eq=False)
class Moments:
    """Float64, with the divisor `count`. `covariance` is in Fortran order, upper triangle only."""

    count: int
    mean: Array
    variance: Array
    covariance: Array | None

    def map_affine(self, gain: Array, offset: Array) -> None:
        """Become the moments of x · gain + offset, given for each channel."""
        gain, offset = np.repeat([gain, offset], len(self.mean) // len(gain), axis=1)
        self.mean = self.mean * gain + offset
        self.variance = self.variance * gain**2
        if self.covariance is not None:
            self.covariance *= gain
            self.covariance *= gain[:, None]

    def by_channel(self, channels: int) -> tuple[Array, Array]:
        """Each channel's mean, and its standard deviation with the divisor n - 1."""
        means = self.mean.reshape(channels, -1)
        variance = self.variance.reshape(channels, -1).mean(axis=1) + means.var(axis=1)
        values = self.count * means.shape[1]
        return means.mean(axis=1), np.sqrt(variance * values / max(values - 1, 1))


def measure(batches: Iterable[Array], *, covariance: bool = False) -> Moments:
    """The moments of the flattened samples. Sums of 8-bit data are exact."""
    flat = (batch.reshape(len(batch), -1) for batch in batches)
    first = next(flat)
    features = first.shape[1]
    are_bytes = first.dtype.itemsize == 1
    sums, squares = np.zeros((2, features))
    products = np.zeros((features, features), order="F") if covariance else None
    if are_bytes and covariance and features >= MANY_FEATURES:
        from tinykiln.preprocess.gram import MAX_ROWS, ByteGram

        origin = np.array(-128 if first.dtype == np.int8 else 0, np.int16)
        dtype, most_rows, add_products = "uint8", MAX_ROWS, ByteGram().add
    else:
        # An origin among the data keeps the sums of squares from cancelling.
        origin = np.sort(first, axis=0)[len(first) // 2].astype(np.float64)
        dtype, most_rows, add_products = "float64", MAX_BLOCK_ROWS, _add_products
    count = 0
    for block in _blocks(chain([first], flat), origin, dtype, most_rows):
        count += len(block)
        sums += block.sum(axis=0, dtype=np.uint32 if dtype == "uint8" else None)
        if products is None:
            squares += np.einsum("ij,ij->j", block, block)
        else:
            add_products(block, products)
    mean = sums / count
    if products is None:
        variance = squares / count - mean**2
    else:
        products /= count
        add_outer(products, mean, -1)
        variance = products.diagonal()
    return Moments(count, mean + origin, np.maximum(variance, 0), products)


def add_outer(matrix: Array, vector: Array, factor: float = 1) -> None:
    """Add factor · vvᵀ to the upper triangle, in place."""
    from scipy.linalg import blas

    blas.dsyr(factor, vector, a=matrix, overwrite_a=True)


def _add_products(block: Array, products: Array) -> None:
    from scipy.linalg import blas

    blas.dsyrk(1.0, block.T, beta=1.0, c=products, overwrite_c=True)


def _blocks(batches: Iterable[Array], origin: Array, dtype: str, most_rows: int) -> Iterator[Array]:
    """The rows less `origin`, regrouped into blocks that share one buffer."""
    buffer, filled = None, 0
    for rows in batches:
        if buffer is None:
            fitting = BLOCK_BYTES // (rows.shape[1] * np.dtype(dtype).itemsize)
            buffer = np.empty((min(max(fitting, 1), most_rows), rows.shape[1]), dtype)
        while len(rows):
            taken, rows = np.split(rows, [len(buffer) - filled])
            np.subtract(taken, origin, out=buffer[filled : filled + len(taken)], casting="unsafe")
            filled = (filled + len(taken)) % len(buffer)
            if not filled:
                yield buffer
    if buffer is not None and filled:
        yield buffer[:filled]
