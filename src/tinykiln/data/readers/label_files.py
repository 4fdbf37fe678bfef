"""Tables with a row for each row of another, as y_train.csv has for X_train.csv."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.config.data import ReaderSpec
from tinykiln.data import naming
from tinykiln.data.readers.file_lists import leave_out
from tinykiln.data.readers.file_names import stem
from tinykiln.data.readers.folders import Entry
from tinykiln.data.readers.table import Rows, Table
from tinykiln.data.readers.table_files import open_table
from tinykiln.ir.tensor import Array

FEW_FILES = 12
_LABEL_WORDS = {"y", "annotation", "annotations", *naming.LABELS[:6]}
_PLAIN_WORDS = {"x", "set", "data", "features", "inputs", "samples", "id", *naming.SPLIT_WORDS}


def pair_tables(folder: Path, entries: list[Entry], spec: ReaderSpec) -> list[Entry]:
    """The tables of samples, each with those beside it that hold its labels and its groups."""
    siblings: dict[tuple[str, int], list[Entry]] = defaultdict(list)
    for entry in entries:
        siblings[entry.name.rpartition("/")[0], entry.split].append(entry)
    beside: dict[str, dict[str, str]] = defaultdict(dict)
    for group in siblings.values():
        for role, name, owner in _pairs(folder, [e.name for e in group], spec, len(entries)):
            beside[owner][role] = name
    taken = {name for roles in beside.values() for name in roles.values()}
    kept = [replace(e, beside=beside.get(e.name, {})) for e in entries if e.name not in taken]
    if beside and (alone := [entry.name for entry in kept if not entry.beside]):
        leave_out(alone, "tables with no labels beside them")
        return [entry for entry in kept if entry.beside]
    return kept


def _pairs(
    folder: Path, names: list[str], spec: ReaderSpec, total: int
) -> Iterator[tuple[str, str, str]]:
    """A role, the file that has it, and the file that it goes with."""
    words = {name: set(naming.words(stem(name).rpartition("/")[2])) for name in names}
    label_words = _LABEL_WORDS - ({"y"} if any("z" in each for each in words.values()) else set())
    roles = {"label": label_words, "group": set(naming.GROUPS)}
    owners = {frozenset(w - _PLAIN_WORDS): name for name, w in words.items() if not w & label_words}
    is_found = False
    for name in names:
        for role, usual in roles.items():
            owner = owners.get(frozenset(words[name] - usual - _PLAIN_WORDS))
            if words[name] & usual and owner and owner != name:
                if role == "label" or _is_narrow(folder / name, spec):
                    is_found = True
                    yield role, name, owner
                break
    if not is_found and len(names) == 2 and total <= FEW_FILES:
        narrow = [name for name in names if _is_narrow(folder / name, spec)]
        if len(narrow) == 1:
            (owner,) = set(names) - set(narrow)
            warn(f"{narrow[0]} is taken for the labels of {owner}. If it is not, move it away.")
            yield "label", narrow[0], owner


def _is_narrow(path: Path, spec: ReaderSpec) -> bool:
    """Whether a table is one column, or one-hot rows."""
    with open_table(path, spec) as table:
        if len(table.names) == 1 or not all(table.is_numeric):
            return len(table.names) == 1
        rows = next(table.rows(()), None)
        x = rows.numbers(range(len(table.names))) if rows else np.zeros((1, 1))
        return bool(np.isin(x, (0, 1)).all() and (x.sum(axis=1) == 1).all())


class _Cell(NamedTuple):
    value: Any
    key: Any
    rows: Rows
    place: int


class Beside:
    """The labels or groups in one table, handed out as the rows of another are read."""

    def __init__(
        self, table: Table, path: Path, owner: Table, wanted: Sequence[str], *, is_text: bool
    ) -> None:
        """`wanted` are the names that its column may have."""
        self.path = path
        named = naming.usual([*map(naming.plain, wanted)], table.names)[:1]
        counters = [n for n in table.names if naming.is_row_number(n) or naming.is_time(n)]
        others = [name for name in table.names if name not in counters]
        columns = [table.names.index(name) for name in named or others or table.names]
        # An id that both tables have shows whether their rows belong together.
        shared = [n for n in table.names if n in owner.names and (n in counters or named)]
        key = next((name for name in shared if name not in named and table.has_header), None)
        self.key = None if key is None else owner.names.index(key)
        own_key = None if key is None else table.names.index(key)
        self._cells = _cells(table, columns, is_text and len(columns) == 1, own_key)

    def take(self, rows: Rows) -> tuple[Array, Callable[[int], str]]:
        """The values for `rows`, and where each lies."""
        cells = list(islice(self._cells, rows.count))
        if len(cells) < rows.count:
            raise self._unequal(f"has no row for {rows.locate(len(cells))}")
        for place, key in enumerate(() if self.key is None else rows.values(self.key)):
            if str(key) != str(cells[place].key):
                raise self._unequal(
                    f'has "{cells[place].key}" where {rows.locate(place)} has "{key}"'
                )
        values = np.array([cell.value for cell in cells])
        return values, lambda place: cells[place].rows.locate(cells[place].place)

    def finish(self, owner: Path) -> None:
        if next(self._cells, None):
            raise self._unequal(f"has more rows than {owner}")

    def _unequal(self, cause: str) -> InputError:
        return InputError(
            f"{self.path} {cause}. Give it a row for each of that table's, in the same order; or "
            "if it holds something else, move it away."
        )


def _cells(table: Table, columns: list[int], is_text: bool, key: int | None) -> Iterator[_Cell]:
    for rows in table.rows({*columns[:is_text], *([] if key is None else [key])}):
        values = rows.values(columns[0]) if is_text else rows.numbers(columns)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        keys = [None] * rows.count if key is None else rows.values(key)
        yield from map(_Cell, values, keys, repeat(rows), range(rows.count))
