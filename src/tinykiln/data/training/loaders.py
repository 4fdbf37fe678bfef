"""Prepared data in torch: a split as a Dataset, a reproducible loader, and the transform."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from tinykiln import preprocess
from tinykiln.base import hdf5
from tinykiln.base.errors import InputError, listing
from tinykiln.base.filenames import DATASET_FILE, TRANSFORM_FILE
from tinykiln.data.batches import PIXEL_MAPS
from tinykiln.data.sample_file import input_keys, scattered_reader
from tinykiln.data.training.augment import flip_and_shift
from tinykiln.ir.tensor import Array
from tinykiln.preprocess.module import TransformModule

Item = tuple[torch.Tensor, ...]


class PreparedSplit(Dataset[Item]):
    """One split of what `prepare` wrote, as a torch Dataset that reads from disk.

    `path` is the prepared folder, its dataset.h5 or a subset's file. An item is a tuple: the
    inputs, the label if there is one, then the arrays that `extras` names, such as "index".
    """

    def __init__(
        self, path: str | os.PathLike[str], split: str = "train", *, extras: Sequence[str] = ()
    ) -> None:
        self._path = _file_in(path, DATASET_FILE)
        self._split = split
        self._opened: tuple[int, list[Callable[[Array], Array]]] | None = None
        with hdf5.open_file(self._path, "dataset") as file:
            if split not in list(file):
                raise InputError(f'{self._path} has no split "{split}". It has {listing(file)}.')
            group = file[split]
            if missing := [name for name in extras if name not in list(group)]:
                raise InputError(f'{self._path} has no "{missing[0]}". It has {listing(group)}.')
            self._keys = [*input_keys(group), *["y"] * ("y" in group), *extras]
            self._length = len(group["index"])
            self._shape = group["x"].shape[1:]
            self.class_names = hdf5.read_texts(file, "class_names")
            """In the order of the class ids; empty unless the labels are classes."""

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        rows = np.array([range(self._length)[index] for index in indices], np.int64)
        return list(zip(*map(torch.from_numpy, self._read(rows)), strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def _read(self, rows: Array) -> list[Array]:
        # Each process opens the file for itself: a handle is not safe across a fork.
        if self._opened is None or self._opened[0] != os.getpid():
            group = hdf5.open_file(self._path, "dataset")[self._split]
            self._opened = os.getpid(), [scattered_reader(group[key]) for key in self._keys]
        return [read(rows) for read in self._opened[1]]


def make_loader(
    split: PreparedSplit,
    batch_size: int = 64,
    *,
    shuffle: bool | None = None,
    seed: int = 0,
    workers: int = 0,
    flip: bool = False,
    shift: int = 0,
) -> DataLoader[Item]:
    """A DataLoader whose batches depend on the seed and the epoch, not on the number of workers.

    It gives every sample, and by default shuffles only the train split. Each pass is a new
    epoch. `flip` mirrors half of the images left to right, and `shift` moves each image or
    sequence by up to that many steps along each axis, repeating its edge. Both act on the first
    input and its per-pixel extras.
    """
    if batch_size < 1 or shift < 0 or seed < 0:
        raise InputError("batch_size must be at least 1, and shift and seed at least 0.")
    if (flip and len(split._shape) < 3) or (shift and len(split._shape) < 2):
        raise InputError(
            f"Samples of shape {list(split._shape)} cannot be augmented so: flip takes images, "
            "and shift takes images or sequences."
        )
    shuffle = split._split == "train" if shuffle is None else shuffle
    return DataLoader(
        _Augmented(split, flip, shift),
        batch_sampler=_Epochs(len(split), batch_size, shuffle, seed),
        collate_fn=_as_tensors,
        num_workers=workers,
        generator=torch.Generator().manual_seed(seed),
    )


class _Epochs:
    """Deals out rows, each with the random bits for its augmentation, in the main process."""

    def __init__(self, length: int, batch_size: int, shuffle: bool, seed: int) -> None:
        self.length, self.batch_size, self.shuffle, self.seed = length, batch_size, shuffle, seed
        self.epoch = 0

    def __len__(self) -> int:
        return -(-self.length // self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        rng = np.random.default_rng([self.seed, self.epoch])
        self.epoch += 1
        rows = rng.permutation(self.length) if self.shuffle else np.arange(self.length)
        for start in range(0, self.length, self.batch_size):
            chosen = rows[start : start + self.batch_size]
            yield chosen, int(rng.integers(2**63))


class _Augmented(Dataset[Item]):
    def __init__(self, split: PreparedSplit, flip: bool, shift: int) -> None:
        self.split, self.flip, self.shift = split, flip, shift

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> Item:
        return self.split[index]

    def __getitems__(self, batch: tuple[Array, int]) -> list[Array]:
        rows, seed = batch
        arrays, space = self.split._read(rows), self.split._shape[1:]
        if self.flip or self.shift:
            for place, key in enumerate(self.split._keys):
                if key == "x" or (key in PIXEL_MAPS and arrays[place].shape[-2:] == space):
                    arrays[place] = flip_and_shift(
                        arrays[place], len(space), self.flip, self.shift, seed
                    )
        return arrays


def _as_tensors(arrays: list[Any]) -> Item:
    return tuple(map(torch.from_numpy, arrays))


def load_transform(path: str | os.PathLike[str]) -> torch.nn.Module:
    """A transform.h5, or the one in a prepared folder, as a torch module.

    It maps raw channels-first samples, one or a batch, to what dataset.h5 holds. It takes and
    gives a tensor for each input. After a window step, a sample is one window.
    """
    return TransformModule(preprocess.load_transform(_file_in(path, TRANSFORM_FILE)))


def _file_in(path: str | os.PathLike[str], name: str) -> Path:
    given = Path(path).absolute()
    return given / name if given.is_dir() else given
