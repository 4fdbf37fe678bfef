"""Which columns of a table are the features, the label, the group, the time and the split."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from tinykiln.base.errors import InputError, listing
from tinykiln.base.notices import warn
from tinykiln.config.base import Task
from tinykiln.config.data import ReaderSpec
from tinykiln.data import naming
from tinykiln.data.dataset.canonical import has_classes
from tinykiln.data.notes import note
from tinykiln.data.readers.dates import is_clock, is_date
from tinykiln.data.readers.table import Table

_SURE_LABELS = naming.LABELS[:6]
_PLAIN_LABELS = naming.LABELS[:9]
_NUMBER = r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_PREFIXED = re.compile(
    rf"(.*(?:[=>\])]|\D:|: |\d:\d\d\S* )\s*|[\[(])({_NUMBER})\W*|()({_NUMBER})\s*[\]);]+"
)


class Columns:
    """Column numbers. In a recording, the file is the group and its folder may be the label."""

    def __init__(
        self,
        table: Table,
        spec: ReaderSpec,
        task: Task,
        path: Path,
        elsewhere: Collection[str] = (),
        *,
        is_recording: bool = False,
    ) -> None:
        """`elsewhere` has "label" and "group" if the file's name or another file gives those."""
        self.table, self.path = table, path
        counts = Counter(name for name in table.names if name)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(f'{path} has two columns named "{repeated[0]}". Rename or remove one.')
        self.free = {name: column for column, name in enumerate(table.names)}
        self._others: list[str] = []
        self.inputs = [self._take(name, "data.inputs") for name in spec.inputs or ()]
        self.extras = {name: self._take(name, "data.extras") for name in spec.extras or ()}
        self.label = self.group = None
        self.doubt: str | None = None
        """To be said if the label is used."""
        if spec.label and "label" not in elsewhere:
            self.label = self._take(spec.label, "data.label")
        if spec.group and "group" not in elsewhere:
            self.group = self._take(spec.group, "data.group")
        self.times = [self._take(spec.time, "data.time")] if spec.time else []
        if not spec.inputs:
            self._refuse_prefixed_numbers()
        if "label" in elsewhere:
            self._set_aside(naming.usual(_SURE_LABELS, self.free))
        elif spec.label is None:
            self.label = self._usual_label(is_recording)
        groups = naming.usual(naming.GROUPS, self.free)
        if is_recording or "group" in elsewhere:
            self._set_aside(groups)
        elif self.group is None:
            self.group = self._usual(groups)
        splits = naming.usual(naming.SPLIT_COLUMNS, self.free)
        self.split = self._usual([name for name in splits if self._is_text(name)])
        self._find_times(spec, is_recording)
        if self.label is None and spec.label is None and "label" not in elsewhere:
            self._guess_label(task, is_recording)
        self.inputs = self.inputs or self._features(task)
        as_text = [
            n for n in self.times if spec.date_format or self.times[1:] or not table.is_numeric[n]
        ]
        as_text += [self.label] if self.label is not None and has_classes(task) else []
        self.texts = {n for n in (self.group, self.split, *as_text) if n is not None}
        """The columns that are not read as numbers."""
        self._note_roles(are_chosen=bool(spec.inputs))

    def _note_roles(self, *, are_chosen: bool) -> None:
        names = self.table.names
        for role, column in (("group", self.group), ("split", self.split)):
            if column is not None:
                note(naming.TOPICS[role], f'the column "{names[column]}"')
        if self.times:
            note("Time", "the column " + " with ".join(f'"{names[n]}"' for n in self.times))
        if others := [*self._others, *(self.free if are_chosen else ())]:
            quoted = listing(f'"{name}"' for name in others)
            note("Ignored", f"the column{'s' * (len(others) > 1)} {quoted}")

    def _set_aside(self, names: list[str]) -> None:
        self._others += names
        for name in names:
            del self.free[name]

    def _refuse_prefixed_numbers(self) -> None:
        """As in "x: 0.25" or "[0.25": the column would be left out as text."""
        for name in filter(self._is_text, self.free):
            cells = self.table.examples(self.free[name])
            found = [match for cell in cells if (match := _PREFIXED.fullmatch(cell))]
            values = {match[2] or match[4] for match in found}
            is_known = self.table.has_header and naming.usual(
                (*naming.LABELS, *naming.GROUPS), [name]
            )
            if len(found) > 0.8 * len(cells) and len(values) > 2 and not is_known:
                prefix = found[0][1]
                cause = f'after the prefix "{prefix}"' if prefix else "with other characters"
                raise InputError(
                    f'{self.path}, column "{name}", holds numbers {cause}, as in "{found[0][0]}". '
                    "Remove that from the lines; or to leave the column out, set data.inputs."
                )

    def _find_times(self, spec: ReaderSpec, is_recording: bool) -> None:
        """By name, and dates whatever their name. TI's tools drop all names with "time"."""
        first = {n: self.table.examples(c)[:1] for n, c in self.free.items() if self._is_text(n)}
        dates = [name for name, cells in first.items() if any(map(is_date, cells))]
        named = [
            n for n in self.free if naming.is_time(n) or (is_recording and "time" in n.lower())
        ]
        found = list(dict.fromkeys([*named, *dates]))
        clocks = [name for name in dates if is_clock(first[name][0])]
        days = [name for name in dates if ":" not in first[name][0]]
        if spec.time is None:
            chosen = [days[0], clocks[0]] if days and clocks else found[:1]
            self.times = [self.free.pop(name) for name in chosen]
        self._set_aside([name for name in found if name in self.free])

    def _take(self, name: str, setting: str) -> int:
        """By name, or else by number from 1; -1 is the last."""
        all_names = self.table.names
        is_number = name not in all_names and re.fullmatch(r"-?[1-9][0-9]{0,8}", name)
        if is_number and abs(int(name)) <= len(all_names):
            name = all_names[int(name) - (int(name) > 0)]
        name = naming.require(name, all_names, setting, self.path)
        self.free.pop(name, None)
        return all_names.index(name)

    def _usual(self, found: list[str]) -> int | None:
        return self.free.pop(found[0]) if found else None

    def _is_text(self, name: str) -> bool:
        return not self.table.is_numeric[self.free[name]]

    def _usual_label(self, is_recording: bool) -> int | None:
        found = naming.usual(naming.LABELS, self.free)
        if is_recording or naming.usual(["z"], self.table.names):
            found = [name for name in found if naming.plain(name) != "y"]  # a sensor's axis
        if len(sure := naming.usual(_SURE_LABELS, found)) > 1:
            raise InputError(
                f"{self.path} has several columns that could be the label: {listing(sure)}. Set "
                "data.label, and data.inputs if the other is no feature."
            )
        if found and naming.plain(found[0]) not in _PLAIN_LABELS:
            self.doubt = _taken_for_label(found[0])
        return self._usual(found)

    def _guess_label(self, task: Task, is_recording: bool) -> None:
        texts = [name for name in self.free if name and self._is_text(name)]
        if task == "regression" and self.free:
            name = list(self.free)[-1]
            if is_recording:  # TI's rule
                self.label = self.free.pop(name)
                return
        elif has_classes(task) and len(texts) == 1 and not is_recording:
            name = texts[0]
        else:
            if task == "classification" and not is_recording:
                warn(
                    f"No label column was found among {listing(self.table.names)}. Set data.label "
                    "to its name or number, or to false."
                )
            return
        self.doubt = _taken_for_label(name)
        self.label = self.free.pop(name)

    def _features(self, task: Task) -> list[int]:
        numbering = [name for name in self.free if naming.is_row_number(name)]
        left_out = [name for name in self.free if name in numbering or self._is_text(name)]
        self._others += left_out
        if left_out:
            warn(
                "These columns hold text or row numbers, and are not features: "
                f"{listing(name or '(unnamed)' for name in left_out)}. data.inputs chooses others."
            )
        features = [column for name, column in self.free.items() if name not in left_out]
        if task == "forecasting" and self.label is not None:
            features = sorted([*features, self.label])  # its past is an input
        if not features:
            raise InputError(
                f"{self.path} has no columns of numbers to use as features; its columns are "
                f"{listing(self.table.names)}. Check data.separator and data.header_line."
            )
        return features


def _taken_for_label(name: str) -> str:
    return (
        f'The column "{name}" is taken for the label. Set data.label to say so, to name another '
        "column, or to false."
    )
