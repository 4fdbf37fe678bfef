import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from tests.data.steps import made, numbered, run
from tinykiln.base.errors import InputError
from tinykiln.data.readers import delimited

CLEAN = "a,b,label\n1.5,-2,NA\n1234.25,0.125,été\n3,4e-1,NA\n7.75,8,None\n"
X = np.array([[1.5, -2], [1234.25, 0.125], [3, 0.4], [7.75, 8]], np.float32)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, text, data=None, **config):
    (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return run(tmp_path / "data.csv", data, **config)


AS_SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1234", "1.234"),
    "quoted thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "typographic minus": CLEAN.replace("-2", "\u22122"),
    "accountants' minus": CLEAN.replace("-2", "(2)"),
    "full-width digits": CLEAN.replace("1.5", "\uff11\uff0e\uff15"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "units row": CLEAN.replace("label\n", "label\nm/s²,[kg],-\n"),
    "separator hint": "sep=;\n" + EUROPEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "title": "Export of 3 May, sensor 2\n\n" + CLEAN,
    "padded title": "Measurements;;\nDate;2024-05-03;\n;;\n" + EUROPEAN,
    "comments": "# made by hand\n" + CLEAN.replace("3,4", "# checked\n3,4"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "header case": CLEAN.replace("a,b,label", "A,B, LABEL "),
    "label case": CLEAN.replace("4e-1,NA", "4e-1,na"),
    "header twice": CLEAN.replace("3,4", "a,b,label\n3,4"),
    "row numbers": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "numbered header": CLEAN.replace("a,b", "0,1"),
    "no header": CLEAN.partition("\n")[2],
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
}


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, text):
    prepared = read(tmp_path, text)
    assert_array_equal(prepared["x"], X)
    assert prepared.facts.class_names == ["NA", "None", "été"]
    assert prepared["y"].tolist() == [0, 2, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.125", ""), 'data.csv, line 3, column "b", is empty'),
        (CLEAN.replace("0.125", "NaN"), 'line 3, column "b", holds "NaN"'),
        (CLEAN.replace("1.5", "oops"), 'line 2, column "a", holds "oops", which is not a number'),
        (CLEAN.replace("7.75", "7_5"), 'line 5, column "a"'),
        ("1,oops,3\n4,5,6\n7,8,9\n", 'line 1, column "2"'),
        (CLEAN.replace("3,4e-1,NA", "3,4,5,NA"), "line 4, has a value outside"),
        (CLEAN.replace("3,4e-1,NA", "3,4"), "line 4 has no label"),
        (CLEAN.replace("-2,NA", '-2,"NA'), "line 2.*quote"),
        (EUROPEAN.replace("7,75", "7.75"), 'line 5, column "a", holds "7.75", and the decimal'),
        ("a;label\n1,234;0\n2,500;1\n", r'line 2, column "a", holds "1,234", .* data.decimal'),
        ("a;label\n987;0\n1.234;1\n", r"line 3.*1.234 or 1234. Set data.decimal"),
        ("value\n1,5\n2,25\n", "line 2, can be two whole numbers"),
        ("a,label,class\n1,2,3\n", "several columns that could be the label"),
        ("a,a,label\n1,2,3\n", 'two columns named "a"'),
        ("a,label\n1,0.5\n2,1.5\n", "task: regression"),
        ("a,b,label\n", "no rows"),
        (CLEAN.replace("-2,NA", "-2,\x1b[1mNA"), "line 2, holds a control character"),
    ],
)
def test_broken_or_ambiguous_files_name_the_file_the_row_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_settings_settle_what_a_file_does_not(tmp_path):
    text = "a;класс\n1,234;кот\n2,500;пёс\n".encode("cp1251")
    prepared = read(tmp_path, text, {"decimal": ".", "encoding": "cp1251", "label": "КЛАСС"})
    assert prepared["x"].ravel().tolist() == [1234, 2500]
    assert prepared.facts.class_names == ["кот", "пёс"]


def test_doubtful_readings_are_never_silent(tmp_path):
    assert read(tmp_path, "value\n1,5\n2,25\n", {"decimal": ","})["x"].tolist() == [[1.5], [2.25]]
    assert read(tmp_path, "a;label\n1.234;0\n2.500;1\n").warned("read as decimal marks")
    assert read(tmp_path, "a,label\n1,0\n2,1\n3,nan\n").warned("numbers but for nan")
    assert read(tmp_path, "a,label\n1,cat\n2,cat.\n").warned("only by punctuation")


def test_a_long_table_streams_and_counts_its_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CELLS_PER_BLOCK", 100)
    lines = ["a;y", *(f"{row};{row % 2}" for row in range(500)), "0,5;1"]
    assert read(tmp_path, "\n".join(lines))["x"].ravel().tolist() == [*range(500), 0.5]
    lines[400] = "x;1"
    with pytest.raises(InputError, match="line 401"):
        read(tmp_path, "\n".join(lines))


def test_columns_that_are_not_features(tmp_path):
    rows = [f"{n},2024-01-0{n + 1},{n % 2},{n}.5,1,2,fine,walk" for n in range(4)]
    prepared = read(tmp_path, "\n".join(["id,Timestamp,Subject ID,x,y,z,note,activity", *rows]))
    assert prepared["x"][1].tolist() == [1.5, 1, 2]
    assert prepared["group"].tolist() == [0, 1, 0, 1]
    assert prepared.facts.class_names == ["walk"]
    assert prepared.warned("id, note")


def test_a_subject_is_one_group_however_it_is_typed(tmp_path):
    prepared = read(tmp_path, "a,subject,y\n1,Zoé,0\n2,bob,1\n3, ZOE\u0301,0\n")
    assert prepared["group"].tolist() == [1, 0, 1]


def test_what_numpy_and_pandas_write(tmp_path):
    table = np.column_stack([numbered(6, 4), np.arange(6) % 2])
    np.savetxt(tmp_path / "data.txt", table, header="a b c d label")
    prepared = run(tmp_path / "data.txt", {"shape": [1, 2, 2]})
    assert_array_equal(prepared["x"], numbered(6, 1, 2, 2))
    assert prepared["y"].tolist() == [0, 1] * 3
    numbers = read(tmp_path, "0,1,2\n5,6,1\n7,8,0\n", {"label": -1})
    assert (numbers["x"].tolist(), numbers["y"].tolist()) == ([[5, 6], [7, 8]], [1, 0])


def test_regression_targets_and_a_split_column(tmp_path):
    text = "a;price;Split\n1;0,5;Train\n2;1,5;test\n3;2,5;validation\n"
    prepared = read(tmp_path, text, {"label": "price"}, task="regression")
    assert {name: split["y"].tolist() for name, split in prepared.splits.items()} == {
        "train": [0.5], "test": [1.5], "val": [2.5],
    }  # fmt: skip


def test_test_tables_are_matched_by_column_and_class_name(tmp_path):
    folder = made(tmp_path / "set")
    (folder / "train.csv").write_text(CLEAN, encoding="utf-8")
    (folder / "test.csv").write_text("Label,B,A\nNone,2,1\n")
    for prepared in (run(folder), run(folder / "train.csv", {"test_path": folder / "test.csv"})):
        assert prepared.splits["test"]["x"].tolist() == [[1, 2]]
        assert prepared.splits["test"]["y"].tolist() == [1]


def test_parquet(tmp_path):
    path = tmp_path / "data.parquet"
    labels = pa.array(["NA", "été", "NA", "None"]).dictionary_encode()
    pq.write_table(pa.table({"a": X[:, 0], "b": X[:, 1], "Class": labels}), path, row_group_size=3)
    assert_array_equal(run(path)["x"], X)
    assert run(path)["y"].tolist() == [0, 2, 0, 1]
    pq.write_table(pa.table({"signal": numbered(4, 2, 9).tolist(), "y": [0, 1, 0, 1]}), path)
    assert_array_equal(run(path)["x"], numbered(4, 2, 9))
    pq.write_table(pa.table({"a": [1.0, 2.0, None], "y": [0, 1, 0]}), path)
    with pytest.raises(InputError, match='row 2, column "a", is empty'):
        run(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="Cannot read"):
        run(path)
