import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.data.steps import pixels, run
from tinykiln.base.errors import InputError
from tinykiln.cli.starter import suggest


def scenes(folder, boxes, size=(35, 35), on=255, masked=True):
    """`boxes` has, for each scene, each object's (top, bottom, left, right)."""
    images = pixels(len(boxes), *size, 3) | 1
    masks = np.zeros((len(boxes), 4, *size, 1), np.asarray(on).dtype if on != 255 else np.uint8)
    for scene, objects in zip(masks, boxes, strict=True):
        for mask, (top, bottom, left, right) in zip(scene[1:], objects, strict=False):
            mask[top:bottom, left:right] = on
        scene[0] = on * ~scene[1:].any(axis=0)
    with h5py.File(folder / "scenes.h5", "w") as file:
        file["train/imgs"], file["train/factors"] = images, np.arange(len(boxes))[:, None] / 2
        if masked:
            file["train/masks"] = masks
    return folder / "scenes.h5", images


def read(path, preprocess=(), **options):
    return run(path, {"multi_object": options}, split={"train": 1}, preprocess=preprocess)


OVERLAPPING = [[(0, 10, 0, 10), (5, 15, 5, 15)]]


@pytest.mark.parametrize("on", [255, 1, 1.0])
def test_overlaps_are_minus_one_whatever_marks_a_mask(tmp_path, on):
    path, images = scenes(tmp_path, OVERLAPPING, on=on)
    prepared = run(path)
    expected = np.zeros((35, 35))
    expected[:10, :10], expected[5:15, 5:15], expected[5:10, 5:10] = 1, 2, -1
    assert_array_equal(prepared["pixel_labels"][0], expected)
    assert_array_equal(prepared["overlap"][0], expected == -1)
    assert_array_equal(prepared["x"], images.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("side", [32, 64])
def test_resizing_masks_makes_no_false_overlaps(tmp_path, side):
    path, _ = scenes(tmp_path, [[(3, 20, 3, 11), (3, 20, 11, 30)]])
    native = read(path, preset="tetrominoes")["pixel_labels"][0]
    prepared = read(path, preset="tetrominoes", resolution=side, masks=True)
    assert not prepared["overlap"].any()
    assert (prepared["masks"].sum(axis=1) == 1).all()
    nearest = Image.fromarray(native.view(np.uint8)).resize((side, side), Image.Resampling.NEAREST)
    assert_array_equal(prepared["pixel_labels"][0], nearest)


def test_clevr_is_cropped_and_then_filtered_once(tmp_path):
    inside, outside = (100, 120, 100, 120), (0, 20, 0, 60)
    boxes = [[inside], [inside, outside], [inside, (30, 40, 70, 80)], [outside]]
    path, images = scenes(tmp_path, boxes, (240, 320))
    for objects, kept in [({"eq": 1}, [0, 1]), ({"leq": 1}, [0, 1, 3]), ({"geq": 2}, [2])]:
        prepared = read(path, preset="clevr", objects=objects)
        assert prepared["index"].tolist() == kept
        assert (prepared["factors"].ravel() * 2).tolist() == kept
    cropped = images[2, 29:221, 64:256]
    expected = Image.fromarray(cropped).resize((96, 96), Image.Resampling.BILINEAR)
    assert_array_equal(prepared["x"][0].transpose(1, 2, 0), expected)
    native = read(path, preset="clevr", resolution="native")
    assert_array_equal(native["x"][2].transpose(1, 2, 0), cropped)
    assert read(path, preset="clevr", crop=False, objects={"eq": 2})["index"].tolist() == [1, 2]
    with pytest.raises(InputError, match="no samples"):
        read(path, preset="clevr", objects={"eq": 3})


def test_grayscale_with_a_black_background(tmp_path):
    path, images = scenes(tmp_path, OVERLAPPING)
    prepared = read(path, grayscale=True, black_background=True)
    expected = np.asarray(Image.fromarray(images[0]).convert("L")) * (prepared["pixel_labels"] != 0)
    assert_allclose(prepared["x"][0], expected, atol=1)  # Pillow's weights are 16-bit
    assert read(path, grayscale=True, black_background=True, resolution=32)["x"].shape == (
        1,
        1,
        32,
        32,
    )


def test_a_filter_is_never_skipped_for_lack_of_masks(tmp_path):
    path, _ = scenes(tmp_path, OVERLAPPING, masked=False)
    assert read(path, resolution=32)["x"].shape == (1, 3, 32, 32)
    with pytest.raises(InputError, match="has no `masks`"):
        read(path, objects={"eq": 2})
    with pytest.raises(InputError, match="does not suit the 35 x 35"):
        read(path, preset="clevr")


def test_pixel_labels_follow_the_preprocessing(tmp_path):
    path, _ = scenes(tmp_path, OVERLAPPING)
    steps = [
        {"step": "crop", "size": [10, 20], "start": [4, 2]},
        {"step": "resize", "size": [20, 40]},
    ]
    cropped = read(path)["pixel_labels"][:, 4:14, 2:22]
    assert_array_equal(read(path, steps)["pixel_labels"], cropped.repeat(2, 1).repeat(2, 2))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_bicubic_gives_the_pixels_of_pillows_default_and_init_sets_it(tmp_path, dtype):
    path, images = scenes(tmp_path, [[(100, 120, 100, 120)]], (240, 320))
    with h5py.File(path, "a") as file:
        del file["train/imgs"]
        file["train/imgs"] = images.astype(dtype)
    unset, bicubic = read(path, preset="clevr"), read(path, preset="clevr", resize="bicubic")
    expected = Image.fromarray(images[0]).crop((64, 29, 256, 221)).resize((96, 96))
    assert_array_equal(bicubic["x"][0].transpose(1, 2, 0), expected)
    assert_array_equal(bicubic["pixel_labels"], unset["pixel_labels"])
    assert unset.warned("data.multi_object.resize") and not bicubic.warnings
    assert not read(path).warnings
    assert suggest({"data.path": path}).pipeline().data.multi_object.resize == "bicubic"
