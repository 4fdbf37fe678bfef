"""Labels that are more than one class: a class for each cell, or a yes or no for each label."""

from collections.abc import Callable, Sequence

import numpy as np

from tinykiln.base.notices import warn
from tinykiln.data.dataset.labels import NOT_CLASSES, NotClassesError
from tinykiln.data.facts import LabelMapFacts
from tinykiln.ir.tensor import Array
from tinykiln.scores import UNLABELLED

MAX_MAP_CLASSES = 200
"""Below the 256 levels of a picture, which is a target of another kind."""
_FEW_ROWS = 0.1


def are_label_maps(labels: Array) -> bool:
    """Whether these are grids, or rows of 0 and 1 that are not all one-hot."""
    axes = sum(length > 1 for length in labels.shape[1:])
    if labels.dtype.kind not in "biuf" or axes != 1:
        return axes > 1
    rows = labels.reshape(len(labels), -1)
    return bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) != 1).any())


class LabelMaps:
    """Checks each block of them."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._is_flat = sum(length > 1 for length in shape) == 1
        self._not_one_hot = 0
        self._first_not_one_hot = ""

    def checked(self, labels: Array, locate: Callable[[int], str]) -> Array:
        rows = labels.reshape(len(labels), -1)
        known = (0, 1) if self._is_flat else (*range(MAX_MAP_CLASSES), *UNLABELLED)
        if (bad := ~np.isin(rows, known)).any():
            wanted = "0 or 1" if self._is_flat else f"a class from 0 to {MAX_MAP_CLASSES - 1}"
            raise NotClassesError(
                f"The label of {locate(int(bad.any(axis=1).argmax()))} has shape "
                f"{list(labels.shape[1:])} and holds {rows[bad][0]}, which is not {wanted}. "
                f"{NOT_CLASSES}"
            )
        if self._is_flat and (others := rows.sum(axis=1) != 1).any():
            self._not_one_hot += int(others.sum())
            self._first_not_one_hot = self._first_not_one_hot or locate(int(others.argmax()))
        return labels.astype(np.int16)

    def finish(self, rows: int, names: Sequence[str]) -> LabelMapFacts:
        if 0 < self._not_one_hot < _FEW_ROWS * rows:
            warn(
                f"The labels are one-hot but for {self._not_one_hot:,} of {rows:,} samples, such "
                f"as {self._first_not_one_hot}, so each sample is taken to have several labels. If "
                "each has one class, correct those samples."
            )
        return LabelMapFacts(shape=self.shape, names=list(names))
