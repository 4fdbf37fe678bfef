from tests.data.steps import npz, numbered, run
from tinykiln.data.dataset.describe import describe_dataset, inspect_dataset


def described(path):
    return [" ".join(line.split()) for line in describe_dataset(inspect_dataset(path)).splitlines()]


def test_a_source_and_its_prepared_folder(tmp_path):
    path = npz(tmp_path, x=numbered(10, 5, 6, 3), y=["cat"] * 7 + ["dog"] * 3)
    assert described(path) == [
        "format npz",
        "samples 10",
        "input 0 float32 [3, 5, 6], from 0 to 899 (stored channels_last)",
        "classes 2",
        "cat 7",
        "dog 3",
    ]
    lines = described(run(path, preprocess={"step": "scale", "divisor": 899}).folder)
    assert {"splits train 8, val 1, test 1", "input 0 float32 [3, 5, 6], from 0 to 1"} < set(lines)
