"""CSV and its relatives: find the separator and the header, then let pandas parse the rows."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from operator import methodcaller
from pathlib import Path

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.config.data import ReaderSpec
from tinykiln.data.blocks import MAX_BLOCK_ROWS
from tinykiln.data.notes import note
from tinykiln.data.readers.header import Layout, Line, looks_like_comment
from tinykiln.data.readers.lines import open_text
from tinykiln.data.readers.numbers import NumberReader, is_number
from tinykiln.data.readers.table import Rows, Table
from tinykiln.ir.tensor import Array

SEPARATORS = ",\t;| "
HEAD_LINES = 200
HEAD_CHARACTERS = 1 << 18
CELLS_PER_BLOCK = 1 << 19
MAX_COLUMNS = 1 << 18

# A time of day before an arrow or in brackets, as serial monitors and terminals add to each line.
_PREFIX = re.compile(
    r"(?:[\d./-]+[ T])?\d\d?:\d\d:[\d.:]+ ?-?> ?|\[[\d./ T-]*\d:\d\d[\d.: ]*\]:? ?"
)

Record = tuple[int, str]
"""A row's first line in the file, from 1, and its text."""


@contextmanager
def open_delimited(path: Path, spec: ReaderSpec) -> Iterator[Table]:
    with open_text(path, spec.encoding) as lines:
        head: list[str] = []
        lines = map(_without_prefix, lines)
        for line in lines:
            head.append(line)
            enough = len(head) >= HEAD_LINES or sum(map(len, head)) > HEAD_CHARACTERS
            if enough and len(head) > (spec.header_line or 0) + 3 and line.strip():
                break
        separator = spec.separator
        if head and (hint := re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', head[0], re.I)):
            separator, head[0] = separator or hint[1], "\n"
        possible, text = SEPARATORS.replace(spec.decimal or ".", ""), "".join(head)
        absent = [each for each in possible if each not in text]  # all give one column
        choices = [_Dialect(each, path) for each in possible if each not in absent[1:]]
        dialect = _Dialect(separator, path) if separator else max(choices, key=partial(_fit, head))
        if (ends := _line_end(head)) not in ("", dialect.separator):
            note("Ignored", f'the "{ends}" that ends the lines')
            dialect = replace(dialect, ends=ends)
        records = dialect.records(chain(head, lines))
        opening = list(islice(records, len(head)))
        first = list(dialect.rows(opening))
        if not first:
            raise InputError(f"{path} is empty. Remove it, or save the data again.")
        layout = Layout(first, spec, path)
        if dialect.separator == "," and not (spec.separator or spec.decimal):
            _refuse_lone_decimal_commas(first, layout, path)
        data = _data(chain(opening, records), dialect, layout)
        reader = NumberReader(spec.decimal, dialect.separator)

        def blocks(texts: Collection[int]) -> Iterator[Rows]:
            size = min(max(CELLS_PER_BLOCK // layout.width, 1), MAX_BLOCK_ROWS)
            while block := list(islice(data, size)):
                yield _rows(block, texts, path, layout, reader)

        yield Table(
            [layout.names[column] for column in layout.columns],
            [layout.is_numeric[column] for column in layout.columns],
            layout.header is not None,
            blocks,
            lambda n: [c.strip() for row in layout.examples for c in row[layout.columns[n] :][:1]],
        )


def _without_prefix(line: str) -> str:
    if ":" in line and (prefix := _PREFIX.match(line)):
        note("Ignored", "the time that a serial monitor put before each line")
        return line[prefix.end() :]
    return line


def _line_end(head: list[str]) -> str:
    """A separator that closes most lines, though another may divide them."""
    last = Counter(line.rstrip()[-1:] for line in head if line.strip())
    return next((each for each in ";,|" if 2 * last[each] > last.total()), "")


def _refuse_lone_decimal_commas(rows: list[Line], layout: Layout, path: Path) -> None:
    """One name above lines such as 1,5 is a title over two columns, or a header over one."""
    above = [cells for line, cells in rows if line == layout.first_line - 1 and len(cells) == 1]
    body = (",".join(cells) for line, cells in rows if line >= layout.first_line)
    is_doubtful = (
        layout.header is None and layout.width == 2 and above and not looks_like_comment(*above)
    )
    if is_doubtful and all(re.fullmatch(r"-?[0-9]+(,[0-9]+)?", text) for text in body):
        raise InputError(
            f"{path}, line {layout.first_line}, can be two whole numbers or one with a decimal "
            'comma. Set data.separator: "," or data.decimal: ",".'
        )


@dataclass(frozen=True)
class _Dialect:
    separator: str
    path: Path
    ends: str = ""

    def records(self, lines: Iterable[str]) -> Iterator[Record]:
        """The rows that are not blank, without empty cells at their ends."""
        numbered, blank = enumerate(lines, start=1), f"{self.separator}{self.ends} \t\n"
        quoted = re.compile(rf'(?:^|{re.escape(self.separator)}) *"(?:[^"]|"")*+("?)')
        for number, line in numbered:
            while '"' in line and "" in quoted.findall(line):
                # Text may hold line breaks, but not lines that look like rows of the table.
                more = next(numbered, (0, ""))[1]
                cells = more.split(self.separator)
                is_row = len(cells) >= len(self.cells(line, number)) and any(map(is_number, cells))
                if is_row or not more:
                    raise self.unreadable(number, "a quoted value runs on over the rows below")
                line += more
            if line := (" ".join(line.split()) if self.separator == " " else line).rstrip(blank):
                yield number, line

    def rows(self, records: Iterable[Record]) -> Iterator[Line]:
        return ((line, cells) for line, text in records if (cells := self.cells(text, line)))

    def cells(self, text: str, line: int = 1) -> list[str]:
        try:
            cells = next(csv.reader([text], delimiter=self.separator, skipinitialspace=True))
        except csv.Error as error:
            raise self.unreadable(line, error) from error
        while cells and not cells[-1].strip():
            cells.pop()
        if len(cells) > MAX_COLUMNS:
            raise self.unreadable(line, f"it has over {MAX_COLUMNS:,} columns, which is the limit")
        return cells

    def unreadable(self, line: int, cause: object) -> InputError:
        return InputError(
            f"Cannot read {self.path}, line {line}: {cause}. Look for a quote that is not closed, "
            "and check data.separator."
        )


def _fit(head: list[str], dialect: _Dialect) -> tuple[float, bool]:
    """The share of the text that the separator turns into numbers in rows of equal length."""
    last: deque[Record] = deque(maxlen=20)
    rows: list[list[str]] = []
    with suppress(InputError):  # which is reported once the separator is chosen
        last.extend(dialect.records(head))
    with suppress(InputError):
        rows.extend(cells for _, cells in dialect.rows(last))
    if not rows:
        return 0, False
    width = Counter(map(len, rows)).most_common(1)[0][0]
    cells = [cell for row in rows if len(row) == width for cell in row[:50]]
    numbers = sum(len(cell.strip()) + 1 for cell in cells if is_number(cell))
    total = sum(len(cell.strip()) + 1 for row in rows for cell in row[:50])
    # Any other separator that divides every row is meant: commas are then decimal marks, and
    # spaces are within dates or names.
    is_regular = width > 1 and sum(len(row) == width for row in rows) >= 0.6 * len(rows)
    rank = 2 * (is_regular and numbers > 0) * {",": 2, " ": 1}.get(dialect.separator, 3)
    divides_all = all(len(row) > 1 for row in rows)
    return rank + numbers / total, width > 1 and (divides_all or dialect.separator != " ")


def _data(records: Iterable[Record], dialect: _Dialect, layout: Layout) -> Iterator[Record]:
    """Without titles, comments and repeats of the header."""
    unused = sorted(set(range(layout.width)) - set(layout.columns))
    header = None
    for line, text in records:
        if line < layout.first_line:
            if dialect.cells(text) != layout.header:
                note("Ignored", "titles and other lines above the rows")
            elif not is_number(layout.header[-1]):
                header = text
            continue
        if unused or text[0] in '#`" ' or text.count(dialect.separator) >= layout.width:
            cells = dialect.cells(text, line)
            if not cells or _is_comment(cells, layout):
                continue
            if cells[layout.width :] or any("".join(cells[n : n + 1]).strip() for n in unused):
                raise InputError(
                    f"{dialect.path}, line {line}, has a value outside the table's "
                    f"{len(layout.columns)} columns. Correct the line, and quote values that "
                    "hold the separator."
                )
        if text != header:
            yield line, text


def _is_comment(cells: list[str], layout: Layout) -> bool:
    is_comment = layout.is_comment(cells)
    if is_comment:
        note("Ignored", "comment lines")
    if cells[0].startswith("# ") and cells[0][2:].strip() and layout.has_form_of_row(cells):
        outcome = "left out as comments" if is_comment else "read as data"
        warn(
            f'Whole rows that begin with "# " are {outcome}. If that is wrong, correct those lines.'
        )
    return is_comment


def _rows(
    block: list[Record], texts: Collection[int], path: Path, layout: Layout, reader: NumberReader
) -> Rows:
    import pandas as pd

    lines = [reader.separator.join(map(str, range(layout.width))), *(text for _, text in block)]
    parse = partial(
        pd.read_csv,
        sep=reader.separator,
        decimal=reader.mark or ".",
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    # pandas would end a cell at a NUL, such as those that pad names of a fixed width.
    text = "\n".join(lines).replace("\0", "\ufffd").encode()
    strip = methodcaller("strip", " \t\n\xa0\ufffd")
    frame = parse(io.BytesIO(text), converters={layout.columns[n]: strip for n in texts})

    def locate(place: int) -> str:
        return f"{path}, line {block[place][0]}"

    def numbers(wanted: Sequence[int]) -> Array:
        columns = [layout.columns[column] for column in wanted]

        def locate_cell(place: int) -> str:
            row, column = divmod(place, len(columns))
            return f'{locate(row)}, column "{layout.names[columns[column]]}",'

        if reader.accepts(parsed := frame.take(columns, axis=1).to_numpy()):
            return np.asarray(parsed, np.float64)
        cells = parse(io.BytesIO(text), dtype=object).to_numpy()[:, columns].ravel()
        return reader.convert(cells, locate_cell).reshape(len(block), -1)

    def values(column: int) -> Array:
        return np.asarray(frame[str(layout.columns[column])], object)

    return Rows(len(block), numbers, values, locate)
