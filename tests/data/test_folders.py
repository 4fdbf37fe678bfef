import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.data.steps import made, npz, numbered, pixels, run
from tinykiln.base.errors import InputError

RGB = pixels(4, 6, 8, 3)


def save(path, array, **options):
    made(path.parent)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)


def test_images_by_class_among_stray_files(tmp_path):
    root = tmp_path / "set"
    for name, image in zip(
        ["NA/1.png", "NA/more/2.BMP", "cat/a.PNG", "cat/b.tif"], RGB, strict=True
    ):
        save(root / name, image)
    for name in (".DS_Store", "cat/._a.png", "cat/Thumbs.db", "__MACOSX/cat/a.png", "README.md"):
        made((root / name).parent)
        (root / name).write_bytes(b"\0junk")
    prepared = run(root, split={"train": 1})
    assert_array_equal(prepared["x"], RGB.transpose(0, 3, 1, 2))
    assert (prepared.facts.class_names, prepared["y"].tolist()) == (["NA", "cat"], [0, 0, 1, 1])
    assert not prepared.warnings


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_exif_rotation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / f"set/a/1.{suffix}", np.rot90(RGB[0]), exif=exif, lossless=True)
    assert_array_equal(run(tmp_path / "set")["x"][0], RGB[0].transpose(2, 0, 1))


def test_any_size_or_mode(tmp_path):
    gray = Image.new("L", (8, 6), 100)
    for mode in ("L", "LA", "P", "RGB", "RGBA", "CMYK"):
        save(tmp_path / f"set/a/{mode}.tif", gray.convert(mode))
    save(tmp_path / "set/a/deep.png", np.full((6, 8), 100 * 257, np.uint16))
    save(tmp_path / "set/a/large.png", gray.resize((40, 9)))
    prepared = run(tmp_path / "set")
    assert_array_equal(prepared["x"], np.full((8, 3, 6, 8), 100), strict=False)
    assert prepared.warned("6 high and 8 wide")
    assert run(tmp_path / "set", {"image_size": 4, "image_mode": "gray"})["x"].shape == (8, 1, 4, 4)


def test_split_folders_and_a_test_folder_of_another_size(tmp_path):
    for name in ("Train/b/1.png", "Train/a/1.png", "valid/b/1.png", "test/b/1.png"):
        save(tmp_path / "set" / name, RGB[0, ..., 0])
    prepared = run(tmp_path / "set")
    assert [prepared.splits[n]["y"].tolist() for n in ("train", "val", "test")] == [
        [0, 1],
        [1],
        [1],
    ]
    save(tmp_path / "other/b/1.png", pixels(20, 20, 3))
    test = run(tmp_path / "set/Train", {"test_path": tmp_path / "other"}).splits["test"]
    assert (test["x"].shape, test["y"].tolist()) == ((1, 1, 6, 8), [1])


def test_a_broken_or_misplaced_image_is_named(tmp_path):
    save(tmp_path / "set/a/1.png", RGB[0])
    (tmp_path / "set/a/2.png").write_bytes((tmp_path / "set/a/1.png").read_bytes()[:90])
    with pytest.raises(InputError, match=r"Cannot read the image .*a/2.png"):
        run(tmp_path / "set")
    (tmp_path / "set/a/2.png").rename(tmp_path / "set/2.png")
    with pytest.raises(InputError, match=r"2.png lies outside the class folders"):
        run(tmp_path / "set")


def recordings(root, lengths, header="Time (s),x,y,z\n"):
    """Channel 0 is the file's number, and channel 1 the step."""
    for number, (name, length) in enumerate(lengths.items()):
        made((root / name).parent)
        rows = (f"{step / 10},{number},{step},{step * 2}\n" for step in range(length))
        (root / name).write_text(header + "".join(rows))
    return root


def window(size, **more):
    return [{"step": "window", "size": size, **more}]


def test_ti_layout_with_annotation_lists(tmp_path):
    names = ["classes/arc/a.csv", "classes/arc/b.txt", "classes/ok/c.csv", "classes/ok/d.csv"]
    root = recordings(tmp_path / "set", dict.fromkeys(names, 10))
    lists = made(root / "annotations")
    (lists / "instances_train_list.txt").write_text("arc/a.csv\r\n\r\nok\\C.csv\r\n", "utf-16")
    (lists / "instances_val_list.txt").write_text("classes/arc/b.txt\n")
    (lists / "instances_test_list.txt").write_text("ok/d.csv")
    splits = run(root, preprocess=window(4, stride=3)).splits
    assert splits["train"]["x"][:, :2, 0].tolist() == [[f, s] for f in (0, 2) for s in (0, 3, 6)]
    assert splits["train"]["y"].tolist() == [0, 0, 0, 1, 1, 1]
    assert splits["train"]["index"].tolist() == [0, 3, 6, 20, 23, 26]
    assert splits["test"]["x"][0].tolist() == [[3] * 4, [0, 1, 2, 3], [0, 2, 4, 6]]
    (lists / "instances_val_list.txt").write_text("arc/b.txt\narc/gone.csv\n")
    with pytest.raises(InputError, match=r'val_list.txt, line 2, lists "arc/gone.csv"'):
        run(root, preprocess=window(4))


def test_files_are_dealt_whole_and_shuffled_by_the_seed(tmp_path):
    root = recordings(
        tmp_path / "set", {f"classes/{c}/{n}.csv": 8 for c in "ab" for n in range(10)}
    )
    tested = set()
    for seed in range(3):
        splits = run(root, preprocess=window(4, stride=1), seed=seed).splits
        files = {name: set(split["x"][:, 0].ravel()) for name, split in splits.items()}
        assert [len(files[name]) for name in ("train", "val", "test")] == [16, 2, 2]
        assert set(splits["test"]["y"]) == {0, 1}
        tested.add(frozenset(files["test"]))
    assert len(tested) > 1


@pytest.mark.parametrize("by", ["time", "class"])
def test_no_window_straddles_two_splits(tmp_path, by):
    root = recordings(tmp_path / "set", {"classes/a/1.csv": 50, "classes/b/1.csv": 50})
    split = {"train": 0.6, "val": 0.2, "test": 0.2, "by": by}
    prepared = run(root, preprocess=window(7, stride=1), split=split)
    for name, (first, end) in {"train": (0, 30), "val": (30, 40), "test": (40, 50)}.items():
        x = prepared.splits[name]["x"]
        assert (x[:, 1].min(), x[:, 1].max(), len(x)) == (first, end - 1, 2 * (end - first - 6))
        assert (np.ptp(x[:, 0], axis=1) == 0).all()
    assert prepared.warned("too few recordings") == (by == "class")


def test_equal_recordings_are_samples_and_others_need_a_window(tmp_path):
    root = recordings(tmp_path / "set", {"a/1.csv": 9, "b/1.csv": 9})
    assert run(root)["x"].shape == (2, 3, 9)
    with pytest.raises(InputError, match=r"9 to 12 time steps.*window"):
        run(recordings(root, {"b/2.csv": 12}))


def test_a_first_row_in_exponent_notation_is_data(tmp_path):
    (made(tmp_path / "set/classes/a") / "1.csv").write_text("1e-3\n2\n3\n")
    np.save(made(tmp_path / "set/classes/b") / "1.npy", np.array([[9, 4], [9, 5], [9, 6]]))
    x = run(tmp_path / "set")["x"]
    assert_array_equal(x, np.array([[[1e-3, 2, 3]], [[4, 5, 6]]], np.float32))


def test_regression_and_forecasting_targets(tmp_path):
    root = recordings(tmp_path / "set", {"files/1.csv": 10})
    config = {"preprocess": window(4, horizon=2), "split": {"train": 1, "by": "time"}}
    regression = run(root, task="regression", **config)
    assert (regression["x"].shape, regression["y"].tolist()) == ((2, 2, 4), [6, 14])
    assert run(root, task="forecasting", **config)["y"][:, 1].tolist() == [[4, 5], [8, 9]]
    one_column = run(root, {"label": "z"}, task="forecasting", **config)
    assert (one_column["x"].shape, one_column["y"].tolist()) == ((2, 3, 4), [[8, 10], [16, 18]])


def test_raw_samples_by_class_and_with_mlperf_labels(tmp_path):
    for number, image in enumerate(RGB):
        image.tofile(made(tmp_path / "set" / "ab"[number // 2]) / f"{number}.bin")
        image.tofile(made(tmp_path / "flat") / f"{number}.bin")
    (tmp_path / "flat/y_labels.csv").write_text("3.bin,2,1\n0.bin,2,0\n1.bin,2,0\n2.bin,2,1\n")
    for root in (tmp_path / "set", tmp_path / "flat"):
        prepared = run(root, {"shape": [6, 8, 3], "dtype": "uint8"})
        assert_array_equal(prepared["x"], RGB.transpose(0, 3, 1, 2))
        assert prepared["y"].tolist() == [0, 0, 1, 1]
    with pytest.raises(InputError, match=r"Set data.shape"):
        run(tmp_path / "set")
    with pytest.raises(InputError, match=r"0.bin has 144 bytes.* should have 576"):
        run(tmp_path / "set", {"shape": [6, 8, 3]})


@pytest.mark.parametrize("inputs", [1, 2])
def test_our_own_nxp_folders_read_back(tmp_path, inputs):
    arrays = dict(list({"x": numbered(6, 3, 5, 6), "x1": numbered(6, 2)}.items())[:inputs])
    calibration = {"formats": "nxp", "nxp": {"names": "labelled"}}
    path = npz(tmp_path, y=list("aaabbb"), **arrays)
    first = run(path, split={"train": 1}, calibration=calibration)
    first.calibrate()
    stated = [{"shape": x.shape[1:]} for x in arrays.values()]
    for folder in ("calibration", "test"):
        if folder == "test":
            stated[0] = {"shape": [5, 6, 3]}
        again = run(first.folder / "calibration/nxp" / folder, {"bin_inputs": stated})
        assert again.facts.class_names == ["a", "b"]
        for key in (*arrays, "y"):
            assert_array_equal(again[key], first[key])
