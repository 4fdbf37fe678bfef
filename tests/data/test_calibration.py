import json

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.data.steps import arrays_of, npz, numbered, run
from tinykiln.base.errors import InputError
from tinykiln.base.notices import collecting_warnings
from tinykiln.config.data import ModelInputs
from tinykiln.data.axes import fit_targets
from tinykiln.data.batches import calibration_batches, split_batches
from tinykiln.data.calibration.generate import store_random
from tinykiln.data.calibration.nxp import label_text

X, Y = numbered(100, 3, 5, 6), np.repeat([0, 1, 2], [60, 35, 5])
ALL = {"train": 1}


def calibrated(tmp_path, model=None, arrays=None, **calibration):
    prepared = run(
        npz(tmp_path, **(arrays or {"x": X, "y": Y})), split=ALL, calibration=calibration
    )
    prepared.drawn = prepared.calibrate(model)
    with h5py.File(prepared.folder / "calibration/samples.h5") as file:
        return prepared, arrays_of(file)


@pytest.mark.parametrize(
    ("weights", "samples", "expected", "short"),
    [
        ("balanced", 11, [4, 4, 3], []),
        ("balanced", 30, [13, 12, 5], ["2"]),
        ("proportional", 21, [13, 7, 1], []),
        ([3, 0, 1], 10, [8, 0, 2], []),
        ({1: 1, 2: 1}, 50, [0, 35, 5], ["2"]),
        ("balanced", 512, [60, 35, 5], ["0", "1", "2"]),
    ],
)
def test_totals_are_exact_and_shortfalls_are_reported(tmp_path, weights, samples, expected, short):
    prepared, stored = calibrated(tmp_path, weights=weights, samples=samples, formats=[])
    assert np.bincount(stored["y"], minlength=3).tolist() == expected
    assert len(set(stored["index"])) == sum(expected)
    assert [shortfall.name for shortfall in prepared.drawn.shortfalls] == short
    assert prepared.warned("ran short") == bool(short)


def test_weights_are_for_the_labels_that_occur(tmp_path):
    _, stored = calibrated(tmp_path, arrays={"x": X, "y": Y + 1}, weights=[1, 2, 0], samples=6)
    assert np.bincount(stored["y"]).tolist() == [0, 2, 4]
    with pytest.raises(InputError, match="2 entries, and the data has 3 classes"):
        calibrated(tmp_path, weights=[1, 1])


def test_samples_are_transformed_training_rows(tmp_path):
    scale = {"step": "scale", "divisor": 255}
    prepared = run(
        npz(tmp_path, x=X), preprocess=scale, calibration={"samples": 70, "formats": "npz"}
    )
    prepared.calibrate()
    stored = np.load(prepared.folder / "calibration/npz/calibration.npz")
    assert set(stored["index"]) < set(prepared.splits["train"]["index"])
    assert_array_equal(stored["x"], X[stored["index"]] / 255)
    (test,) = split_batches(*prepared.parts)
    assert_array_equal(test.inputs[0], X[test.index] / 255)


def test_no_sample_is_dropped_from_the_last_batch(tmp_path):
    prepared, _ = calibrated(tmp_path, arrays={"x": numbered(600, 2)}, samples=513, formats=[])
    batches = calibration_batches(prepared.folder / "stored", batch_size=128)
    assert [len(batch.index) for batch in batches] == [128, 128, 128, 128, 1]


@pytest.mark.parametrize(
    ("stored", "wanted", "layout", "order"),
    [
        ((3, 5, 6), (5, 6, 3), "channels_last", (0, 2, 3, 1)),
        ((5, 6, 3), (3, 5, 6), "channels_first", (0, 3, 1, 2)),
        ((3, 5, 6), (90,), "channels_first", (0, 1, 2, 3)),
        ((3, 5, 6), (90,), "channels_last", (0, 1, 2, 3)),
        ((49, 10), (49, 10, 1), "channels_last", (0, 1, 2)),
        ((49, 10), (1, 49, 10), "channels_first", (0, 1, 2)),
        ((9, 9), (9, 9), "channels_last", (0, 1, 2)),
        ((6, 40), (40, 6), "channels_last", (0, 2, 1)),
        ((30,), (1, 5, 6), "channels_first", (0, 1)),
    ],
)
def test_files_suit_the_model(tmp_path, stored, wanted, layout, order):
    x, model = numbered(4, *stored), ModelInputs(shapes=[wanted], layout=layout)
    prepared, written = calibrated(tmp_path, model, {"x": x})
    expected = x.transpose(order).reshape(4, *wanted)
    assert_array_equal(written["x"], expected)
    with h5py.File(prepared.folder / "calibration/one/calibration.h5") as file:
        assert_array_equal(file["value/3/0"], expected[3:], strict=True)


def test_flattening_a_channels_last_source_is_announced_and_can_be_changed(tmp_path):
    x, model = numbered(4, 5, 6, 3), ModelInputs(shapes=[(90,)])
    prepared, written = calibrated(tmp_path, model, {"x": x})
    assert_array_equal(written["x"], x.transpose(0, 3, 1, 2).reshape(4, 90))
    assert prepared.warned("{step: flatten, order: channels_last}")
    assert_array_equal(run(tmp_path / "data.npz", {"shape": 90})["x"], x.reshape(4, 90))


@pytest.mark.parametrize(
    ("shape", "wanted", "channels_last", "is_moved"),
    [((2, 3), (2, 3), True, False), ((2, 3), (3, 2), False, True), ((3, 3), (3, 3), True, True),
     ((3, 3), (3, 3), False, False), ((2, 3), (6,), True, True), ((2, 3), (6,), False, False)],
)  # fmt: skip
def test_targets_take_the_order_of_the_models_output(shape, wanted, channels_last, is_moved):
    targets = numbered(4, *shape)
    fitted = fit_targets(targets, wanted, channels_last=channels_last)
    assert_array_equal(fitted, targets.swapaxes(1, 2) if is_moved else targets)


@pytest.mark.parametrize("shapes", [[(3, 6, 5)], [(3, 5, 5)], [(3, 5, 6), (1,)]])
def test_data_that_does_not_suit_the_model(tmp_path, shapes):
    with pytest.raises(InputError, match=r"gives \[3, 5, 6\]|has 2 inputs"):
        calibrated(tmp_path, ModelInputs(shapes=shapes))


@pytest.mark.parametrize(
    ("dtype", "raw", "is_raw"),
    [("float32", False, False), ("int64", False, False), ("bool", False, False),
     ("int8", False, True), ("uint8", False, True), ("float32", True, True), ("int16", True, True)],
)  # fmt: skip
def test_one_typed_and_raw(tmp_path, dtype, raw, is_raw):
    inputs = [{"shape": [2, 3], "dtype": dtype}, {"shape": []}]
    data = {"random": {"samples": 11, "inputs": inputs}}
    prepared = run(tmp_path / "x", data, split=ALL, calibration={"one": {"raw": raw}})
    prepared.calibrate()
    with h5py.File(prepared.folder / "calibration/one/calibration.h5") as file:
        assert (list(file), set(file["value"])) == (["value"], set(map(str, range(11))))
        assert ("rawData" in file["value"].attrs) == is_raw
        for number, key in enumerate(["x", "x1"]):
            sample = prepared[key][10:]
            expected = np.frombuffer(sample.tobytes(), np.uint8) if is_raw else sample
            assert_array_equal(file[f"value/10/{number}"][...], expected, strict=True)


def test_types_that_cannot_be_written(tmp_path):
    with pytest.raises(InputError, match="no typed float16"):
        calibrated(tmp_path, dtype="float16")
    with pytest.raises(InputError, match="Row 2 holds 256 after preprocessing, which uint8"):
        calibrated(tmp_path, dtype="uint8")


def nxp_files(prepared, folder):
    root = prepared.folder / "calibration/nxp" / folder
    return {str(p.relative_to(root)): np.fromfile(p, np.float32) for p in sorted(root.rglob("*.*"))}


@pytest.mark.parametrize("model", [None, ModelInputs(shapes=[(5, 6, 3)], layout="channels_last")])
def test_nxp_test_samples_are_the_same_tensors_transposed(tmp_path, model):
    prepared, stored = calibrated(tmp_path, model, samples=3, formats="nxp")
    first, last = nxp_files(prepared, "calibration"), nxp_files(prepared, "test")
    assert list(first) == list(last) == ["0000.bin", "0001.bin", "0002.bin"]
    assert_array_equal(first["0002.bin"], X[stored["index"][2]].ravel())
    assert_array_equal(last["0002.bin"], X[stored["index"][2]].transpose(1, 2, 0).ravel())


def test_nxp_names(tmp_path):
    arrays = {"x": X[:2], "x1": numbered(2, 4), "y": ["7", "class_1"]}
    prepared, _ = calibrated(tmp_path, None, arrays, formats="nxp", nxp={"input_digits": 4})
    assert list(nxp_files(prepared, "test"))[:3] == [
        "0000/0000.bin",
        "0000/0001.bin",
        "0001/0000.bin",
    ]
    del arrays["x1"]
    nxp = {"names": "labelled", "channels_last": False}
    prepared, _ = calibrated(tmp_path, None, arrays, formats="nxp", nxp=nxp)
    assert list(nxp_files(prepared, "calibration")) == [
        "example_class-1_1_0000_i00.bin", "example_class7_0_0000_i00.bin",
    ]  # fmt: skip
    assert not nxp_files(prepared, "test")


@pytest.mark.parametrize("name", ["7", "a_1_2_b", "../up", "кот", "3_d", "x" * 300, "_5"])
def test_any_label_leaves_the_class_number_readable(name):
    parts = f"example_{label_text(name)}_4_0000_i00.bin".split("_")
    assert next(part for part in parts if part.isdigit()) == "4"
    assert "/" not in label_text(name) and len(label_text(name)) < 100


def test_random_calibration_takes_the_models_shapes_and_warns(tmp_path):
    model = ModelInputs(shapes=[(3, 3, 3), (7,)], layout="channels_last")
    with collecting_warnings() as warnings:
        store_random(model, 9, 0, tmp_path)
    (batch,) = calibration_batches(tmp_path, model)
    assert [x.shape for x in batch.inputs] == [(9, 3, 3, 3), (9, 7)]
    assert "random inputs" in warnings[0]


def skewed(tmp_path, classes=10, seed=0, **spec):
    path = npz(tmp_path, x=numbered(classes * 40, 2), y=np.arange(classes * 40) % classes)
    prepared = run(path, split=ALL, subsets={"participants": 4, "samples": 19, **spec}, seed=seed)
    folder = prepared.subsets()
    record = json.loads((folder / "subsets.json").read_text())
    for participant in record["participants"]:
        with h5py.File(folder / participant["file"]) as file:
            participant |= arrays_of(file["train"])
    return record["participants"], prepared


def test_skewed_subsets_follow_their_recorded_order(tmp_path):
    participants, _ = skewed(tmp_path, 12, weights="user", samples=20)
    for each in participants:
        expected = np.array([6, 6, 2, 2, 2, 2] + [0] * 6)[each["order"]]
        assert_array_equal(np.bincount(each["y"], minlength=12), expected)
        assert_array_equal(each["x"][:, 0], each["index"] * 2)
    orders = [each["order"] for each in participants]
    assert len(set(map(tuple, orders))) == 4
    assert orders == [each["order"] for each in skewed(tmp_path, 12, weights="user", samples=20)[0]]


def test_a_given_order_and_disjoint_subsets(tmp_path):
    spec = {"classes": 5, "order": [4, 2, 0, 1, 3], "participants": 6}
    participants, prepared = skewed(tmp_path, disjoint=True, **spec)
    assert np.bincount(participants[0]["y"]).tolist() == [0, 2, 8, 7, 2]
    assert len({row for each in participants for row in each["index"]}) == 6 * 19
    assert participants[5]["shortfalls"] and prepared.warned("ran short")
    with pytest.raises(InputError, match="No train samples are left for participant 9"):
        skewed(tmp_path, disjoint=True, **spec | {"participants": 20})
    with pytest.raises(InputError, match="each of 0 to 9 once"):
        skewed(tmp_path, order=[0, 1, 2])
    with pytest.raises(InputError, match="the data has 3 classes"):
        skewed(tmp_path, 3)


def test_classes_without_a_calibration_sample_are_counted(tmp_path):
    path = npz(tmp_path, x=numbered(2000, 2), y=np.arange(2000) % 1000)
    for samples, is_warned in ((512, True), (1000, False)):
        prepared = run(path, split={"train": 1}, calibration={"samples": samples, "formats": []})
        prepared.calibrate()
        assert prepared.warned("488 of the 1,000 classes have no calibration sample") == is_warned


def test_a_class_name_that_nxp_cannot_take_is_given_in_both_spellings(tmp_path):
    calibration = {"samples": 2, "formats": "nxp", "nxp": {"names": "labelled"}}
    path = npz(tmp_path, x=numbered(2, 2), y=["class_1", "cat"])
    prepared = run(path, split={"train": 1}, calibration=calibration)
    prepared.calibrate()
    assert prepared.warned('"class_1" is "class-1".') and not prepared.warned('"cat"')
    assert (prepared.folder / "calibration/nxp/calibration/example_class-1_1_0000_i00.bin").exists()
