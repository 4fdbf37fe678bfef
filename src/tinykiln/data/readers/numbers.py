"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.ir.tensor import Array

_TIDY = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}
    | dict.fromkeys("\u200b\u200e\u200f\ufeff")
    | {chr(wide): chr(wide - 0xFEE0) for wide in range(0xFF0B, 0xFF1A)}  # full-width digits
)
_WORDS = {"true": 1.0, "false": 0.0}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[ '{other}][0-9]{{3}})+|(?=[{mark}][0-9]))"
        rf"(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "inf", "-inf", "+inf"}


def parse(cell: str, mark: str) -> float | None:
    """The value when `mark` is the decimal mark, and the other may only group thousands."""
    text = cell.translate(_TIDY).strip()
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", text):  # as in accounts
        text = f"-{negative[1] or negative[2]}"
    if _PATTERNS[mark].fullmatch(text):
        return float(re.sub(rf"[^0-9eE+{mark}-]", "", text).replace(mark, "."))
    return _WORDS.get(text.lower())


def is_number(cell: str) -> bool:
    return parse(cell, ".") is not None or parse(cell, ",") is not None


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


class NumberReader:
    """Converts one file's cells, with the decimal mark that its first marked numbers tell."""

    def __init__(self, mark: str | None, separator: str) -> None:
        self.mark, self.separator = mark, separator

    def convert(self, cells: Sequence[str], locate: Callable[[int], str]) -> Array:
        """Float64. `locate` says where the nth cell lies."""
        joined = "\n".join(cells)
        if self.mark is None and ("." in joined or "," in joined):
            self.mark = self._tell_mark(cells, locate)
        # Python would also take 1_000; and "nan", which is better named by its column.
        if not any(odd in joined for odd in ("_", "n", "N", "." if self.mark == "," else ",")):
            plain = [cell.replace(",", ".") for cell in cells] if self.mark == "," else cells
            with suppress(ValueError):
                return np.fromiter(map(float, plain), np.float64, len(cells))
        values = [parse(cell, self.mark or ".") for cell in cells]
        if None in values:
            place = values.index(None)
            raise self._not_a_number(cells[place].strip(), locate(place))
        return np.array(values, np.float64)

    def _tell_mark(self, cells: Sequence[str], locate: Callable[[int], str]) -> str | None:
        doubtful = None
        for place, cell in enumerate(cells):
            if "." in cell or "," in cell:
                marks = [mark for mark in ".," if parse(cell, mark) is not None]
                if len(marks) == 1:
                    return marks[0]
                doubtful = place if marks and doubtful is None else doubtful
        if doubtful is None:
            return None
        cell = cells[doubtful].strip()
        # Only beside semicolons, and among whole numbers, might a point be grouping thousands.
        if "." in cell and self.separator != ";":
            return "."
        if all("." in other for other in cells):
            warn('Points as in 1.234 are read as decimal marks. data.decimal: "," changes that.')
            return "."
        raise InputError(
            f'{locate(doubtful)} holds "{cell}", which can be {parse(cell, "."):g} or '
            f'{parse(cell, ","):g}. Set data.decimal to "." or ",".'
        )

    def _not_a_number(self, cell: str, where: str) -> InputError:
        if is_missing(cell):
            problem = f'holds "{cell}" where a number is needed' if cell else "is empty"
        elif is_number(cell):
            problem = f'holds "{cell}", and the decimal mark in this file is "{self.mark}"'
        else:
            problem = f'holds "{cell[:60]}", which is not a number'
        return InputError(
            f"{where} {problem}. Correct it or remove the row; data.inputs chooses the columns."
        )
