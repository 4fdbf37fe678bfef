"""Columns told by their values, dates in any spelling, and lines as loggers write them."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.data.steps import made, npz, run
from tinykiln.base.errors import InputError
from tinykiln.data.readers import delimited

ROWS = 40
STEPS = np.arange(ROWS)
RNG = np.random.default_rng(0)
SIGNAL = RNG.normal(size=(ROWS, 3)).round(3)
UNEVEN = np.cumsum(RNG.integers(1, 30, ROWS))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "MAX_BLOCK_ROWS", 16)


def table(folder, **columns):
    pd.DataFrame(columns).to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


def text(folder, lines):
    (folder / "data.csv").write_text("".join(f"{line}\n" for line in lines))
    return folder / "data.csv"


def recordings(folder, header=True, **more):
    for name in "ab":
        frame = pd.DataFrame({**more, **dict(zip("xyz", SIGNAL.T, strict=True))})
        frame.to_csv(made(folder / "set" / name) / "1.csv", index=False, header=header)
    return folder / "set"


CLOCKS = {
    "seconds": {"Zeit": STEPS / 100},
    "rows": {"n": STEPS + 1},
    "jitter": {"k": STEPS * 100 + RNG.integers(0, 9, ROWS)},
    "wrapping": {"packet": (STEPS + 240) % 256},
    "coarse": {"when": 1_700_000_000 + STEPS // 7},
    "uneven": {"millis": UNEVEN},
    "beside the time": {"time": UNEVEN * 10**6, "dauer": UNEVEN / 1000},
}


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
def test_a_column_that_only_counts_is_no_channel(tmp_path, clock):
    prepared = run(recordings(tmp_path, **clock))
    assert_allclose(prepared["x"][0], SIGNAL.T, rtol=1e-6)
    assert list(clock)[-1] in prepared.facts.understood["Ignored"]


def test_a_clock_needs_no_header_and_a_rising_signal_stays(tmp_path):
    assert run(recordings(tmp_path, header=False, t=UNEVEN))["x"].shape == (2, 3, ROWS)
    distance = run(recordings(tmp_path, distance=UNEVEN))
    assert distance["x"].shape == (2, 4, ROWS)
    assert distance.warned("kept as channels: distance")
    ramp = np.r_[STEPS[:20], SIGNAL[20:, 0]]
    assert run(recordings(tmp_path, ramp=ramp))["x"].shape == (2, 4, ROWS)
    assert run(recordings(tmp_path, n=STEPS), {"inputs": ["n", "x"]})["x"].shape == (2, 2, ROWS)


def test_a_tables_counter_is_no_feature_but_a_sorted_column_is(tmp_path):
    path = table(tmp_path, nr=STEPS, size=np.sort(SIGNAL[:, 0]), b=SIGNAL[:, 1], label=STEPS % 2)
    assert run(path).facts.settings["inputs"] == ["size", "b"]


@pytest.mark.parametrize("classes", [STEPS % 3, STEPS // 17], ids=["mixed", "sorted"])
def test_a_column_that_repeats_the_label_is_no_feature(tmp_path, classes):
    flags = {f"is{n}": (classes == n).astype(int) for n in range(3)}
    nearly = np.r_[classes[:-1], 7]
    path = table(
        tmp_path, a=SIGNAL[:, 0], code=9 - classes, nearly=nearly, same=1, **flags,
        label=np.array(["sit", "run", "lie"])[classes],
    )  # fmt: skip
    prepared = run(path)
    assert prepared.facts.settings["inputs"] == ["a", "nearly", "same"]
    assert prepared.warned("only repeat the label, and are not features: code, is0, is1, is2")


def test_a_trait_of_one_class_stays_and_a_copy_of_a_target_goes(tmp_path):
    path = table(tmp_path, a=SIGNAL[:, 0], wings=(STEPS % 3 == 0) * 1, label=STEPS % 3)
    assert run(path).facts.settings["inputs"] == ["a", "wings"]
    path = table(tmp_path, a=SIGNAL[:, 0], price=SIGNAL[:, 1], target=SIGNAL[:, 1])
    assert run(path, task="regression").facts.settings["inputs"] == ["a"]


@pytest.mark.parametrize("name", ["y", "category"])
def test_a_label_with_an_ambiguous_name_is_said_aloud(tmp_path, name):
    path = table(tmp_path, x=SIGNAL[:, 0], **{name: STEPS % 5})
    assert run(path).warned(f'"{name}" is taken for the label. Set data.label')
    assert not run(path, {"label": name}).warnings


def test_the_label_column_of_recordings_in_one_folder_counts(tmp_path):
    table(made(tmp_path / "set/logs"), a=SIGNAL[:, 0], label=np.where(STEPS < 20, "sit", "run"))
    assert run(tmp_path / "set").facts.class_names == ["run", "sit"]


@pytest.mark.parametrize("blank", ["", " ", "NaN"])
def test_a_blank_group_is_an_error_with_its_line(tmp_path, blank):
    with pytest.raises(InputError, match="line 3 has no group"):
        run(text(tmp_path, ["a,label,subject", "1,0,s1", f"2,1,{blank}", "3,0,s2"]))
    with pytest.raises(InputError, match='row 1 of "subject" has no group'):
        run(npz(tmp_path, x=SIGNAL[:3], subject=[1, np.nan, 2]))


ORDER = RNG.permutation(ROWS)
MOMENTS = [datetime(2023, 12, 1) + timedelta(hours=53 * int(n)) for n in ORDER]
NEWEST = np.flatnonzero(ORDER >= 36).tolist()


def newest(path, data=None):
    return run(path, data, split={"by": "time"}).splits["test"]["index"].tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%d-%m-%y", "%y/%m/%d", "%d %b %Y",
        "%B %d, %Y", "%m/%d/%y %I:%M %p", "%d-%b-%y", "%Y%m%d", "%d%m%Y", "%a %b %d %H:%M:%S %Y",
        "%Y-%m-%dT%H:%M:%S+01:00", "%Y.%m.%d", "%Y-%m-%d %H:%M:%S,%f",
    ],
)  # fmt: skip
def test_dates_in_any_usual_spelling_order_a_time_split(tmp_path, spelling):
    dates = [moment.strftime(spelling) for moment in MOMENTS]
    assert newest(table(tmp_path, date=dates, a=SIGNAL[:, 0])) == NEWEST


def test_dates_under_any_name_in_two_columns_in_parquet_and_in_arrays(tmp_path):
    days, clocks = ([f"{m:{form}}" for m in MOMENTS] for form in ("%d.%m.%Y", "%H:%M:%S"))
    assert newest(table(tmp_path, Datum=days, a=SIGNAL[:, 0])) == NEWEST
    assert newest(table(tmp_path, time=clocks, day=days, a=SIGNAL[:, 0])) == NEWEST
    assert newest(table(tmp_path, k=ORDER, a=SIGNAL[:, 0]), {"time": "k"}) == NEWEST
    for values in (MOMENTS, days, [moment.date() for moment in MOMENTS]):
        pd.DataFrame({"seen": values, "a": SIGNAL[:, 0]}).to_parquet(tmp_path / "data.parquet")
        assert newest(tmp_path / "data.parquet") == NEWEST
    for values in (days, np.array(days, "S"), np.array(MOMENTS, "datetime64[s]")):
        assert newest(npz(tmp_path, x=SIGNAL, date=values)) == NEWEST


def test_a_time_split_without_times_says_so(tmp_path):
    path = table(tmp_path, recorded=45_000 + ORDER, a=SIGNAL[:, 0])
    assert run(path, split={"by": "time"}).warned("under data.time")
    assert not run(path, {"time": False}, split={"by": "time"}).warned("data.time")


def test_day_and_month_are_told_by_the_whole_file_or_asked_for(tmp_path):
    dates = [f"{1 + n % 12:02}/{1 + n // 12:02}/2024" for n in ORDER]
    path = table(tmp_path, date=dates, a=SIGNAL[:, 0])
    assert run(path).facts.rows == ROWS
    with pytest.raises(InputError, match=r"day and the month cannot be told apart.*date_format"):
        newest(path)
    assert newest(path, {"date_format": "%d/%m/%Y"}) == NEWEST
    assert newest(path, {"time": False}) == [36, 37, 38, 39]
    dates = [f"{1 + n % 12:02}/{1 + n // 12:02}/2024" for n in range(ROWS - 1)]
    assert newest(table(tmp_path, date=[*dates, "13/01/2024"], a=SIGNAL[:, 0])) == [35, 36, 37, 38]


@pytest.mark.parametrize("odd", ["", "soon", "2024-02-30"])
def test_a_time_that_cannot_be_read_stops_a_time_split(tmp_path, odd):
    dates = [f"{moment:%Y-%m-%d}" for moment in MOMENTS]
    dates[20] = odd
    with pytest.raises(InputError, match=f'line 22 has the time "{odd}"'):
        newest(table(tmp_path, date=dates, a=SIGNAL[:, 0]))


@pytest.mark.parametrize("label", ["#", "#1", "# 2", "# of keys", "//", "%", "```"])
def test_a_value_that_looks_like_a_comment_is_a_value(tmp_path, label):
    lines = ["# logged by hand", "label,a,b", f"{label},1,2", "x,3,4", "# checked, all fine"]
    prepared = run(text(tmp_path, [*lines, f"{label},5,7", f"{label},2,2"]))
    assert prepared["x"].tolist() == [[1, 2], [3, 4], [5, 7], [2, 2]]
    assert sorted(prepared.facts.class_names) == sorted([label, "x"])


def test_a_row_that_is_commented_out_is_left_out_aloud(tmp_path):
    prepared = run(text(tmp_path, ["a,b,label", "1,2,0", "# 3,4,1", "5,7,1"]))
    assert prepared["x"].tolist() == [[1, 2], [5, 7]]
    assert prepared.warned("left out as comments")


def logged(folder, form):
    return text(folder, (form.format(*row, n=n) for n, row in enumerate(SIGNAL)))


@pytest.mark.parametrize(
    "form",
    [
        "14:02:11.{n:03} -> {},{},{}", "9:02:{n:02}.100 > {}\t{}\t{}", "[14:02:{n:02}] {} {} {}",
        "[2024-01-01 14:02:11.{n:03}] {};{};{}", "{},{},{};", "{},{},{},;", "{} {} {};",
        "{};{};{},",
    ],
)  # fmt: skip
def test_serial_prefixes_and_line_ends_are_read(tmp_path, form):
    assert_allclose(run(logged(tmp_path, form))["x"], SIGNAL, rtol=1e-6)


@pytest.mark.parametrize(
    ("form", "prefix"),
    [
        ("I (1{n}) imu: {},{},{}", r"I \(10\) imu: "),
        ("x:{},y:{},z:{}", "x:"),
        ("acc={},{},{}", "acc="),
        ("[{}, {}, {}]", r"\["),
        ("14:02:11.{n:03} {},{},{}", "14:02:11.000 "),
    ],
)
def test_other_prefixes_are_named(tmp_path, form, prefix):
    with pytest.raises(InputError, match=f'after the prefix "{prefix}"'):
        run(logged(tmp_path, form))


def test_a_row_of_totals_is_no_sample(tmp_path):
    a, b = np.vstack([SIGNAL[:, :2], SIGNAL[:, :2].sum(axis=0)]).T
    prepared = run(
        table(tmp_path, a=a, b=b, c=[*UNEVEN % 7, sum(UNEVEN % 7)], label=[*"ab" * 20, "Total"])
    )
    assert (prepared.facts.rows, prepared.facts.class_names) == (ROWS, ["a", "b"])
    assert prepared.warned("sum of the rows above")
