import io
import zipfile

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.data.steps import made, npz, numbered, pixels, run
from tinykiln.base.errors import InputError
from tinykiln.config.data import ReaderSpec
from tinykiln.data import blocks
from tinykiln.data.dataset.describe import inspect_dataset
from tinykiln.data.readers import read_blocks
from tinykiln.data.source_files import companion_files

X, Y = pixels(30, 3, 5, 7), np.arange(30) % 3


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_ROWS", 7)


def h5(folder, arrays, **options):
    with h5py.File(folder / "data.h5", "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, **options)
    return folder / "data.h5"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f8"), X.astype(np.float16)])
def test_npz_however_it_is_stored(tmp_path, save, x):
    save(tmp_path / "data.npz", x=x, y=Y)
    prepared = run(tmp_path / "data.npz")
    assert_array_equal(prepared["x"], X)
    assert_array_equal(prepared["y"], Y)
    assert_array_equal(prepared["index"], np.arange(30))
    assert (prepared["x"].dtype, prepared["y"].dtype) == (np.float32, np.int64)


def test_a_compressed_member_is_read_in_blocks(tmp_path):
    np.savez_compressed(tmp_path / "data.npz", x=X)
    read = read_blocks(tmp_path / "data.npz", "npz", ReaderSpec(), "classification")
    assert [len(block.index) for block in read] == [7, 7, 7, 7, 2]


@pytest.mark.parametrize(
    "keys",
    [
        ("X", "Y"),
        ("images", "labels"),
        ("data", "target"),
        ("arr_0", "arr_1"),
        ("trainX", "trainY"),
    ],
)
def test_usual_names(tmp_path, keys):
    assert_array_equal(run(npz(tmp_path, **dict(zip(keys, (X, Y), strict=True))))["y"], Y)


def test_npy_alone_and_in_a_folder(tmp_path):
    np.save(made(tmp_path / "set") / "x.npy", X)
    np.save(tmp_path / "set" / "y.npy", Y)
    assert_array_equal(run(tmp_path / "set")["y"], Y)
    assert "y" not in run(tmp_path / "set" / "x.npy").splits["train"]


def test_any_key_names_several_inputs_and_extras(tmp_path):
    side = numbered(30, 2)
    path = h5(tmp_path, {"a/pic": X, "a/side": side, "truth": Y, "who": Y + 5, "w": side[:, 0]})
    with pytest.raises(InputError, match=r"a/pic \[30, 3, 5, 7\].*data.inputs"):
        run(path)
    with pytest.raises(InputError, match='Did you mean "truth"'):
        run(path, {"inputs": ["pic"], "label": "trooth"})
    data = {"inputs": ["side", "/a/pic"], "label": "truth", "group": "who", "extras": ["w"]}
    prepared = run(path, data)
    for key, expected in {"x": side, "x1": X, "y": Y, "group": Y + 5, "w": side[:, 0]}.items():
        assert_array_equal(prepared[key], expected)


@pytest.mark.parametrize(
    ("labels", "ids", "names"),
    [
        (np.array(["b", "NA", "a"]), [2, 0, 1], ["NA", "a", "b"]),
        (np.array([b"b", b"c", b"a"]), [1, 2, 0], ["a", "b", "c"]),
        (np.array(["dog", "cat", "Cat"], object), [1, 0, 0], ["Cat", "dog"]),
        (np.array([1, -1, 1]), [1, 0, 1], ["-1", "1"]),
        (np.array([[2.0], [0.0], [2.0]]), [2, 0, 2], ["0", "1", "2"]),
        (np.array([True, False, True]), [1, 0, 1], ["0", "1"]),
        (np.eye(3)[[1, 2, 0]], [1, 2, 0], ["0", "1", "2"]),
        (np.array([90_000, 5, 10]), [2, 0, 1], ["5", "10", "90000"]),
    ],
)
def test_labels_become_ids_in_sorted_order(tmp_path, labels, ids, names):
    prepared = run(npz(tmp_path, x=X[:3], y=labels))
    assert (prepared["y"].tolist(), prepared.facts.class_names) == (ids, names)


def test_classes_order_or_name_the_labels(tmp_path):
    path = npz(tmp_path, x=X, y=Y + 1)
    assert run(path).warned("labels start at 1")
    assert_array_equal(run(path, {"classes": [3, 2, 1]})["y"], 2 - Y)
    with pytest.raises(InputError, match="labels 3 are not among"):
        run(path, {"classes": [1, 2]})
    named = run(npz(tmp_path, x=X, y=Y, class_names=["up", "down", "left"]))
    assert named.facts.class_names == ["up", "down", "left"]
    assert_array_equal(named["y"], Y)


def test_float_targets_need_a_regression_task(tmp_path):
    path = npz(tmp_path, x=X, y=numbered(30, 2) / 4)
    with pytest.raises(InputError, match="task: regression"):
        run(path)
    assert_array_equal(run(path, task="regression")["y"], numbered(30, 2) / 4)


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
def test_a_value_that_would_poison_calibration_names_its_sample(tmp_path, bad):
    x = X.astype(np.float64)
    x[17, 1, 2, 3] = bad
    with pytest.raises(InputError, match=r'data.npz, row 17 of "x" holds a value that is NaN'):
        run(npz(tmp_path, x=x, y=Y))


def test_a_layout_that_the_shape_does_not_tell_is_asked_for(tmp_path):
    x = numbered(10, 3, 3, 3)
    with pytest.raises(InputError, match=r"data\.layout"):
        run(npz(tmp_path, x=x))
    moved = run(tmp_path / "data.npz", {"layout": "channels_last"})
    assert_array_equal(moved["x"], x.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("stored", "order"), [((5, 7, 3), (0, 3, 1, 2)), ((40, 3), (0, 2, 1)), ((3, 40), (0, 1, 2))]
)
def test_samples_come_out_channels_first(tmp_path, stored, order):
    x = numbered(10, *stored)
    assert_array_equal(run(npz(tmp_path, x=x))["x"], x.transpose(order))


def test_square_planes_get_a_channel(tmp_path):
    assert run(npz(tmp_path, x=pixels(10, 28, 28)))["x"].shape == (10, 1, 28, 28)


def test_unequal_lengths_and_test_files_that_differ(tmp_path):
    with pytest.raises(InputError, match='"x" has 30 rows and "y" has 29'):
        run(npz(tmp_path, x=X, y=Y[1:]))
    path = npz(tmp_path, x=X, y=Y)
    for arrays, message in [
        ({"x": X[..., 1:], "y": Y}, r"\[3, 5, 6\]"),
        ({"x": X}, "no label"),
        ({"x": X / 255, "y": Y}, "one scale"),
    ]:
        with pytest.raises(InputError, match=message):
            run(path, {"test_path": npz(tmp_path, "test.npz", **arrays)})


def test_a_damaged_or_unknown_file_is_an_input_error(tmp_path):
    np.savez_compressed(tmp_path / "whole.npz", x=X, y=Y)
    np.save(tmp_path / "whole.npy", X)
    for source in (tmp_path / "whole.npz", tmp_path / "whole.npy", h5(tmp_path, {"x": X})):
        data = source.read_bytes()
        (tmp_path / "cut").write_bytes(data[: len(data) // 2])
        with pytest.raises(InputError, match="cut"):
            run(tmp_path / "cut")
    for content in (b"", b"\x1f\x8b\x08\x00\x01"):
        (tmp_path / "odd").write_bytes(content)
        with pytest.raises(InputError, match=r"is empty|no known format"):
            run(tmp_path / "odd")


@pytest.mark.parametrize("save", [lambda folder, arrays: npz(folder, **arrays), h5])
def test_damage_anywhere_is_read_or_refused_but_never_crashes(tmp_path, save):
    whole = save(tmp_path, {"x": X[:2], "y": Y[:2]}).read_bytes()
    refused = 0
    for place in range(8, min(len(whole), 1000), 7):
        (tmp_path / "damaged").write_bytes(whole[:place] + b"\xf0" + whole[place + 1 :])
        try:
            inspect_dataset(tmp_path / "damaged")
        except InputError:
            refused += 1
    assert refused > 10


def test_sizes_past_the_limits_are_refused_from_the_header(tmp_path, monkeypatch):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (2, 10**10)}
    )
    with zipfile.ZipFile(tmp_path / "wide.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(InputError, match="The limits are"):
        run(tmp_path / "wide.npz")
    monkeypatch.setattr(blocks, "FREE_BYTES", 1 << 20)
    zeros = np.zeros((4, 1 << 20), np.uint8)
    np.savez_compressed(tmp_path / "zeros.npz", x=zeros)
    for path in (
        tmp_path / "zeros.npz",
        h5(tmp_path, {"x": zeros}, compression=9, chunks=(1, 1 << 20)),
    ):
        with pytest.raises(InputError, match="would unpack"):
            run(path)


def test_compressed_chunks_that_do_not_match_the_blocks(tmp_path):
    path = h5(tmp_path, {"x": X}, compression="gzip", chunks=(11, 2, 3, 7))
    assert_array_equal(run(path)["x"], X)


def test_chunks_that_were_never_written_name_their_rows(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        x = file.create_dataset("x", X.shape, X.dtype, chunks=(5, 1, 5, 7))
        x[:10], x[20:], x[10:15, 0] = X[:10], X[20:], X[10:15, 0]
        file.create_dataset("blank", X.shape, X.dtype)
    with pytest.raises(InputError, match=r'Rows 10 to 19 of "x" .* never written'):
        run(tmp_path / "data.h5")
    with pytest.raises(InputError, match='Rows 0 to 29 of "blank"'):
        run(tmp_path / "data.h5", {"inputs": "blank"})


def test_a_virtual_dataset_needs_all_its_sources(tmp_path):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    for part, rows in (("a.h5", slice(0, 20)), ("b.h5", slice(20, 30))):
        h5(tmp_path, {"x": X[rows]}).rename(tmp_path / part)
        layout[rows] = h5py.VirtualSource(part, "x", X[rows].shape)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert_array_equal(run(tmp_path / "data.h5")["x"], X)
    assert companion_files(tmp_path / "data.h5") == [tmp_path / "a.h5", tmp_path / "b.h5"]
    (tmp_path / "b.h5").unlink()
    with pytest.raises(InputError, match=r"Rows 20 to 29 .*b.h5, which is gone"):
        run(tmp_path / "data.h5")


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8", "int32", "int64", "bool"])
def test_random_data_is_drawn_in_its_own_type_and_covers_its_range(tmp_path, dtype):
    data = {"random": {"samples": 40, "inputs": [{"shape": [200], "dtype": dtype}, {"shape": []}]}}
    prepared = run(tmp_path / "x", data)
    x = prepared["x"]
    assert (x.dtype, prepared["x1"].shape) == (dtype, (40,))
    if x.dtype.kind == "f":
        assert 0 <= x.min() < 0.01 and 0.99 < x.max() < 1
    else:
        ranges = {"int8": (-128, 127), "uint8": (0, 255), "bool": (0, 1)}
        assert (x.min(), x.max()) == ranges.get(dtype, (0, 99))
    assert_array_equal(run(tmp_path / "x", data)["x"], x)
    assert not np.array_equal(run(tmp_path / "x", data, seed=1)["x"], x)


def test_random_data_between_low_and_high(tmp_path):
    def drawn(**spec):
        return run(tmp_path / "x", {"random": {"samples": 20, "inputs": {"shape": 50, **spec}}})[
            "x"
        ]

    assert np.unique(drawn(dtype="int8", low=-2, high=1)).tolist() == [-2, -1, 0, 1]
    assert -3 <= drawn(low=-3, high=-1).min() < -2.9
    with pytest.raises(InputError, match="Cannot draw uint8"):
        drawn(dtype="uint8", low=-1)


@pytest.mark.parametrize("options", [{}, {"fillvalue": 7}, {"chunks": (30, 3, 5, 7)}])
def test_trailing_rows_of_the_fill_value_are_named(tmp_path, options):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("x", X.shape, X.dtype, **options)[:19] = X[:19]
    assert run(tmp_path / "data.h5").warned('Rows 19 to 29 of "x" hold nothing but the fill')


def test_blank_rows_that_are_common_throughout_are_data(tmp_path):
    assert not run(h5(tmp_path, {"x": np.arange(31)[:, None] % 2 * [1, 1]})).warned("fill value")


def matlab(folder, **shown):
    with h5py.File(folder / "data.mat", "w", userblock_size=512) as file:
        for key, array in shown.items():
            file.create_dataset(key, data=np.atleast_2d(array).T, compression="gzip")
            file[key].attrs["MATLAB_class"] = np.bytes_("double")
    return folder / "data.mat"


def test_matlabs_reversed_axes(tmp_path):
    rows, images = numbered(30, 4), numbered(30, 5, 7, 3)
    for shown in ({"X": rows, "Y": Y[:, None]}, {"X": rows.T, "Y": Y, "fs": 50}):
        prepared = run(matlab(tmp_path, **shown))
        assert_array_equal(prepared["x"], rows)
        assert_array_equal(prepared["y"], Y)
    assert_array_equal(run(matlab(tmp_path, X=rows))["x"], rows)
    for shown in (images, np.moveaxis(images, 0, -1)):
        assert_array_equal(run(matlab(tmp_path, X=shown, Y=Y))["x"], images.transpose(0, 3, 1, 2))
    with pytest.raises(InputError, match=r"MATLAB stores its axes reversed.*data.reversed_axes"):
        run(matlab(tmp_path, X=rows.T))
    for value in ("samples_last", "as_stored"):
        assert_array_equal(run(tmp_path / "data.mat", {"reversed_axes": value})["x"], rows)


def test_reversed_axes_without_matlabs_mark(tmp_path):
    path = h5(tmp_path, {"x": numbered(30, 4).T, "y": Y})
    with pytest.raises(InputError, match=r"store axes reversed: set data\.reversed_axes"):
        run(path)
    assert_array_equal(run(path, {"reversed_axes": "samples_first"})["x"], numbered(30, 4))


def test_errors_about_labels_name_the_label_array(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_ROWS", 8192)
    path = npz(tmp_path, x=np.ones((60_000, 1)), target=np.arange(60_000))
    with pytest.raises(InputError, match='of "target" there are over 50,000 different labels'):
        run(path)


def test_a_keras_model_is_not_taken_for_a_dataset(tmp_path):
    with h5py.File(h5(tmp_path, {"model_weights/dense/kernel": X}), "a") as file:
        file.attrs["model_config"] = "{}"
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", "{}")
        archive.write(tmp_path / "data.h5", "model.weights.h5")
    for name in ("data.h5", "model.keras"):
        with pytest.raises(InputError, match="is a Keras model, not a dataset"):
            inspect_dataset(tmp_path / name)
