"""Dates and times as seconds. pandas parses them, once it is known where the day stands."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from tinykiln.base.hdf5 import as_text
from tinykiln.ir.tensor import Array

_SHORT_DATE = re.compile(
    r"(?<![\w:./+-])(\d\d?)(?:\. ?|[/-])(\d\d?)(?:(?:\. ?|[/-])(\d{4}|\d\d))?(?![\d:./-])"
)
_PACKED_DATE = re.compile(r"([0-3]?\d)([0-3]\d)(19\d\d|20\d\d)(?:\.0)?")
_CLOCK = re.compile(r"\d\d?:\d\d[\d:.,]*( ?[AP]M)?", re.IGNORECASE)
_DATE = re.compile(r"\d{4}\W+\w+\W+\d|\w+\W+\w+\W+\d{4}|\d\d?\W\w{1,3}\W\d\d\b|\d:\d\d")
_MOST_OF_A_DAY = 20 * 3600
_WAY_OUT = "Give its spelling as data.date_format, or set data.time: false to go by row."


def is_clock(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text))


def is_date(text: str) -> bool:
    import pandas as pd

    return bool(_DATE.search(text)) and not pd.isna(_parse(pd.Series([text]), "mixed")[0])


def _parse(texts: Any, spelling: str) -> Any:
    import pandas as pd

    with suppress(ValueError, OverflowError, re.error):
        return pd.to_datetime(texts, format=spelling, utc=True, errors="coerce")
    return pd.Series(pd.NaT, texts.index)


class Clock:
    """Reads the times of one source. Give `observe` values for as long as it `is_in_doubt`."""

    def __init__(self, spelling: str | None) -> None:
        self.spelling = spelling
        self.problem: str | None = None
        """Why the rows cannot be ordered, which matters only to a split by time."""
        self._example: str | None = None
        self._fields: list[set[int]] = [set(), set(), set()]
        self._last = np.nan

    @property
    def is_in_doubt(self) -> bool:
        """Dates with two digits for the year stay in doubt, as the year may come first."""
        first, second, third = (max(each, default=0) for each in self._fields)
        return self._example is not None and (max(first, second) <= 12 or 0 < third <= 31)

    def observe(self, values: Array) -> None:
        if self.spelling is None and values.dtype.kind != "M":
            for text in dict.fromkeys(self._texts(values) or ()):
                if found := _SHORT_DATE.search(text):
                    self._example = self._example or text
                    for seen, field in zip(self._fields, found.groups("0"), strict=True):
                        seen.add(int(field))

    def seconds(self, values: Array, locate: Callable[[int], str]) -> Array | None:
        """Float64, or None and a `problem`. Numbers keep their own unit."""
        if self.problem:
            return None
        if values.dtype.kind == "M":
            times = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        elif (texts := self._texts(values)) is None:
            times = values.astype(np.float64)
        else:
            self.observe(values)
            times = self._from_text(texts)
        if not self.problem and (bad := np.isnan(times)).any():
            place = int(bad.argmax())
            self.problem = (
                f'{locate(place)} has the time "{values[place]}", which cannot be read. {_WAY_OUT}'
            )
        return None if self.problem else np.asarray(times, np.float64)

    def _texts(self, values: Array) -> list[str] | None:
        """None for numbers, unless they are dates such as 31012024."""
        if values.dtype.kind in "biufm":
            texts = (f"{value:.0f}" for value in values.astype(np.float64))
            if self.spelling:
                return list(texts)
            if not all(map(_PACKED_DATE.fullmatch, texts)):
                return None
            return [_PACKED_DATE.sub(r"\1/\2/\3", f"{value:.0f}") for value in values]
        return [text.strip() for text in map(as_text, values.tolist())]

    def _from_text(self, texts: list[str]) -> Array:
        import pandas as pd

        has_no_date = not self.spelling and is_clock(texts[0])
        if has_no_date:
            texts = [f"2000-01-01 {text}" for text in texts]
        elif self._example and (order := self._order()):
            texts = [_SHORT_DATE.sub(lambda found: _iso(found, order), text) for text in texts]
        series = pd.Series(texts, dtype=object)
        dates = _parse(series, self.spelling or "ISO8601")
        if not self.spelling and not self.problem and dates.isna().any():
            # pandas would take a number, "now" or a month alone for a date.
            dates = _parse(series.where(series.str.contains(r"\d\D+\d")), "mixed")
        times: Array = dates.dt.tz_localize(None).to_numpy("datetime64[us]")
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if has_no_date and (np.diff(times, prepend=self._last) < -_MOST_OF_A_DAY).any():
            self.problem = (
                "The times pass midnight and have no date. Add one, or set data.time: false to go "
                "by row."
            )
        self._last = times[-1]
        return times

    def _order(self) -> tuple[int, int, int] | None:
        """The places of the year, the month and the day."""
        first, second, third = map(max, self._fields)
        few_years = len(self._fields[0]) < len(self._fields[2])
        if second <= 12 and 0 < third <= 31 and first > 12 and (first > 31 or few_years):
            return 0, 1, 2
        if (first > 12) != (second > 12):
            return (2, 1, 0) if first > 12 else (2, 0, 1)
        cause = "stand in both orders" if first > 12 else "cannot be told apart"
        self.problem = (
            f'In dates such as "{self._example}", the day and the month {cause}. Set '
            'data.date_format to their spelling, such as "%d/%m/%Y" or "%m/%d/%Y %H:%M".'
        )
        return None


def _iso(found: re.Match[str], order: tuple[int, int, int]) -> str:
    year, month, day = (int(found.groups("2000")[place]) for place in order)
    century = 0 if year > 99 else 1900 if year > 68 else 2000
    return f"{century + year}-{month:02}-{day:02}"
