"""Numbers as people and spreadsheets write them, respelled for pandas."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.ir.tensor import Array

_TIDY = str.maketrans("\u2212\u2013\u2019", "--'", "\u200b\u200e\u200f\ufeff")
# pandas takes a thousands mark anywhere, so that 1,5 would be 15.
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[ '{other}][0-9]{{3}})+|(?=[{mark}][0-9]))"
        rf"(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "inf", "-inf", "+inf"}


def respell(cell: str, mark: str) -> str:
    """In the plain spelling, if it is a number whose decimal mark is `mark`; otherwise ""."""
    text = unicodedata.normalize("NFKC", cell).translate(_TIDY).strip()
    text = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text)  # as in accounts
    if _PATTERNS[mark].fullmatch(text):
        return re.sub(rf"[^0-9eE+{mark}-]", "", text).replace(mark, ".")
    return {"true": "1", "false": "0"}.get(text.lower(), "")


def is_number(cell: str) -> bool:
    return bool(_PATTERNS["."].fullmatch(cell) or respell(cell, ".") or respell(cell, ","))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


class NumberReader:
    """Converts one file's cells, with the decimal mark that its first marked numbers tell."""

    def __init__(self, mark: str | None, separator: str) -> None:
        self.mark, self.separator = mark, separator

    def accepts(self, parsed: Array) -> bool:
        """Whether pandas' reading of some columns stands. Beside semicolons, 1.234 is in doubt."""
        is_float = parsed.dtype.kind == "f" and np.isfinite(parsed).all()
        if is_float and self.separator != ";":
            self.mark = self.mark or "."
        return bool(is_float and self.mark) or parsed.dtype.kind in "iu"

    def convert(self, cells: Array, locate: Callable[[int], str]) -> Array:
        """Float64. `locate` says where the nth cell lies."""
        import pandas as pd

        self.mark = self.mark or self._tell_mark(cells, locate)
        values = np.full(len(cells), np.nan)
        if self.mark != ",":
            values[:] = pd.to_numeric(cells, errors="coerce")
        odd = ~np.isfinite(values)
        plain = np.array([respell(cell, self.mark or ".") for cell in cells[odd]], object)
        values[odd] = pd.to_numeric(plain, errors="coerce")
        if (bad := np.isnan(values)).any():
            raise self._not_a_number(cells[bad][0].strip(), locate(int(bad.argmax())))
        return values

    def _tell_mark(self, cells: Array, locate: Callable[[int], str]) -> str | None:
        doubtful = None
        for place, cell in enumerate(cells):
            if "." in cell or "," in cell:
                marks = [mark for mark in ".," if respell(cell, mark)]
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
            f'{locate(doubtful)} holds "{cell}", which can be {respell(cell, ".")} or '
            f'{respell(cell, ",")}. Set data.decimal to "." or ",".'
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
