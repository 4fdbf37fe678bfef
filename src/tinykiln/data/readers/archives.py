"""NXP's calibration archives: a pickled list of (data, label) or (data,), as .xz or .pt."""

import lzma
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import track
from tinykiln.config.data import ReaderSpec
from tinykiln.data.blocks import Block, check_size, check_unpacked_size
from tinykiln.data.readers.arrays import Stored, read_arrays
from tinykiln.data.readers.numpy_files import checked_members
from tinykiln.data.readers.pickles import LazyArray, Unpickler, open_unpickler
from tinykiln.data.readers.samples import Sample, stack_samples
from tinykiln.ir.tensor import Array

MAX_INPUTS = 64


def read_nxp(path: Path, spec: ReaderSpec) -> Iterator[Block]:
    """Also reads what torch users often save: a dict of stacked tensors, or the pair (x, y)."""
    with open_unpickler(str(path), path.stat().st_size) as unpickler:
        content = _load(path, unpickler)
        if isinstance(content, LazyArray):
            content = (content,)
        if isinstance(content, tuple) and len(content) <= 2 and _all_arrays(content):
            content = dict(zip("xy", content, strict=False))
        if isinstance(content, dict):
            arrays = {key: each for key, each in content.items() if isinstance(each, LazyArray)}
            _check_total(list(arrays.values()), unpickler)
            stored = {key: _stored(array, unpickler) for key, array in arrays.items()}
            yield from read_arrays(stored, path, spec)
        elif isinstance(content, list | tuple):
            samples = _samples(content, unpickler, labelled=spec.label is not False)
            yield from stack_samples(samples, layout=spec.layout or "channels_first")
        else:
            raise unpickler.refusal("it is not a list of samples")


def _load(path: Path, unpickler: Unpickler) -> Any:
    with path.open("rb") as file:
        signature = file.read(2)
        file.seek(0)
        if signature != b"PK":
            return unpickler.load(lzma.LZMAFile(file) if signature == b"\xfd7" else file)
    with zipfile.ZipFile(path) as archive:
        structure = None
        for info in checked_members(archive, path):
            *folders, name = info.filename.split("/")
            if folders[1:] == ["data"]:
                with archive.open(info) as member:
                    unpickler.storages[name] = unpickler.keep_from(member, info.file_size)
            elif name == "data.pkl":
                structure = info
        if structure is None:
            raise unpickler.refusal("torch.save did not write it")
        with archive.open(structure) as member:
            return unpickler.load(member)


def _all_arrays(values: Any) -> bool:
    return all(isinstance(value, LazyArray) for value in values)


def _check_total(arrays: list[LazyArray], unpickler: Unpickler) -> None:
    """Tensors can share or repeat their data, so they may add up to more than the archive holds."""
    check_unpacked_size(unpickler.what, unpickler.packed_bytes, sum(x.nbytes for x in arrays))


def _stored(array: LazyArray, unpickler: Unpickler) -> Stored:
    def read(span: slice) -> Array:
        shape = (span.stop - span.start, *array.shape[1:])
        offset = array.offset + span.start * array.strides[0]
        return unpickler.read(replace(array, shape=shape, offset=offset))

    return Stored(array.shape, np.dtype(array.dtype), lambda: read)


def _samples(items: Any, unpickler: Unpickler, *, labelled: bool) -> Iterator[Sample]:
    parts = [_parts(item, f"{unpickler.what}, sample {row}") for row, item in enumerate(items)]
    arrays = [x for inputs, label in parts for x in (*inputs, label) if isinstance(x, LazyArray)]
    _check_total(arrays, unpickler)
    check_size(unpickler.what, (len(parts), max((x.nbytes for x in arrays), default=0)), 1)
    for row, (inputs, label) in enumerate(track("Reading the samples", parts, len(parts))):
        label = unpickler.read(label) if isinstance(label, LazyArray) else label
        where = f"{unpickler.what}, sample {row}"
        yield Sample([unpickler.read(x) for x in inputs], label if labelled else None, where)


def _parts(item: Any, where: str) -> tuple[list[LazyArray], Any]:
    item = item if isinstance(item, tuple | list) else (item,)
    data, label = (*item[:2], None, None)[:2]
    inputs: Any = data if isinstance(data, tuple | list) else [data]
    if len(item) > 2 or not 0 < len(inputs) <= MAX_INPUTS or not _all_arrays(inputs):
        raise InputError(
            f"{where} is not (data, label) or (data,), where data is a tensor, an array or a "
            "list of them. Save the samples in that form."
        )
    if not isinstance(label, LazyArray | str | int | float | None):
        raise InputError(f"The label of {where} is not a number, a text or a tensor. Correct it.")
    return list(inputs), label
