"""Samples as dataset.h5 and samples.h5 hold them: x, x1..., y, index and extras, side by side."""

import math
import os
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count, takewhile

import h5py
import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.data.dataset.canonical import Batch, input_key, read_rows
from tinykiln.ir.tensor import Array


def write_batches(group: h5py.Group, rows: int, batches: Iterable[Batch]) -> None:
    """With no rows, the first batch still gives the arrays their shapes and types."""
    done = 0
    for batch in batches:
        for key, array in batch.arrays().items():
            if key not in group:
                group.create_dataset(key, (rows, *array.shape[1:]), array.dtype)
            if rows:
                group[key][done : done + len(array)] = array
        done += len(batch.index)


def input_keys(group: h5py.Group) -> list[str]:
    return list(takewhile(group.__contains__, map(input_key, count())))


def read_batch(group: h5py.Group, rows: slice) -> Batch:
    labels = group["y"][rows] if "y" in group else None
    return Batch([group[key][rows] for key in input_keys(group)], labels, group["index"][rows])


def scattered_reader(column: h5py.Dataset) -> Callable[[Array], Array]:
    """Reads rows in any order. Our arrays lie whole in the file, so that takes no HDF5 calls."""
    start, shape, dtype = column.id.get_offset(), column.shape[1:], column.dtype
    if start is None:  # someone has repacked it
        return partial(read_rows, column)
    row_bytes, descriptor = math.prod(shape) * dtype.itemsize, column.file.id.get_vfd_handle()

    def read(rows: Array) -> Array:
        found = np.empty((len(rows), row_bytes), np.uint8)
        for row, place in zip(rows.tolist(), found, strict=True):
            if os.preadv(descriptor, [place.data], start + row * row_bytes) < row_bytes:
                raise InputError(f"{column.file.filename} is cut short. Run `prepare` again.")
        return np.ndarray((len(rows), *shape), dtype, found.data)

    return read
