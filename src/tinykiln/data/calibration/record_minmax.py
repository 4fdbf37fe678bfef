"""Samsung ONE: the HDF5 file that record-minmax reads, with /value/<sample>/<input>."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.config.data import OneFormatSpec
from tinykiln.data.dataset.canonical import Batch

TYPED = {"float32", "int32", "int64", "bool"}
RAW_ONLY = {"int8", "uint8"}


def write_one(batches: Iterable[Batch], spec: OneFormatSpec, folder: Path) -> None:
    """Each typed array has a batch axis of 1, as the model's input has."""
    with h5py.File(folder / "calibration.h5", "w") as file:
        value = file.create_group("value")
        done = 0
        for batch in batches:
            dtypes = {x.dtype.name for x in batch.inputs}
            if not spec.raw and (refused := sorted(dtypes - TYPED - RAW_ONLY)):
                raise InputError(
                    f"ONE reads no typed {refused[0]} calibration data. Set calibration.dtype to "
                    "float32, int32, int64 or bool, or set calibration.one.raw: true."
                )
            raw = spec.raw or bool(dtypes & RAW_ONLY)
            if raw and not done:
                value.attrs["rawData"] = "1"
            for place in range(len(batch.index)):
                sample = value.create_group(str(done + place))
                for number, x in enumerate(batch.inputs):
                    one = x[place : place + 1]
                    sample[str(number)] = one.ravel().view(np.uint8) if raw else one
            done += len(batch.index)
