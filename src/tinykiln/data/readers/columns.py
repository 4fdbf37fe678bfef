"""Which columns of a table are the features, the label, the group, the time and the split."""

import re
from collections import Counter
from pathlib import Path

from tinykiln.base.errors import InputError, listing
from tinykiln.base.notices import warn
from tinykiln.config.base import Task
from tinykiln.config.data import ReaderSpec
from tinykiln.data import naming
from tinykiln.data.dataset.canonical import has_classes
from tinykiln.data.readers.table import Table

_ROW_NUMBERS = re.compile(r"|id|index|idx|row|row_id|sample_id|unnamed_0|index_level_0")
_TIME_WITH_UNIT = re.compile(rf"({'|'.join(naming.TIMES)})(_(s|ms|us|μs|ns|sec|seconds|utc))?")
_SPLITS = ("split", "set", "subset", "partition")
_SURE_LABELS = naming.LABELS[:6]


class Columns:
    """Column numbers. In a recording, the file is the group and its folder may be the label."""

    def __init__(
        self, table: Table, spec: ReaderSpec, task: Task, path: Path, *, is_recording: bool = False
    ) -> None:
        self.table, self.path = table, path
        counts = Counter(name for name in table.names if name)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(f'{path} has two columns named "{repeated[0]}". Rename or remove one.')
        self.free = {name: column for column, name in enumerate(table.names)}
        self.inputs = [self._take(name, "data.inputs") for name in spec.inputs or ()]
        self.extras = {name: self._take(name, "data.extras") for name in spec.extras or ()}
        self.label = self._take(spec.label, "data.label") if spec.label else None
        self.group = self._take(spec.group, "data.group") if spec.group else None
        if spec.label is None:
            self.label = self._usual_label(is_recording)
        if self.group is None and not is_recording:
            self.group = self._usual(naming.usual(naming.GROUPS, self.free))
        self.split = self._usual([n for n in naming.usual(_SPLITS, self.free) if self._is_text(n)])
        # TI's tools drop every column whose name contains "time".
        times = [
            name
            for name in self.free
            if _TIME_WITH_UNIT.fullmatch(naming.plain(name))
            or (is_recording and "time" in name.lower())
        ]
        self.time = self._usual(times)
        for name in times:
            self.free.pop(name, None)
        if self.label is None and spec.label is None:
            self._guess_label(task, is_recording)
        self.inputs = self.inputs or self._features(task)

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
        warn(f'The column "{name}" is taken for the label. Set data.label to say so, or to false.')
        self.label = self.free.pop(name)

    def _features(self, task: Task) -> list[int]:
        numbering = [name for name in self.free if _ROW_NUMBERS.fullmatch(naming.plain(name))]
        left_out = [name for name in self.free if name in numbering or self._is_text(name)]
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
