"""MATLAB's 7.3 files, and other HDF5 from column-major programs, whose axes are stored reversed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from tinykiln.base.errors import InputError, listing
from tinykiln.base.hdf5 import as_text
from tinykiln.base.notices import warn
from tinykiln.config.data import ReaderSpec
from tinykiln.data.notes import note
from tinykiln.data.readers.arrays import Stored
from tinykiln.ir.tensor import Array, Shape

Opener = Callable[[str, int], Callable[[slice], Array]]
"""Takes an array's key and the stored axis that counts samples, which its rows then have first."""


def as_in_matlab(
    arrays: Mapping[str, Stored], file: h5py.File, path: Path, spec: ReaderSpec, opener: Opener
) -> Mapping[str, Stored]:
    """The arrays with samples first, and each sample as MATLAB shows it, if it wrote them."""
    kinds = {key: as_text(file[key].attrs.get("MATLAB_class", "")) for key in arrays}
    if spec.reversed_axes == "as_stored" or not (spec.reversed_axes or any(kinds.values())):
        return arrays
    arrays = {key: each for key, each in arrays.items() if not key.startswith("#")}
    if others := [key for key in arrays if not _holds_numbers(kinds[key])]:
        note("Ignored", f"MATLAB text, cells and objects: {listing(others)}")
        warn(f"These MATLAB variables are not numbers, and are left out: {listing(others)}.")
    shown = {key: each.shape[::-1] for key, each in arrays.items() if key not in others}
    shown = {key: shape for key, shape in shown.items() if math.prod(shape) > 1}
    found = {}
    for key, shape in shown.items():
        is_first = _samples_come_first(key, shown, spec, path)
        axis, sample = shape.index(max(shape)), shape[:0]
        if math.prod(shape) > max(shape):
            axis, sample = (0, shape[1:]) if is_first else (len(shape) - 1, shape[:-1])
            end = "first" if is_first else "last"
            note(
                "Read",
                f'"{key}" with MATLAB\'s axes, as {list(shape)} with the samples {end}',
            )
        found[key] = replace(
            arrays[key],
            shape=(shape[axis], *sample),
            open=_turned(opener, key, len(shape) - 1 - axis, sample),
        )
    return found


def _holds_numbers(kind: str) -> bool:
    return kind in ("", "double", "single", "logical") or kind.lstrip("u").startswith("int")


def _samples_come_first(
    key: str, shapes: Mapping[str, Shape], spec: ReaderSpec, path: Path
) -> bool:
    """The end that is as long as another array, such as the labels; else a tall matrix's rows."""
    shape = shapes[key]
    if spec.reversed_axes or math.prod(shape) == max(shape):
        return spec.reversed_axes != "samples_last"
    others = [each for name, each in shapes.items() if name != key]
    lengths = {max(each) for each in others if math.prod(each) == max(each)}
    lengths = lengths or {end for each in others for end in (each[0], each[-1])}
    if (shape[0] in lengths) != (shape[-1] in lengths) and (
        max(shape[0], shape[-1]) in lengths or len(shape) > 2 or len(others) == 1
    ):
        return shape[0] in lengths
    if (len(shape) == 2 and shape[0] > shape[1]) or (
        spec.inputs and key not in (*spec.inputs, spec.label)
    ):
        return True
    raise InputError(
        f'MATLAB stores its axes reversed, and "{key}" in {path}, which is {list(shape)} there, '
        "does not tell which of them counts the samples. Set data.reversed_axes to samples_first "
        "or samples_last."
    )


def _turned(
    opener: Opener, key: str, axis: int, sample: Shape
) -> Callable[[], Callable[[slice], Array]]:
    def open_rows() -> Callable[[slice], Array]:
        read = opener(key, axis)
        return lambda span: np.moveaxis(read(span).T, -1, 0).reshape(-1, *sample)

    return open_rows
