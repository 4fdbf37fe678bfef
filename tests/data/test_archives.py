import lzma
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from tests.data.steps import npz, numbered, run
from tinykiln.base.errors import InputError
from tinykiln.config.data import ReaderSpec
from tinykiln.data.dataset.describe import inspect_dataset

X, Y = numbered(12, 3, 6, 5), np.arange(12) % 3


def xz(protocol):
    return lambda content, path: path.write_bytes(
        lzma.compress(pickle.dumps(content, protocol), preset=0)
    )


def old_torch(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)


SAVERS = [xz(2), xz(4), xz(5), torch.save, old_torch]


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize(
    "sample",
    [
        lambda row: (torch.from_numpy(X)[row], int(Y[row])),
        lambda row: (torch.tensor(X[row].T.copy()).permute(2, 1, 0), torch.tensor(Y[row])),
        lambda row: (X[row], Y[row]),
        lambda row: [np.asfortranarray(X[row]).astype(">f8"), "abc"[Y[row]]],
    ],
)
def test_archives_as_pickle_and_torch_write_them(tmp_path, save, sample):
    save([sample(row) for row in range(12)], tmp_path / "archive")
    prepared = run(tmp_path / "archive")
    assert_array_equal(prepared["x"], X)
    assert_array_equal(prepared["y"], Y)


@pytest.mark.parametrize("save", SAVERS)
def test_several_inputs_and_no_labels(tmp_path, save):
    save(
        [([torch.tensor(x), torch.tensor([n, 1])],) for n, x in enumerate(X)], tmp_path / "archive"
    )
    prepared = run(tmp_path / "archive")
    assert prepared["x1"][:, 0].tolist() == list(range(12))
    assert "y" not in prepared.splits["train"]


def test_stacked_tensors(tmp_path):
    x, y = torch.tensor(X), torch.tensor(Y)
    for content in ((x, y), {"images": x, "labels": y, "note": "text"}):
        torch.save(content, tmp_path / "data.pt")
        assert_array_equal(run(tmp_path / "data.pt")["x"], X)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("save", SAVERS)
def test_code_in_an_archive_is_refused_and_never_run(tmp_path, save):
    save([(X[0], Touches(tmp_path / "ran"))], tmp_path / "archive")
    with pytest.raises(InputError, match="Nothing in it was run"):
        run(tmp_path / "archive")
    assert not (tmp_path / "ran").exists()


def test_code_in_an_npz_is_refused_and_never_run(tmp_path):
    with pytest.raises(InputError, match="Nothing in it was run"):
        run(npz(tmp_path, x=X[:1], y=np.array([Touches(tmp_path / "ran")])))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([(X[0], 0), (X[1, :2], 1)], r"sample 1 has shape \[2, 6, 5\]"),
        ([(X[0], 0), (X[1],)], "sample 1 .* no label"),
        ([(X[0], 0), ("text", 1)], r"sample 1 is not \(data, label\)"),
        ([(torch.zeros(1).expand(3, 10**5, 10**5), 0)], "would unpack"),
        ([(np.zeros(10**5), 0)] * 10**4, "would unpack"),
        ([], "no samples"),
    ],
)
def test_bad_archives_name_the_cause(tmp_path, content, message):
    xz(4)(content, tmp_path / "data.xz")
    with pytest.raises(InputError, match=message):
        run(tmp_path / "data.xz")


def test_absurd_pickles_are_refused_early(tmp_path):
    for body, message in [
        (b"\x8e" + (2**40).to_bytes(8, "little"), "limit"),
        (b"N" * 10**7, "far more"),
    ]:
        (tmp_path / "data.xz").write_bytes(lzma.compress(b"\x80\x04" + body, preset=0))
        with pytest.raises(InputError, match=message):
            run(tmp_path / "data.xz")


def test_a_damaged_archive_is_read_or_refused_but_never_crashes(tmp_path):
    whole = pickle.dumps([(torch.ones(2), 0), (np.ones(2, np.float32), np.int64(1))], 4)
    rng, refused = random.Random(0), 0
    for _ in range(300):
        data = bytearray(whole)
        data[rng.randrange(2, len(data))] = rng.randrange(256)
        (tmp_path / "data").write_bytes(data)
        try:
            inspect_dataset(tmp_path / "data", ReaderSpec(), "classification")
        except InputError:
            refused += 1
    assert refused > 100
