"""Columns whose values show that they are no features: clocks, counters, copies of the label."""

import re
from typing import Any

import numpy as np

from tinykiln.base.errors import listing
from tinykiln.base.notices import warn
from tinykiln.config.base import Task
from tinykiln.data import naming
from tinykiln.data.blocks import Block
from tinykiln.data.dataset.canonical import has_classes
from tinykiln.data.notes import note
from tinykiln.ir.tensor import Array

MIN_STEPS = 7
CONVINCING_BLOCKS = 24
MAX_CLASSES = 1000
MIN_ROWS_PER_CLASS = 4
# A counter's steps lie this near to their median, but for the few where it wraps or skips.
JITTER, REGULAR_SHARE = 0.25, 0.9
UNIX_TIME = 9e8
# Uneven steps may be a distance or a charge as well, so there the name has a say.
_TIME_WORD = re.compile(r"t|ts|[mnu]?s|(sec|milli|micro|nano|tick|clock|elapsed).*|.*(time|stamp)")


class Survey:
    """Takes blocks for as long as it `has_suspects`, which is seldom past the first."""

    def __init__(self, names: list[str], task: Task) -> None:
        self.names, self.task = names, task
        self._counts, self._rises, self._is_copy = np.ones((3, len(names)), bool)
        self._varies = np.zeros(len(names), bool)
        self._of_class: dict[Any, Array] = {}
        self._blocks = self._steps = self._rows = 0
        self._named_as_time = np.array(
            [name == "1" or any(map(_TIME_WORD.fullmatch, naming.words(name))) for name in names]
        )

    @property
    def has_suspects(self) -> bool:
        is_rising = (self._counts | self._rises).any() and self._blocks < CONVINCING_BLOCKS
        return bool(is_rising or self._is_copy.any())

    def add(self, block: Block) -> None:
        x = block.inputs[0]
        if x.shape[1:] != (len(self.names),) or len(self.names) == 1:
            self._counts[:] = self._rises[:] = self._is_copy[:] = False
            return
        self._rows += len(x)
        self._is_copy &= self._copies(x, block.labels)
        if len(x) > 1:
            self._blocks, self._steps = self._blocks + 1, self._steps + len(x) - 1
            self._look_at_steps(x, block)

    def _look_at_steps(self, x: Array, block: Block) -> None:
        steps = np.diff(x, axis=0)
        usual = np.median(steps, axis=0)
        counts = (usual > 0) & ((abs(steps - usual) <= JITTER * usual).mean(0) >= REGULAR_SHARE)
        self._varies |= (steps != 0).any(axis=0)
        if not block.are_time_steps:
            # In a table, a counter starts again only where another recording does.
            starts = np.zeros(len(steps), bool)
            for key in (block.groups, block.labels):
                if key is not None and key.ndim == 1 and (key[1:] != key[:-1]).mean() < 0.1:
                    starts |= key[1:] != key[:-1]
            steps = steps[~starts]
            counts &= (steps > 0).all(axis=0)
        never_falls = (steps >= 0).all(axis=0) & (steps > 0).any(axis=0)
        rises = (steps > 0).all(axis=0) & block.are_time_steps
        counts |= (never_falls | self._named_as_time) & (x > UNIX_TIME).all(axis=0)
        if block.are_time_steps:
            counts |= never_falls & self._named_as_time & (rises | (np.array(self.names) != "1"))
            if block.times is not None and (span := block.times[-1] - block.times[0]):
                along = np.outer((block.times - block.times[0]) / span, x[-1] - x[0])
                counts |= never_falls & (abs(x - x[0] - along) <= JITTER * usual).all(axis=0)
        self._counts &= counts
        self._rises &= rises

    def _copies(self, x: Array, labels: Array | None) -> Array | bool:
        """A value for each class, or one-hot columns; or a regression's target itself."""
        if labels is None or labels.ndim > 1 or self.task == "forecasting":
            return False
        if not has_classes(self.task):
            return np.asarray((x == labels[:, None]).all(axis=0))
        classes, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
        if len(self._of_class) + len(classes) > 2 * MAX_CLASSES:
            return False
        known = [
            self._of_class.setdefault(c, x[n].copy()) for c, n in zip(classes, firsts, strict=True)
        ]
        is_fixed = self._is_copy & (x == np.array(known)[places]).all(axis=0)
        values = np.array(list(self._of_class.values()))
        is_code = (np.diff(np.sort(values, axis=0), axis=0) != 0).all(axis=0)
        is_flag = is_fixed & np.isin(values, (0, 1)).all(axis=0) & (values.sum(axis=0) <= 1)
        is_one_hot = values[:, is_flag].any(axis=1).all()
        return np.asarray((is_fixed & is_code) | (is_flag & is_one_hot))

    def features(self) -> Array:
        """For each column, whether it stays. Says which are left out, and why."""
        counts = self._counts & (self._steps >= MIN_STEPS)
        classes = len(self._of_class) if has_classes(self.task) else 2
        copies = self._is_copy & (1 < classes <= self._rows / MIN_ROWS_PER_CLASS)
        if self._of_class:
            copies &= np.ptp(list(self._of_class.values()), axis=0) > 0
        if not (self._varies & ~counts & ~copies).any():
            return np.ones(len(self.names), bool)  # they are all that there is to learn from
        for found, cause in (
            (counts, "count time or rows"),
            (copies & ~counts, "repeat the label"),
        ):
            if names := listing(np.array(self.names)[found]):
                note("Ignored", f"columns that only {cause}: {names}")
                warn(
                    f"These columns only {cause}, and are not features: {names}. data.inputs "
                    "chooses others."
                )
        if self._steps >= 2 * MIN_STEPS and (rising := self._rises & ~counts).any():
            warn(
                f"These columns never stop rising, as a clock does, and are kept as channels: "
                f"{listing(np.array(self.names)[rising])}. data.inputs chooses others."
            )
        return np.asarray(~counts & ~copies)
