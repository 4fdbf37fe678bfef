"""Tables, in which a row is a sample, and folders of recordings, in which it is a time step."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tinykiln.base.errors import InputError, listing
from tinykiln.base.notices import track, warn
from tinykiln.config.base import Task
from tinykiln.config.data import ReaderSpec
from tinykiln.data import naming
from tinykiln.data.blocks import TRAIN, Block
from tinykiln.data.dataset.canonical import has_classes
from tinykiln.data.notes import note
from tinykiln.data.readers.columns import Columns
from tinykiln.data.readers.dates import Clock
from tinykiln.data.readers.entries import count_classes, list_entries, names_to_suggest
from tinykiln.data.readers.file_names import stem
from tinykiln.data.readers.folders import Entry
from tinykiln.data.readers.label_files import Beside, pair_tables
from tinykiln.data.readers.survey import Survey
from tinykiln.data.readers.table import Rows
from tinykiln.data.readers.table_files import SUFFIXES, open_table
from tinykiln.ir.tensor import Array

MIN_SUMMED_ROWS = 4


def read_tables(path: Path, spec: ReaderSpec, task: Task) -> Iterator[Block]:
    """One table, or a folder of them, where names such as train.csv tell the splits."""
    if path.is_file():
        return _Files(path.parent, [Entry(path.name, None)], spec, task, False).blocks()
    entries = list_entries(path, SUFFIXES, spec, task, has_class_folders=False)
    if "{split}" not in (spec.names or ""):
        entries = _split_by_name(entries)
    entries = sorted(pair_tables(path, entries, spec), key=lambda entry: entry.split)
    return _Files(path, entries, spec, task, False).blocks()


def _split_by_name(entries: list[Entry]) -> list[Entry]:
    splits = [naming.split_of(stem(entry.name).rpartition("/")[2]) for entry in entries]
    pairs = list(zip(entries, splits, strict=True))
    named = [entry.name for entry, split in pairs if split is not None]
    if named and all(entry.split == TRAIN for entry in entries):
        note("Splits", f"the file names {listing(named, 4)}")
        if unnamed := [entry.name for entry, split in pairs if split is None]:
            warn(
                f"{listing(unnamed, 3)} names no split, as other tables do, and counts as training "
                "data. If it is the test split, give it as data.test_path."
            )
    return [entry if split is None else replace(entry, split=split) for entry, split in pairs]


def read_time_series(folder: Path, spec: ReaderSpec, task: Task) -> Iterator[Block]:
    by_folder = has_classes(task) and spec.label is None
    entries = list_entries(folder, SUFFIXES, spec, task, has_class_folders=by_folder)
    return _Files(folder, pair_tables(folder, entries, spec), spec, task, True).blocks()


@dataclass(frozen=True, eq=False)
class _Part:
    block: Block
    features: list[str]
    times: Array | None
    """As the file has them."""


class _Files:
    def __init__(
        self, folder: Path, entries: list[Entry], spec: ReaderSpec, task: Task, are_recordings: bool
    ) -> None:
        self.folder, self.entries, self.spec, self.task = folder, entries, spec, task
        self.are_recordings = are_recordings
        self.has_several_classes = count_classes(entries) > 1
        self.order: list[str] | None = None
        self.has_label_column = False

    def blocks(self) -> Iterator[Block]:
        clock = Clock(self.spec.date_format)
        kept = self._survey(clock)
        has_labels = self.has_several_classes or self.has_label_column
        pattern = None
        if self.are_recordings or not has_labels:
            pattern = names_to_suggest(self.entries, self.spec, self.task, has_labels=has_labels)
        for part in self._parts("Reading the tables"):
            block, features = part.block, part.features
            if kept is not None and len(features) == len(kept):
                block.inputs, features = (
                    [block.inputs[0][:, kept]],
                    np.array(features)[kept].tolist(),
                )
            if (self.order or kept is not None) and self.task != "forecasting":
                block.settled = {"inputs": features}
            if part.times is not None and block.locate:
                block.times = clock.seconds(part.times, block.locate)
            if clock.problem:  # It is kept in the store, so it names a file only within its folder.
                lone = str(self.folder / self.entries[0].name) * (len(self.entries) == 1)
                problem = clock.problem.replace(lone or f"{self.folder}/", "The table" * bool(lone))
                block.time_problem = problem
            block.suggested_names = pattern
            yield block

    def _survey(self, clock: Clock) -> Array | None:
        """Read ahead until the dates and the features are certain. Returns which of those stay."""
        survey = None
        with closing(self._parts("Looking at the columns")) as parts:
            for part in parts:
                survey = survey or Survey(part.features, self.task)
                if part.times is not None:
                    clock.observe(part.times)
                    part.block.times = part.times if part.times.dtype.kind == "f" else None
                if not self.spec.inputs:
                    survey.add(part.block)
                if not (clock.is_in_doubt or (survey.has_suspects and not self.spec.inputs)):
                    break
        if survey is None or self.spec.inputs:
            return None
        kept = survey.features()
        return None if kept.all() else kept

    def _parts(self, doing: str) -> Generator[_Part]:
        """Rows are counted on from file to file; in a folder of tables, within each split."""
        start, entries = 0, self.entries
        for number, entry in enumerate(track(doing, entries, len(entries))):
            if not self.are_recordings and entry.split != entries[number - 1].split:
                start = 0
            for part in self._read(entry):
                count = len(part.block.index)
                part.block.index = np.arange(start, start := start + count)
                if self.are_recordings or len(entries) > 1:
                    part.block.recordings = np.full(count, number)
                part.block.are_time_steps = self.are_recordings
                yield part

    def _read(self, entry: Entry) -> Iterator[_Part]:
        path, spec, task = self.folder / entry.name, self.spec, self.task
        with ExitStack() as stack:
            table = stack.enter_context(open_table(path, spec))
            beside = {}
            for role, name in (entry.beside or {}).items():
                given = getattr(spec, role)
                if given is False or given in table.names:
                    note("Ignored", f"the tables of {role}s, such as {self._first_beside(role)}")
                    continue
                wanted = [given] if given else naming.LABELS if role == "label" else naming.GROUPS
                other = stack.enter_context(open_table(self.folder / name, spec))
                is_text = role == "group" or has_classes(task)
                beside[role] = Beside(other, self.folder / name, table, wanted, is_text=is_text)
                note(
                    naming.TOPICS[role],
                    f"the tables beside the samples, such as {self._first_beside(role)}",
                )
            stated = {
                "label": entry.label is not None and not entry.is_in_class_folder,
                "group": entry.group is not None,
            }
            elsewhere = {role for role, is_stated in stated.items() if is_stated or role in beside}
            columns = Columns(table, spec, task, path, elsewhere, is_recording=self.are_recordings)
            features = [table.names[column] for column in columns.inputs]
            if table.has_header:
                self.order = self.order or features
                columns.inputs = _in_order(columns.inputs, features, self.order, path)
                features = self.order
            texts = {
                *columns.texts,
                *(each.key for each in beside.values() if each.key is not None),
            }
            totals = _Totals()
            for rows in table.rows(texts):
                block = self._block(rows, columns, entry)
                if "label" in beside:
                    block.labels, block.locate_label = beside["label"].take(rows)
                    block.labels_are_names, self.has_label_column = False, True
                if "group" in beside:
                    block.groups, block.locate_group = beside["group"].take(rows)
                times = _times(rows, columns)
                if totals.ends(block.inputs[0]):
                    note("Ignored", "a row of totals")
                    warn("A last row that is the sum of the rows above it is left out.")
                    block = block.take(np.arange(rows.count - 1))
                    times = None if times is None else times[:-1]
                if len(block.index):
                    yield _Part(block, features, times)
            for each in beside.values():
                each.finish(path)

    def _first_beside(self, role: str) -> str:
        return next(e.beside[role] for e in self.entries if e.beside and role in e.beside)

    def _block(self, rows: Rows, columns: Columns, entry: Entry) -> Block:
        block = Block([rows.numbers(columns.inputs)], np.arange(rows.count), split=entry.split)
        block.locate = rows.locate
        if columns.label is not None:
            is_class = has_classes(self.task)
            block.labels = rows.values(columns.label) if is_class else _column(rows, columns.label)
        if columns.label is not None and not self.has_several_classes:
            self.has_label_column = True
            if columns.doubt:
                warn(columns.doubt)
            note("Labels", f'the column "{columns.table.names[columns.label]}"')
        elif entry.label is not None:
            if columns.label is not None:
                name = columns.table.names[columns.label]
                note("Ignored", f'the column "{name}"')
                if len(np.unique(rows.values(columns.label))) > 1:
                    warn(
                        f'The folders give the classes, though the column "{name}" changes within '
                        "a file. To take them from that column, name it as data.label."
                    )
            block.labels = np.full(rows.count, entry.label)
            block.labels_are_names = entry.is_in_class_folder
        if columns.group is not None:
            block.groups = rows.values(columns.group)
        elif entry.group is not None:
            block.groups = np.full(rows.count, entry.group)
        if columns.split is not None:
            block.split = _splits(rows, columns.split)
        block.extras = {name: _column(rows, column) for name, column in columns.extras.items()}
        return block


class _Totals:
    """Notices a row that sums up those above it, as spreadsheets have at the end."""

    def __init__(self) -> None:
        self.rows, self.sums, self.most = 0, np.zeros(()), np.zeros(())

    def ends(self, x: Array) -> bool:
        above, last = x[:-1], x[-1]
        sums, most = (
            self.sums + above.sum(axis=0),
            np.maximum(self.most, abs(above).max(axis=0, initial=0)),
        )
        self.rows, self.sums, self.most = (
            self.rows + len(x),
            sums + last,
            np.maximum(most, abs(last)),
        )
        is_sum = (abs(last - sums) <= 1e-3 * np.maximum(abs(sums), most)).all()
        # Sums of values about 0 need not stand out, but chance would not match several of them.
        stands_out = (abs(last) > most).any() or np.count_nonzero(last % 1) > 2
        return bool(self.rows > MIN_SUMMED_ROWS and is_sum and stands_out)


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


def _column(rows: Rows, column: int) -> Array:
    values = rows.numbers([column])
    return values[:, 0] if values.shape[1:] == (1,) else values


def _times(rows: Rows, columns: Columns) -> Array | None:
    """Numbers where they are all numbers. A date and a time of day in two columns are joined."""
    if not columns.times:
        return None
    first, *others = columns.times
    if first not in columns.texts:
        with suppress(InputError):
            return _column(rows, first)
    try:
        values = rows.values(first)
        for other in others:
            values = (
                values.astype(str).astype(object)
                + " "
                + rows.values(other).astype(str).astype(object)
            )
    except InputError:  # an empty cell in Parquet
        return np.full(rows.count, "", object)
    return values


def _splits(rows: Rows, column: int) -> Array:
    values, firsts, places = np.unique(rows.values(column), return_index=True, return_inverse=True)
    splits = [
        naming.require_split(str(v), rows.locate(n)) for v, n in zip(values, firsts, strict=True)
    ]
    return np.array(splits)[places]
