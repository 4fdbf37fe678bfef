"""Splits, classes and groups in folders, in file names, and in files beside the samples."""

import numpy as np
import pytest
from PIL import Image

from tests.data.steps import made, run
from tinykiln import InputError, Pipeline
from tinykiln.cli.starter import suggest


def pictures(root, names):
    """Each picture's pixels are its place in `names`."""
    for number, name in enumerate(names):
        made((root / name).parent)
        Image.new("L", (8, 8), number).save(root / name)
    return root


def tables(root, files):
    for name, rows in files.items():
        made((root / name).parent)
        if isinstance(rows, str):
            (root / name).write_text(rows)
        else:
            np.savetxt(root / name, rows, "%g", "," if name.endswith(".csv") else " ")
    return root


def noise(rows, columns=3, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns)).round(3)


def labels_by_picture(prepared):
    names = prepared.facts.class_names
    return {
        int(x.flat[0]): (name, names[y])
        for name, split in prepared.splits.items()
        for x, y in zip(split["x"], split["y"], strict=True)
    }


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/{}", "test_set/{}"),
        ("Train Data/{}", "TestData/{}"),
        ("trainimages/{}", "testimages/{}"),
        ("train2017/{}", "test2017/{}"),
        ("archive/pets v2/train/{}", "archive/pets v2/test/{}"),
        ("test_export/train/{}", "test_export/test/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("train/images/{}", "test/images/{}"),
        ("{}/train", "{}/test"),
        ("train_{}", "test_{}"),
        ("train/{}", "unseen/{}"),
        ("lernen/{}", "test/{}"),
    ],
)
def test_split_folders_however_they_are_spelled_or_wrapped(tmp_path, train, test):
    names = [f"{top.format(c)}/1.png" for top in (train, test) for c in ("cat", "dog")]
    prepared = run(pictures(tmp_path / "set", names), split={"train": 1})
    assert labels_by_picture(prepared) == {
        0: ("train", "cat"), 1: ("train", "dog"), 2: ("test", "cat"), 3: ("test", "dog"),
    }  # fmt: skip
    assert prepared.warned("is taken for the") == ("unseen" in test or "lernen" in train)


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["bus", "train"], ["bus", "train"]),
        (["train/bus", "train/train", "test/train"], ["bus", "train"]),
        (["classes/test", "classes/train"], ["test", "train"]),
        (["freight_train", "model_train"], ["freight_train", "model_train"]),
        (["download/cat", "download/dog"], ["cat", "dog"]),
        (["cat/test1", "cat/test2", "dog/test3"], ["cat", "dog"]),
    ],
)
def test_classes_are_not_taken_for_splits_nor_wrappers_for_classes(tmp_path, folders, classes):
    root = pictures(tmp_path / "set", [f"{folder}/1.png" for folder in folders])
    assert run(root, split={"train": 1}).facts.class_names == classes


def test_a_split_beside_a_folder_of_no_known_name_is_no_class_in_silence(tmp_path):
    names = [f"{folder}/{number}.png" for folder in ("train", "holdout") for number in range(10)]
    prepared = run(pictures(tmp_path / "data", names))
    assert prepared.warned('"train" may name a split')


def test_folders_that_may_be_splits_or_subjects_are_named(tmp_path):
    names = [f"{top}/{c}/1.png" for top in ("ann", "bob") for c in ("cat", "dog")]
    root = pictures(tmp_path / "set", names)
    assert run(root).warned('data.names: "{group}/{label}/*"')
    prepared = run(root, {"names": "{group}/{label}/*"})
    assert (prepared["y"].tolist(), prepared["group"].tolist()) == ([0, 1, 0, 1], [0, 0, 1, 1])
    names = ["train/a/1.png", "train/b/1.png", "test/a/1.png", "predict/1.png"]
    prepared = run(pictures(tmp_path / "other", names))
    assert prepared.facts.rows == 3
    assert "predict/1.png" in prepared.facts.understood["Ignored"]


@pytest.mark.parametrize(
    ("form", "pattern", "groups"),
    [
        ("{c}.{n}", "{label}.*", 0),
        ("{c}{n}", "{label}*", 0),
        ("img-{n}-{c}", "*-*-{label}", 0),
        ("{c}_s0{s}_{n}", "{label}_{group}_*", 3),
        ("user{s} {c} ({n})", "{group} {label} *", 3),
        ("{k}_{who}_{n}", "{label}_{group}_*", 3),
    ],
)
def test_labels_in_file_names_are_suggested_and_read(tmp_path, form, pattern, groups):
    names = [
        form.format(c=("idle", "wave")[n % 2], k=n % 2, s=n % 3, who="abc"[n % 3] * 3, n=n) + ".png"
        for n in range(12)
    ]
    root = pictures(tmp_path / "set", names)
    assert run(root).warned(f'data.names: "{pattern}"')
    assert suggest({"data.path": root}).values["data.names"] == pattern
    prepared = run(root, {"names": pattern})
    assert (prepared["y"] == prepared["x"][:, 0, 0, 0] % 2).all()
    assert prepared.facts.groups == groups


def test_labels_of_several_words_and_a_table_for_each_class(tmp_path):
    root = pictures(
        tmp_path / "a", [f"{c}_{n}.png" for c in ("great_dane", "pug") for n in range(3)]
    )
    assert run(root).warned('data.names: "{label}_{number}*"')
    assert run(root, {"names": "{label}_{number}*"}).facts.class_names == ["great_dane", "pug"]
    root = tables(tmp_path / "b", {"idle.csv": noise(9), "wave.csv": noise(5, seed=1)})
    assert run(root, {"names": "{label}"}).facts.class_counts == [9, 5]


def test_names_that_only_count_show_no_pattern(tmp_path):
    names = [f"{split}/images/{n}.png" for split in ("train", "test") for n in range(4)]
    assert run(pictures(tmp_path / "set", names)).facts.suggested_names is None


def test_names_give_recordings_their_labels_splits_and_targets(tmp_path):
    names = ["10_train_1.csv", "2_train_2.csv", "2_Testing_3.csv"]
    root = tables(tmp_path / "set", {name: noise(9, seed=n) for n, name in enumerate(names)})
    data = {"names": "{label}_{split}_*"}
    for task in ("classification", "regression"):
        splits = run(root, data, task=task, split={"train": 1}).splits
        assert (splits["train"]["y"].tolist(), splits["test"]["y"].tolist()) == ([10, 2], [2])
        assert splits["test"]["x"].shape == (1, 3, 9)


def test_names_that_do_not_fit_or_fit_in_two_ways_are_named(tmp_path):
    root = pictures(tmp_path / "set", ["sit_down_1.png", "sit_up_1.png", "walk_1.png"])
    assert run(root, {"names": "{label}_*"}).warned('sit_down_1.png gives the label "sit"')
    with pytest.raises(InputError, match=r"sit_down_1.png does not fit data.names"):
        run(root, {"names": "{label}-*"})
    with pytest.raises(InputError, match="at most once"):
        Pipeline.load(None, {"data.path": root, "data.names": "{lable}_*"})


Y = np.arange(12) % 3


@pytest.mark.parametrize(
    ("samples", "labels", "content"),
    [
        ("X_{}.csv", "y_{}.csv", np.eye(3)[Y]),
        ("X_{}.csv", "y_{}.csv", Y),
        ("X_{}.csv", "y_{}.csv", "Export\n\nlabel\n" + "a\nb c\0\nd e\n" * 3 + "a\nb c\nd e\n"),
        (
            "{}_data.csv",
            "{}_labels.csv",
            "Id,Kind\n" + "".join(f"{n},{y}\n" for n, y in enumerate(Y)),
        ),
        ("har/{0}/X_{0}.txt", "har/{0}/y_{0}.txt", Y),
        ("export/{}.csv", "export/{}-answers.csv", np.eye(3)[Y]),
    ],
)
def test_label_files_beside_tables_are_labels(tmp_path, samples, labels, content):
    files = {}
    for seed, split in enumerate(("train", "test")):
        files |= {samples.format(split): noise(12, seed=seed), labels.format(split): content}
    prepared = run(tables(tmp_path / "set", files), split={"train": 1})
    for seed, split in enumerate(("train", "test")):
        np.testing.assert_allclose(prepared.splits[split]["x"], noise(12, seed=seed), rtol=1e-6)
        assert prepared.splits[split]["y"].tolist() == Y.tolist()


def test_groups_beside_tables_and_labels_beside_recordings(tmp_path):
    files = {"X.csv": noise(12), "y.csv": Y, "subjects.csv": np.arange(12) // 4}
    assert run(tables(tmp_path / "a", files))["group"].tolist() == [0] * 4 + [1] * 4 + [2] * 4
    files = {f"files/run{n}.csv": noise(8, seed=n) for n in range(2)}
    files |= {f"files/run{n}_labels.csv": "sit\n" * 4 + "walk\n" * 4 for n in range(2)}
    prepared = run(
        tables(tmp_path / "b", files), preprocess={"step": "window", "size": 4}, split={"train": 1}
    )
    assert (prepared["x"].shape, prepared["y"].tolist()) == ((4, 3, 4), [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("id,label\n1,0\n2,1\n", r"labels.csv has no row for .*data.csv, line 4"),
        ("id,label\n1,0\n2,1\n3,0\n4,1\n", "labels.csv has more rows"),
        ("id,label\n1,0\n3,1\n2,0\n", r'has "3" where .*line 3 has "2"'),
        ("id,label\n1,0\n2,\n3,0\n", r"labels.csv, line 3 has no label"),
    ],
)
def test_label_files_that_do_not_match_their_samples(tmp_path, labels, message):
    root = tables(tmp_path / "set", {"data.csv": "id,a\n1,.5\n2,.7\n3,.1\n", "labels.csv": labels})
    with pytest.raises(InputError, match=message):
        run(root)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,label\n", "{n}.png,{c}"),
        ("id;breed\n", "{n};{c}"),
        ("", "C:\\x\\images\\{n}.png,{c}"),
    ],
)
def test_a_list_of_the_files_gives_their_labels(tmp_path, header, row):
    root = pictures(tmp_path / "set", [f"images/{n}.png" for n in range(5)])
    rows = (row.format(n=n, c=("cat", "dog")[n % 2]) + "\n" for n in (3, 0, 2, 1))
    prepared = run(tables(root, {"index.csv": header + "".join(rows)}), split={"train": 1})
    assert labels_by_picture(prepared) == {n: ("train", ("cat", "dog")[n % 2]) for n in range(4)}
    assert prepared.warned("index.csv does not list are left out: images/4.png")


@pytest.mark.parametrize("place", ["", "logs/"])
def test_a_list_beside_recordings_is_no_recording(tmp_path, place):
    files = {f"{place}r{n}.csv": noise(9, seed=n) for n in range(4)}
    files[f"{place}overview.csv"] = "file,activity,user,split\n" + "".join(
        f"r{n}.csv,{'ab'[n % 2]},{n // 2},{('train', 'test')[n // 2]}\n" for n in range(4)
    )
    test = run(tables(tmp_path / "set", files)).splits["test"]
    assert (test["x"].shape, test["y"].tolist(), test["group"].tolist()) == (
        (2, 3, 9),
        [0, 1],
        [1, 1],
    )


def test_annotations_of_recordings_are_no_recordings(tmp_path):
    files = {f"{c}/{n}.csv": noise(9, seed=n) for c in "ab" for n in range(3)}
    files |= {f"{c}/{n}.txt": noise(2) for c in "ab" for n in range(3)}
    prepared = run(
        tables(tmp_path / "set", files | {"a/labels.csv": noise(9), "classes.txt": "a\n"})
    )
    assert prepared["x"].shape == (6, 3, 9)


def test_a_table_of_no_split_among_others_is_named(tmp_path):
    root = tables(tmp_path / "set", {"train.csv": noise(9), "holdout.csv": noise(9, seed=1)})
    assert run(root).warned("holdout.csv names no split")


def test_annotations_of_pictures_are_no_samples_in_silence(tmp_path):
    root = pictures(tmp_path / "boxes", [f"images/{n}.png" for n in range(3)])
    tables(root, {f"labels/{n}.txt": "0 .5 .5 .2 .2\n" for n in range(3)} | {"classes.txt": "a\n"})
    prepared = run(root)
    assert (prepared.facts.format, prepared.facts.rows) == ("images", 3)
    assert prepared.warned("of other kinds are left out: classes.txt, labels/0.txt")
    names = [f"{top}/{n}.png" for top in ("images", "masks") for n in range(3)]
    assert run(pictures(tmp_path / "masks", names)).warned('"masks" is taken for a class')
    names = [f"a/{n}{ending}.png" for ending in ("", "_seg") for n in range(3)]
    assert run(pictures(tmp_path / "twins", names)).warned("but for the ending seg")
