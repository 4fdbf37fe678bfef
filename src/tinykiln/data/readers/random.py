"""Seeded random samples of any shape and type."""

import math
from collections.abc import Iterator

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.config.data import RandomDataSpec, RandomInputSpec
from tinykiln.data.blocks import Block, check_size, rows_per_block, spans
from tinykiln.ir.tensor import Array

MAX_RANDOM_BYTES = 64 << 30


def read_random(spec: RandomDataSpec, seed: int) -> Iterator[Block]:
    row_bytes = sum(
        check_size("data.random", (spec.samples, *each.shape), np.dtype(each.dtype).itemsize)
        for each in spec.inputs
    )
    if row_bytes * spec.samples > MAX_RANDOM_BYTES:
        raise InputError(
            f"{spec.samples:,} random samples would take {row_bytes * spec.samples:,} bytes, and "
            f"the limit is {MAX_RANDOM_BYTES:,}. Ask for fewer."
        )
    generators = np.random.default_rng(seed).spawn(len(spec.inputs))
    for span in spans("Drawing random samples", spec.samples, rows_per_block(row_bytes)):
        index = np.arange(span.start, span.stop)
        inputs = [
            draw(each, len(index), g) for each, g in zip(spec.inputs, generators, strict=True)
        ]
        yield Block(inputs, index, layout="channels_first")


def draw(spec: RandomInputSpec, count: int, rng: np.random.Generator) -> Array:
    """Floats in [low, high); integers and booleans with both ends included."""
    dtype, shape = np.dtype(spec.dtype), (count, *spec.shape)
    least: float
    most: float
    if dtype.kind == "f":
        most = float(np.finfo(dtype).max) / 2
        least, usual = -most, (0, 1)
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        usual = (0, 99) if dtype.itemsize > 2 else (int(least), int(most))
    low = usual[0] if spec.low is None else spec.low
    high = usual[1] if spec.high is None else spec.high
    if dtype.kind != "f":
        low, high = math.ceil(low), math.floor(high)
    if not least <= low <= high <= most:
        raise InputError(
            f"Cannot draw {dtype} values from {low:g} to {high:g}. Give a `low` and a `high` in "
            f"that order, between {least:g} and {most:g}."
        )
    if dtype.kind != "f":
        return rng.integers(int(low), int(high), shape, endpoint=True).astype(dtype)
    # Rounding to a narrower type can reach `high`.
    below_high = np.nextafter(dtype.type(high), dtype.type(low))
    values: Array = np.minimum(rng.uniform(low, high, shape).astype(dtype), below_high)
    return values
