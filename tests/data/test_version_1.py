"""Files that version 1 wrote. Every later release must read them, so never regenerate them."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from tinykiln.base.errors import InputError
from tinykiln.data.dataset.describe import inspect_dataset
from tinykiln.data.training.loaders import PreparedSplit, load_transform

FOLDER = Path(__file__).parent / "version_1"
SOURCE = (np.arange(10 * 3 * 6 * 6) ** 2 % 251).astype(np.uint8).reshape(10, 3, 6, 6)


def test_the_dataset_opens():
    test = PreparedSplit(FOLDER, "test", extras=["index"])
    x, y, index = test[0]
    assert (len(test), test.class_names, y, index) == (1, ["cat", "dög"], 1, 3)
    assert_allclose(x[0, 0], [0.6560874, -1.1039578, 0.07032536])
    assert inspect_dataset(FOLDER).own_splits == {"train": 8, "val": 1, "test": 1}


def test_the_transform_with_every_step_still_gives_the_dataset():
    transform = load_transform(FOLDER)
    for x, _, index in PreparedSplit(FOLDER, extras=["index"]):
        assert_allclose(transform(torch.tensor(SOURCE[index, ..., :5])), x, atol=1e-5)


def test_a_newer_dataset_is_refused(tmp_path):
    with h5py.File(shutil.copy(FOLDER / "dataset.h5", tmp_path), "a") as file:
        file.attrs["format_version"] = 2
    for read in (PreparedSplit, inspect_dataset):
        with pytest.raises(InputError, match="format version 2"):
            read(tmp_path)
