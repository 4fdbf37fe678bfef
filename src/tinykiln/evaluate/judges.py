"""Scoring the first output against labels. Each judge keeps a few numbers for each sample."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.evaluate import metrics
from tinykiln.evaluate.anomaly import AnomalyScore
from tinykiln.evaluate.forms import as_rows
from tinykiln.evaluate.heads import Head
from tinykiln.evaluate.noise import Spread
from tinykiln.ir import Array

MAX_CONFUSION_CLASSES = 100


class Judge(Protocol):
    def add(self, results: Sequence[Array], labels: Array) -> None:
        """`results` holds the float model's batch, if there is one, and then the C's."""

    def result(self) -> dict[str, Any] | None:
        """Fields of `Scores`, or None if these labels cannot judge."""

    def measures(self) -> list[metrics.Measure]:
        """One for each of `results`. Only for labels that can judge."""


def class_indices(labels: Array, task: str, width: int) -> Array:
    rows = as_rows(labels)
    if rows.shape[1] == width > 1 and (np.count_nonzero(rows, axis=1) == 1).all():
        rows = rows.argmax(axis=1, keepdims=True)
    if rows.shape[1] != 1 or (rows != np.round(rows)).any():
        raise InputError(
            f"Task {task} needs one whole-number label for each sample. If the labels are values "
            "to predict, set task: regression."
        )
    return rows[:, 0].astype(np.int64)


def check_classes(indices: Array, classes: int) -> None:
    if (outside := indices[(indices < 0) | (indices >= classes)]).size:
        raise InputError(
            f"The data has label {outside[0]}, but the model tells {classes} classes apart, 0 to "
            f"{classes - 1}. Check that the model and the data belong together, or set task to "
            "regression, forecasting or anomaly."
        )


def padded_names(names: Sequence[str], count: int) -> list[str]:
    return [*names[:count], *map(str, range(len(names), count))]


class TopOne:
    def __init__(self, head: Head, names: Sequence[str]) -> None:
        self._head, self._names = head, names
        self._rows: list[Array] = []

    def add(self, results: Sequence[Array], labels: Array) -> None:
        chosen = [self._head.scores(batch)[:, 0].argmax(axis=-1) for batch in results]
        self._rows.append(np.stack([self.by_place(labels)[:, 0], *chosen]))

    def by_place(self, labels: Array) -> Array:
        indices = class_indices(labels, "classification", self._head.table.size)
        check_classes(indices, self._head.classes)
        return indices[:, None]

    def result(self) -> dict[str, Any]:
        (labels, *chosen), classes = np.concatenate(self._rows, axis=1), self._head.classes
        found = metrics.compare("top-1", self.measures())
        found["class_names"] = padded_names(self._names, classes)
        if classes <= MAX_CONFUSION_CLASSES:
            for key, each in zip(("int8_confusion", "float_confusion"), chosen[::-1], strict=False):
                found[key] = metrics.confusion(each, labels, classes)
        return found

    def measures(self) -> list[metrics.Measure]:
        labels, *chosen = np.concatenate(self._rows, axis=1)
        return [metrics.top1(each, labels, self._head.classes) for each in chosen]


class Errors:
    def __init__(self, task: str) -> None:
        self._task, self._targets = task, Spread()
        self._rows: list[Array] = []
        self._sums, self._squared_leads = np.zeros(1), np.zeros(1)

    def add(self, results: Sequence[Array], labels: Array) -> None:
        targets = self.targets(labels, results[-1])
        self._targets.add(targets)
        errors = np.stack([np.square(as_rows(y) - targets) for y in results])
        self._rows.append(errors.mean(axis=2))
        self._sums = self._sums + errors.sum(axis=1)
        self._squared_leads = self._squared_leads + np.square(errors[-1] - errors[0]).sum(axis=0)

    def losses_by_target(self) -> list[tuple[int, float, float]]:
        """For each that varies: its column, the R² that the last model loses against the first,
        and the standard error of that."""
        totals = self._targets.variances * self._targets.count
        lost, errors = self._sums[-1] - self._sums[0], np.sqrt(self._squared_leads)
        varying = np.flatnonzero(totals) if totals.size > 1 else ()
        return [(int(at), lost[at] / totals[at], errors[at] / totals[at]) for at in varying]

    def targets(self, labels: Array, output: Array) -> Array:
        if labels[0].size != output[0].size:
            raise InputError(
                f"Each target has {labels[0].size} values, but the model's first output has "
                f"{output[0].size}. Check the dataset's targets, `outputs`, and that task is "
                f"{self._task}."
            )
        return as_rows(labels)

    def result(self) -> dict[str, Any]:
        found = metrics.compare("rmse", self.measures())
        totals = self._targets.variances * self._targets.count
        if 1 < totals.size <= MAX_CONFUSION_CLASSES:
            pairs = zip(self._sums[-1], totals, strict=True)
            found["r2_by_target"] = [1 - error / total if total else None for error, total in pairs]
        return found

    def measures(self) -> list[metrics.Measure]:
        errors, variance = np.concatenate(self._rows, axis=1), self._targets.variance
        return [metrics.rmse(each, variance) for each in errors]


class Detection:
    """Its `results` are anomaly scores."""

    def __init__(self, score: AnomalyScore) -> None:
        self._score = score
        self._rows: list[Array] = []

    def add(self, results: Sequence[Array], labels: Array) -> None:
        is_anomalous = class_indices(labels, "anomaly", 0) != self._score.normal_class
        self._rows.append(np.stack([is_anomalous, *results], dtype=np.float64))

    def rates(self) -> dict[str, float]:
        """What firmware gets from the threshold."""
        if self._score.threshold is None:
            return {}
        labels, *_, scores = np.concatenate(self._rows, axis=1)
        alarms = scores > self._score.threshold
        kinds = {"false_alarms": labels == 0, "anomalies_caught": labels == 1}
        return {key: float(alarms[kind].mean()) for key, kind in kinds.items() if kind.any()}

    def result(self) -> dict[str, Any] | None:
        labels = np.concatenate(self._rows, axis=1)[0]
        if labels.all() or not labels.any():
            warn(
                "AUC needs both normal and anomalous test samples, so the model is judged "
                "against its float outputs. Add the missing kind to the test data."
            )
            return None
        return metrics.compare("auc", self.measures())

    def measures(self) -> list[metrics.Measure]:
        labels, *scores = np.concatenate(self._rows, axis=1)
        return [metrics.auc(each, labels == 1) for each in scores]
