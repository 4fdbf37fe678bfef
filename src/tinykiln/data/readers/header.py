"""Where a text table's header and first row lie, and which of its columns hold numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tinykiln.base.errors import InputError
from tinykiln.config.data import ReaderSpec
from tinykiln.data import naming
from tinykiln.data.readers.numbers import is_missing, is_number

_UNIT = re.compile(
    r"|-|\[.*\]|\(.*\)|%|°\w?|[kmµμcdnh]?(s|g|m|V|A|W|T|N|Hz|Pa|B|deg|rad|dps|rpm)(/\S+)?"
)

Line = tuple[int, list[str]]
"""A row's first line in the file, from 1, and its cells."""


class Layout:
    """The header, the first line of data, and the columns, as the first rows tell them."""

    def __init__(self, rows: list[Line], spec: ReaderSpec, path: Path) -> None:
        given = [*(spec.inputs or ()), spec.label or "", spec.group or ""]
        self.known = {*naming.LABELS, *(naming.plain(n) for n in given if not is_number(n))} - {
            "y",
            "",
        }
        late = [cells for _, cells in rows[len(rows) // 2 :]]
        late = ([cells for cells in late if not looks_like_comment(cells)] or late)[-30:]
        self.header: list[str] | None = None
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
        body = [
            cells for line, cells in rows if line >= self.first_line and not self.is_comment(cells)
        ]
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
        self.examples = body[:30]

    def is_comment(self, cells: list[str]) -> bool:
        """A row that fits the table is data, unless the # stands before a feature's number."""
        if not looks_like_comment(cells):
            return False
        if not self.has_form_of_row(cells):
            return True
        is_label = self._names_a_label((self.header or [])[:1])
        return is_number(cells[0][1:]) and self.is_numeric[0] and not is_label

    def has_form_of_row(self, cells: list[str]) -> bool:
        numeric = [cell for cell, kind in zip(cells[1:], self.is_numeric[1:], strict=False) if kind]
        return len(cells) == self.width and 2 * sum(map(is_number, numeric)) > len(numeric)

    def _find_header(self, rows: list[Line]) -> tuple[list[str] | None, int]:
        full = [row for row in rows if len(row[1]) == self.width]
        if len(full) > 1 and not any(self.is_numeric):
            return self._header_of_text(full)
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

    def _header_of_text(self, rows: list[Line]) -> tuple[list[str] | None, int]:
        """With no numbers to go by, names are what has no digit and does not occur again."""
        rows = [row for row in rows if not self.is_comment(row[1]) and all(row[1])] or rows
        named = [place for place, (_, cells) in enumerate(rows[:10]) if self._names_a_label(cells)]
        is_name = named and sum(cells == rows[named[0]][1] for _, cells in rows) == 1
        (line, first), *rest = rows[named[0] if is_name else 0 :]
        is_repeated = any(a == b for _, row in rest for a, b in zip(first, row, strict=True))
        is_header = is_name or not (is_repeated or re.search(r"\d", str(first)))
        return (first, line + 1) if is_header else (None, line)

    def _names_a_label(self, cells: list[str]) -> bool:
        return any(naming.plain(cell) in self.known for cell in cells if not is_number(cell))

    def _is_data(self, cells: list[str], *, is_first: bool) -> bool:
        """A damaged row still counts, so that it is reported rather than taken for a title."""
        if self.is_comment(cells):
            return False
        if is_first:
            counted = [cell.strip() for cell in cells if cell.strip()]
            is_numbering = len(counted) > 2 and counted == [*map(str, range(len(counted)))]
            if is_numbering or self._names_a_label(cells):
                return False
        numeric = [cell for cell, kind in zip(cells, self.is_numeric, strict=False) if kind]
        numbers = sum(map(is_number, numeric))
        return numbers > 0 and (numbers == len(cells) or 2 * numbers >= sum(self.is_numeric))


def looks_like_comment(cells: list[str]) -> bool:
    is_alone = len(cells) == 1 and cells[0].startswith(("#", "```"))
    return is_alone or bool(re.match(r"#(\s|$)", cells[0]))


def _are_units(cells: list[str]) -> bool:
    """Whether a row between the header and the data, as loggers write one, holds only units."""
    return all(_UNIT.fullmatch(cell.strip()) for cell in cells)


def _numeric_columns(rows: Sequence[list[str]], width: int) -> list[bool]:
    """One number is enough: the column's other cells are then reported, not dropped with it."""
    columns = ([row[column] for row in rows if len(row) > column] for column in range(width))
    return [any(map(is_number, cells)) or all(map(is_missing, cells)) for cells in columns]
