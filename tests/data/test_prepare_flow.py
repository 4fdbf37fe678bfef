import json

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.data.steps import npz, numbered
from tinykiln import InputError, Pipeline
from tinykiln.flows.prepare import prepare


def computed(result):
    return {stage.name for stage in result.stages if not stage.cached}


def files(folder):
    return json.loads((folder / "manifest.json").read_text())["files"]


def test_prepare_reruns_only_what_a_change_reaches(prefect_server, tmp_path):
    path = npz(tmp_path, x=numbered(60, 2, 30), y=np.arange(60) % 4)
    config = {
        "data.path": path,
        "preprocess": [{"step": "window", "size": 10}, "zca"],
        "calibration": {"samples": 8, "formats": ["one", "nxp", "npz"]},
        "subsets": {"participants": 2, "samples": 10},
        "out": tmp_path / "out",
    }

    def go(**changes):
        return prepare(Pipeline.load(None, config | changes))

    first = files(go().out)
    assert {
        "dataset.h5", "transform.h5", "report.json", "calibration/samples.h5",
        "calibration/one/calibration.h5", "subsets/participants/0001.h5",
    } < first.keys()  # fmt: skip
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["split"]["counts"] == {"train": 144, "val": 18, "test": 18}
    assert report["understood"] == {
        "Samples": "180 of shape [2, 10], cut from 60 of shape [2, 30], from the array x",
        "Labels": '4 classes (0, 1, 2, 3), from the array "y"',
        "Groups": "none",
        "Splits": "train 144, val 18, test 18: divided by class",
        "Ignored": "nothing",
    }
    assert report["transform"]["spectra"][0]["ranks"][-1] == 20

    renamed = path.rename(tmp_path / "renamed.npz")
    config["data.path"] = renamed
    assert computed(go(**{"calibration.formats": ["npz"]})) == {"export-calibration"}
    assert files(go(force=True).out) == first

    # A pinned transform brings its window, and is not refitted on new data.
    pinned = (tmp_path / "out/transform.h5").rename(tmp_path / "transform.h5")
    with h5py.File(tmp_path / "out/dataset.h5") as file:
        before = file["val/x"][:]
    x = numbered(60, 2, 30)
    x[file_rows(tmp_path / "out", "train")] *= 3
    config |= {"data.path": npz(tmp_path, x=x, y=np.arange(60) % 4), "preprocess": []}
    assert files(go(transform=pinned).out)["transform.h5"] == first["transform.h5"]
    with h5py.File(tmp_path / "out/dataset.h5") as file:
        assert_array_equal(file["val/x"], before)


def file_rows(folder, split):
    with h5py.File(folder / "dataset.h5") as file:
        return np.unique(file[split]["index"])


def test_bad_data_fails_with_its_own_message_and_writes_nothing(prefect_server, tmp_path):
    path = npz(tmp_path, x=numbered(9, 3, 3, 3))
    with pytest.raises(InputError, match=r"data\.layout"):
        prepare(Pipeline(data={"path": path}, out=tmp_path / "out"))
    assert not (tmp_path / "out").exists()
