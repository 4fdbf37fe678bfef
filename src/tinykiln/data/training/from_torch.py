"""Bring a torch Dataset: save it as a file, whose content can then be a cache key."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from tinykiln.base import hdf5
from tinykiln.base.errors import InputError
from tinykiln.data import naming
from tinykiln.data.dataset.canonical import input_key
from tinykiln.data.readers.samples import Sample, stack_samples
from tinykiln.ir.tensor import Array


def save_dataset(dataset: Any, path: str | os.PathLike[str]) -> Path:
    """Stream a torch Dataset, indexed or iterable, into an HDF5 file to use as `data.path`.

    An item is an input, a tuple of inputs that ends with the label, ((inputs...), label), or a
    dict with the label under a usual name. Inputs are tensors, arrays or Pillow images. A
    `classes` attribute names the labels. Returns the file's absolute path.
    """
    target = Path(path).absolute()
    if target.exists():
        try:
            hdf5.open_file(target, "saved").close()
        except InputError:
            raise InputError(
                f"{target} exists, and save_dataset will not replace what it did not write. "
                "Remove it, or choose another path."
            ) from None
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
        with hdf5.create_file(Path(folder, "draft"), "saved") as file:
            hdf5.write_texts(file, "class_names", map(str, getattr(dataset, "classes", ())))
            for block in stack_samples(_samples(_items(dataset), file)):
                for number, x in enumerate(block.inputs):
                    hdf5.append_rows(file, input_key(number), x)
                if (labels := block.labels) is not None:
                    is_text = labels.dtype.kind == "U"
                    hdf5.append_rows(
                        file, "y", labels.astype(h5py.string_dtype()) if is_text else labels
                    )
            if "x" not in file:
                raise InputError("The dataset has no items.")
        Path(folder, "draft").replace(target)
    return target


def _items(dataset: Any) -> Iterable[Any]:
    if hasattr(dataset, "__iter__") or not hasattr(dataset, "__len__"):
        yield from dataset
    else:
        yield from (dataset[row] for row in range(len(dataset)))


def _samples(items: Iterable[Any], file: h5py.File) -> Iterator[Sample]:
    keys: list[Any] = []
    for row, item in enumerate(items):
        where = f"Item {row} of the dataset"
        inputs, label = _inputs_and_label(item)
        # Channels come first in torch, and an array can have them anywhere.
        if not row and not any(isinstance(x, np.ndarray) for x in inputs):
            file.attrs["layout"] = "channels_first"
        if isinstance(item, Mapping):
            if not row:
                keys = [key for key in item if key != _label_key(item)]
                hdf5.write_texts(file, "input_names", map(str, keys))
            inputs = [item[key] for key in keys] if all(key in item for key in keys) else inputs
        label = label if isinstance(label, str | None) else _array(label, where)
        yield Sample([_array(x, where) for x in inputs], label, where)


def _label_key(item: Mapping[Any, Any]) -> str | None:
    return next(iter(naming.usual(naming.LABELS, [k for k in item if isinstance(k, str)])), None)


def _inputs_and_label(item: Any) -> tuple[Sequence[Any], Any]:
    if isinstance(item, Mapping):
        key = _label_key(item)
        return [value for name, value in item.items() if name != key], item.get(key)
    if not isinstance(item, tuple | list):
        return [item], None
    inputs, label = (item[:-1], item[-1]) if len(item) > 1 else (item, None)
    is_nested = len(inputs) == 1 and isinstance(inputs[0], tuple | list)
    return inputs[0] if is_nested and all(map(np.ndim, inputs[0])) else inputs, label


def _array(value: Any, where: str) -> Array:
    if isinstance(value, Image.Image):
        pixels = np.asarray(value if value.mode == "L" else value.convert("RGB"))
        return np.moveaxis(np.atleast_3d(pixels), 2, 0)
    if hasattr(value, "detach"):
        value = (value.float() if value.is_floating_point() else value).detach().cpu().numpy()
    array = np.array(value)  # a copy, since a dataset may reuse its buffer
    if array.dtype.kind not in "biuf" or not array.size:
        raise InputError(
            f"{where} holds {str(value)[:60]!r} where numbers are needed. An item should be "
            "(input, label), with tensors, arrays or Pillow images for inputs."
        )
    return array
