"""CSV and its relatives: find the separator and the header, then stream the rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.config.data import ReaderSpec
from tinykiln.data import names
from tinykiln.data.readers.numbers import NumberReader, is_missing, is_number
from tinykiln.data.readers.table import Rows, Table
from tinykiln.data.readers.text import open_text
from tinykiln.ir.tensor import Array

SEPARATORS = ",\t;| "
HEAD_LINES = 200
HEAD_CHARACTERS = 1 << 18
CELLS_PER_BLOCK = 1 << 16
MAX_COLUMNS = 1 << 18

_UNIT = re.compile(
    r"|-|\[.*\]|\(.*\)|%|°\w?|[kmµμcdnh]?(s|g|m|V|A|W|T|N|Hz|Pa|B|deg|rad|dps|rpm)(/\S+)?"
)

Line = tuple[int, list[str]]
"""A row's first line in the file, from 1, and its cells."""


@contextmanager
def open_delimited(path: Path, spec: ReaderSpec) -> Iterator[Table]:
    with open_text(path, spec.encoding) as lines:
        head: list[str] = []
        for line in lines:
            head.append(line)
            enough = len(head) >= HEAD_LINES or sum(map(len, head)) > HEAD_CHARACTERS
            if enough and len(head) > (spec.header_line or 0) + 3 and line.strip():
                break
        separator = spec.separator
        if head and (hint := re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', head[0], re.I)):
            separator, head[0] = separator or hint[1], "\n"
        separator = separator or max(
            SEPARATORS.replace(spec.decimal or ".", ""), key=lambda each: _fitness(head, each, path)
        )
        rows = _parse(chain(head, lines), separator, path)
        first = list(_until_line(rows, len(head)))
        if not first:
            raise InputError(f"{path} is empty. Remove it, or save the data again.")
        layout = _Layout(first, spec, path)
        if separator == "," and not (spec.separator or spec.decimal):
            _refuse_lone_decimal_commas(first, layout, path)
        body = (row for row in chain(first, rows) if row[0] >= layout.first_line)
        yield Table(
            [layout.names[column] for column in layout.columns],
            [layout.is_numeric[column] for column in layout.columns],
            layout.header is not None,
            _blocks(body, layout, NumberReader(spec.decimal, separator), path),
        )


def _refuse_lone_decimal_commas(rows: list[Line], layout: "_Layout", path: Path) -> None:
    """One name above lines such as 1,5 is a title over two columns, or a header over one."""
    above = [cells for line, cells in rows if line == layout.first_line - 1 and len(cells) == 1]
    body = (",".join(cells) for line, cells in rows if line >= layout.first_line)
    is_doubtful = layout.header is None and layout.width == 2 and above and not _is_comment(*above)
    if is_doubtful and all(re.fullmatch(r"-?[0-9]+(,[0-9]+)?", text) for text in body):
        raise InputError(
            f"{path}, line {layout.first_line}, can be two whole numbers or one with a decimal "
            'comma. Set data.separator: "," or data.decimal: ",".'
        )


def _until_line(rows: Iterator[Line], last: int) -> Iterator[Line]:
    for row in rows:
        yield row
        if row[0] >= last:
            return


def _parse(lines: Iterable[str], separator: str, path: Path) -> Iterator[Line]:
    """The rows that are not blank, without empty cells at their ends."""
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if len(cells) > MAX_COLUMNS:
                raise csv.Error(f"it has over {MAX_COLUMNS:,} columns, which is the limit")
            if reader.line_num > start and _swallows_rows(cells, separator):
                raise csv.Error("a quoted value runs on over the rows below")
            if cells:
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Cannot read {path}, line {start}: {error}. Look for a quote that is not closed, "
            "and check data.separator."
        ) from error


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Text may hold line breaks, but not lines that look like rows of the table."""
    lines = (line.split(separator) for cell in cells for line in cell.splitlines()[1:])
    return any(len(line) >= len(cells) and any(map(is_number, line)) for line in lines)


def _fitness(head: list[str], separator: str, path: Path) -> tuple[float, bool]:
    """The share of the text that the separator turns into numbers in rows of equal length."""
    rows = []
    with suppress(InputError):  # which is reported once the separator is chosen
        for _, cells in _parse(head, separator, path):
            rows.append(cells)
    rows = rows[-20:]
    if not rows:
        return 0, False
    width = Counter(map(len, rows)).most_common(1)[0][0]
    cells = [cell for row in rows if len(row) == width for cell in row[:50]]
    numbers = sum(len(cell.strip()) + 1 for cell in cells if is_number(cell))
    total = sum(len(cell.strip()) + 1 for row in rows for cell in row[:50])
    # Any other separator that divides every row is meant: commas are then decimal marks, and
    # spaces are within dates or names.
    is_regular = width > 1 and sum(len(row) == width for row in rows) >= 0.6 * len(rows)
    rank = 2 * (is_regular and numbers > 0) * {",": 2, " ": 1}.get(separator, 3)
    return rank + numbers / total, width > 1


class _Layout:
    """The header, the first line of data, and the columns, as the first rows tell them."""

    def __init__(self, rows: list[Line], spec: ReaderSpec, path: Path) -> None:
        given = [*(spec.inputs or ()), spec.label or "", spec.group or ""]
        self.known = {*names.LABELS, *(names.plain(n) for n in given if not is_number(n))} - {
            "y",
            "",
        }
        late = [cells for _, cells in rows[len(rows) // 2 :] if not _is_comment(cells)][-30:]
        self.width = max(Counter(map(len, late)).most_common(1), default=(1, 0))[0]
        self.is_numeric = _numeric_columns(late, self.width)
        if spec.header_line is None:
            self.header, self.first_line = self._find_header(rows)
        else:
            self.header = dict(rows).get(spec.header_line)
            self.first_line = spec.header_line + 1
            if spec.header_line and self.header is None:
                raise InputError(
                    f"{path}, line {spec.header_line}, is empty. Correct data.header_line."
                )
        self.width = max(self.width, len(self.header or ()))
        body = [cells for line, cells in rows if line >= self.first_line and not _is_comment(cells)]
        if not body:
            raise InputError(f"{path} has no rows of data. Remove it, or save the data again.")
        header = [" ".join(cell.split()) for cell in self.header or ()]
        header[:1] = [re.sub(r"^#\s*", "", cell) for cell in header[:1]]
        if header[:1] == [""] and len(header) == len(body[0]) + 1:
            header, self.width = header[1:], self.width - 1  # "# a b", as np.savetxt writes it
        elif header and all(len(cells) == len(header) + 1 for cells in body):
            raise InputError(
                f"{path}, line {self.first_line - 1}, names {len(header)} columns, and the rows "
                f"have {len(header) + 1}. Name every column, and check data.separator."
            )
        self.is_numeric = _numeric_columns(body[:30], self.width)
        self.names = [*header, *[""] * self.width][: self.width]
        self.columns = [
            column
            for column, name in enumerate(self.names)
            if name or any(cells[column:] and cells[column].strip() for cells in body)
        ]
        if self.header is None:
            for number, column in enumerate(self.columns, start=1):
                self.names[column] = str(number)

    def _find_header(self, rows: list[Line]) -> tuple[list[str] | None, int]:
        above: list[Line] = []
        for line, cells in rows:
            if self._is_data(cells, is_first=not any(len(c) >= self.width for _, c in above)):
                break
            above.append((line, cells))
        else:
            line = rows[-1][0] + 1

        def merit(row: Line) -> tuple[int, bool, int]:
            filled = min(sum(bool(cell.strip()) for cell in row[1]), self.width)
            return filled, self._names_a_label(row[1]), row[0]

        has_units = len(above) > 1 and _are_units(above[-1][1])
        has_units = has_units and merit(above[-2])[0] == self.width and not merit(above[-1])[1]
        best = above[-2] if has_units else max(above, key=merit, default=None)
        if best is None or merit(best)[0] < max(self.width / 2, min(self.width, 2)):
            return None, line
        return best[1], line if has_units else best[0] + 1

    def _names_a_label(self, cells: list[str]) -> bool:
        return any(names.plain(cell) in self.known for cell in cells if not is_number(cell))

    def _is_data(self, cells: list[str], *, is_first: bool) -> bool:
        """A damaged row still counts, so that it is reported rather than taken for a title."""
        if _is_comment(cells):
            return False
        if is_first:
            counted = [cell.strip() for cell in cells if cell.strip()]
            is_numbering = len(counted) > 2 and counted == [*map(str, range(len(counted)))]
            if is_numbering or self._names_a_label(cells):
                return False
        numeric = [cell for cell, kind in zip(cells, self.is_numeric, strict=False) if kind]
        numbers = sum(map(is_number, numeric))
        return numbers > 0 and (numbers == len(cells) or 2 * numbers >= sum(self.is_numeric))


def _is_comment(cells: list[str]) -> bool:
    is_alone = len(cells) == 1 and cells[0].startswith(("#", "```"))
    return is_alone or bool(re.match(r"#(\s|$)", cells[0]))


def _are_units(cells: list[str]) -> bool:
    """Whether a row between the header and the data, as loggers write one, holds only units."""
    return all(_UNIT.fullmatch(cell.strip()) for cell in cells)


def _numeric_columns(rows: Sequence[list[str]], width: int) -> list[bool]:
    """One number is enough: the column's other cells are then reported, not dropped with it."""
    columns = ([row[column] for row in rows if len(row) > column] for column in range(width))
    return [any(map(is_number, cells)) or all(map(is_missing, cells)) for cells in columns]


def _blocks(
    rows: Iterator[Line], layout: _Layout, reader: NumberReader, path: Path
) -> Iterator[Rows]:
    def checked() -> Iterator[Line]:
        unused = sorted(set(range(layout.width)) - set(layout.columns))
        for line, cells in rows:
            if cells == layout.header and not is_number(cells[-1]):
                continue
            if cells[0].startswith(("#", "`")) and _is_comment(cells):
                continue
            count = len(cells)
            cells += [""] * (layout.width - count)
            if count > layout.width or any(cells[column].strip() for column in unused):
                raise InputError(
                    f"{path}, line {line}, has a value outside the table's {len(layout.columns)} "
                    "columns. Correct the line, and quote values that hold the separator."
                )
            yield line, cells

    remaining = checked()
    while block := list(islice(remaining, max(CELLS_PER_BLOCK // layout.width, 1))):
        yield _rows(block, layout, reader, path)


def _rows(block: list[Line], layout: _Layout, reader: NumberReader, path: Path) -> Rows:
    def locate(place: int) -> str:
        return f"{path}, line {block[place][0]}"

    def numbers(wanted: Sequence[int]) -> Array:
        columns = [layout.columns[column] for column in wanted]

        def locate_cell(place: int) -> str:
            row, column = divmod(place, len(columns))
            return f'{locate(row)}, column "{layout.names[columns[column]]}",'

        cells = [row[column] for _, row in block for column in columns]
        return reader.convert(cells, locate_cell).reshape(len(block), -1)

    def values(column: int) -> Array:
        return np.array([row[layout.columns[column]].strip() for _, row in block], object)

    return Rows(len(block), numbers, values, locate)
