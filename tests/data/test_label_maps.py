import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.data.steps import npz, numbered, pixels, run
from tinykiln import InputError


def test_a_map_keeps_its_classes_and_is_cropped_with_its_image(tmp_path):
    maps = pixels(30, 8, 8, seed=1) % 3
    maps[:, 4, 4] = 255
    path = npz(tmp_path, x=pixels(30, 1, 8, 8), y=maps)
    prepared = run(path, {"classes": ["air", "cat", "dog"]}, preprocess={"step": "crop", "size": 4})
    assert_array_equal(prepared["y"], maps[:, 2:6, 2:6])
    assert prepared["y"].dtype == np.int64
    assert prepared.facts.label_maps.names == ["air", "cat", "dog"]


def test_several_labels_are_kept_though_the_first_file_is_one_hot(tmp_path):
    one_hot, several = np.eye(3)[[2, 0, 1] * 9], np.array([[1, 1, 0], [0, 0, 0]])
    test = npz(tmp_path, "test.npz", x=-numbered(2, 5), y=several)
    prepared = run(npz(tmp_path, x=numbered(27, 5), y=one_hot), {"test_path": test})
    assert_array_equal(prepared.splits["test"]["y"], several)
    train = prepared.splits["train"]
    assert_array_equal(train["y"], one_hot[train["index"]])
    assert prepared.warned("one-hot but for 2 of 29 samples")


@pytest.mark.parametrize("y", [numbered(30, 3), numbered(30, 4, 4) / 1000, pixels(30, 8, 8)])
def test_other_values_are_targets(tmp_path, y):
    with pytest.raises(InputError, match="task: regression"):
        run(npz(tmp_path, x=numbered(30, 5), y=y))
