"""Tables, in which a row is a sample, and folders of recordings, in which it is a time step."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from tinykiln.base.errors import InputError, listing
from tinykiln.base.notices import track
from tinykiln.config.base import Task
from tinykiln.config.data import ReaderSpec
from tinykiln.data import naming
from tinykiln.data.blocks import TRAIN, Block
from tinykiln.data.dataset.canonical import has_classes
from tinykiln.data.readers import folders
from tinykiln.data.readers.arrays import read_together
from tinykiln.data.readers.columns import Columns
from tinykiln.data.readers.delimited import open_delimited
from tinykiln.data.readers.numpy_files import stored_npy
from tinykiln.data.readers.parquet import open_parquet
from tinykiln.data.readers.table import Rows, Table
from tinykiln.ir.tensor import Array

SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".npy", ".pkl"}


def read_tables(path: Path, spec: ReaderSpec, task: Task) -> Iterator[Block]:
    """One table, or a folder of them, where names such as train.csv tell the splits."""
    if path.is_file():
        return _read_files(path.parent, [folders.Entry(path.name, None)], spec, task, False)
    entries = []
    for entry in folders.list_entries(path, SUFFIXES, labelled=False):
        splits = [naming.SPLIT_WORDS.get(word) for word in naming.plain(entry.name).split("_")]
        split = next((each for each in splits if each is not None), entry.split)
        entries.append(folders.Entry(entry.name, None, split))
    return _read_files(path, sorted(entries, key=lambda e: e.split), spec, task, False)


def read_time_series(folder: Path, spec: ReaderSpec, task: Task) -> Iterator[Block]:
    labelled = has_classes(task) and spec.label is None
    entries = folders.list_entries(folder, SUFFIXES, labelled=labelled)
    return _read_files(folder, entries, spec, task, True)


def _read_files(
    folder: Path, entries: list[folders.Entry], spec: ReaderSpec, task: Task, are_recordings: bool
) -> Iterator[Block]:
    """Rows are counted on from file to file; in a folder of tables, within each split."""
    start, order = 0, None
    for number, entry in enumerate(track("Reading the tables", entries, len(entries))):
        path = folder / entry.name
        if not are_recordings and entry.split != entries[number - 1].split:
            start = 0
        with _open_table(path, spec) as table:
            columns = Columns(table, spec, task, path, is_recording=are_recordings)
            features = [table.names[column] for column in columns.inputs]
            if table.has_header:
                order = order or features
                columns.inputs = _in_order(columns.inputs, features, order, path)
            texts = [columns.group, columns.time, columns.split]
            texts += [columns.label] * has_classes(task)
            for rows in table.rows({column for column in texts if column is not None}):
                block = _block(rows, columns, task, start)
                start += rows.count
                if columns.split is None:
                    block.split = entry.split
                if entry.label is not None:
                    block.labels, block.labels_are_names = np.full(rows.count, entry.label), True
                if are_recordings or len(entries) > 1:
                    block.recordings = np.full(rows.count, number)
                block.are_time_steps = are_recordings
                if table.has_header and task != "forecasting":
                    block.settled = {"inputs": order}
                yield block


def _in_order(columns: list[int], features: list[str], order: list[str], path: Path) -> list[int]:
    """The columns in the first file's order."""
    if features == order:
        return columns
    by_name = dict(zip(map(naming.plain, features), columns, strict=True))
    if len(by_name) != len(order) or by_name.keys() != {*map(naming.plain, order)}:
        raise InputError(
            f"{path} has the features {listing(features)}, and the files before it have "
            f"{listing(order)}. Give all the same columns, or choose some with data.inputs."
        )
    return [by_name[naming.plain(name)] for name in order]


def _block(rows: Rows, columns: Columns, task: Task, start: int) -> Block:
    block = Block([rows.numbers(columns.inputs)], np.arange(start, start + rows.count))
    block.locate = rows.locate
    if columns.label is not None:
        is_class = has_classes(task)
        block.labels = rows.values(columns.label) if is_class else _column(rows, columns.label)
    if columns.group is not None:
        block.groups = rows.values(columns.group)
    if columns.time is not None:
        block.times = _times(rows, columns.time)
    if columns.split is not None:
        block.split = _splits(rows, columns.split)
    block.extras = {name: _column(rows, column) for name, column in columns.extras.items()}
    return block


def _column(rows: Rows, column: int) -> Array:
    values = rows.numbers([column])
    return values[:, 0] if values.shape[1:] == (1,) else values


def _times(rows: Rows, column: int) -> Array | None:
    """Numbers or ISO 8601. Other dates are ambiguous, so the rows keep the file's order."""
    import pandas as pd

    with suppress(ValueError, InputError):
        values = pd.Series(rows.values(column))
        with suppress(ValueError):
            return np.asarray(pd.to_numeric(values.replace(",", ".", regex=True)), np.float64)
        dates = pd.to_datetime(values, format="ISO8601", utc=True)
        return np.asarray(dates.dt.as_unit("us").astype("int64"), np.float64)
    return None


def _splits(rows: Rows, column: int) -> Array:
    splits = np.full(rows.count, TRAIN)
    for place, value in enumerate(rows.values(column)):
        if (word := str(value).strip().lower()) not in naming.SPLIT_WORDS:
            raise InputError(
                f'{rows.locate(place)} is in the split "{value}". Use train, val or test, or '
                "rename that column."
            )
        splits[place] = naming.SPLIT_WORDS[word]
    return splits


@contextmanager
def _open_table(path: Path, spec: ReaderSpec) -> Iterator[Table]:
    with path.open("rb") as file:
        signature = file.read(4)
    if signature[:1] == b"\x80":
        raise InputError(
            f"{path} is a pickle, and loading a DataFrame from one would run code. Convert it: "
            "pandas.read_pickle(path).to_csv(new_path, index=False)."
        )
    with ExitStack() as stack:
        if signature == b"\x93NUM":
            yield _npy_table(path, stack)
        else:
            is_parquet = signature == b"PAR1"
            yield stack.enter_context(
                open_parquet(path) if is_parquet else open_delimited(path, spec)
            )


def _npy_table(path: Path, stack: ExitStack) -> Table:
    """As in TI's tools, the first of several columns is the time."""
    stored = stored_npy(path, stack)
    if len(stored.shape) not in (1, 2) or stored.dtype.kind not in "biuf":
        raise InputError(
            f"{path} holds {list(stored.shape)} of {stored.dtype}, and a recording is numbers as "
            "[time steps, columns]. To use each file as one sample, stack them into one array."
        )
    width = stored.shape[1] if len(stored.shape) == 2 else 1
    headers = ["time" if width > 1 else "1", *map(str, range(2, width + 1))]

    def rows(start: int, array: Array) -> Rows:
        return Rows(
            len(array),
            lambda columns: array[:, list(columns)].astype(np.float64),
            lambda column: array[:, column],
            lambda place: f"{path}, row {start + place}",
        )

    blocks = read_together({"x": stored}, ["x"], path)
    parts = (rows(span.start, read["x"].reshape(-1, width)) for span, read in blocks)
    return Table(headers, [True] * width, False, lambda _: parts)
