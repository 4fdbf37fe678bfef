"""Fitting the anomaly score to a calibration set: its normal class, and its threshold."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.evaluate.anomaly import AnomalyScore
from tinykiln.evaluate.metrics import auc
from tinykiln.evaluate.normal_class import find_normal_class
from tinykiln.ir import Array, Graph

Batches = Callable[[], Iterable[tuple[list[Array], Array | None]]]
_LEAST_SAMPLES = 20
_INVERTED_AUC = 0.2
_WILD = 20
"""In distances from the median to the 90th percentile. A squared error does not get there."""


def fit_anomaly_score(
    graph: Graph, batches: Batches, class_names: Sequence[str] = (), normal: str | None = None
) -> AnomalyScore | None:
    """None if the model gives no score and there are no labels that ask for one."""
    try:
        score = AnomalyScore.of_graph(graph)
    except InputError as error:
        if class_names:
            raise
        warn(f"The C has no anomaly score. {error}")
        return None
    values, labels = _scores(graph, score, batches, is_labelled=bool(class_names))
    counts = np.bincount(labels, minlength=len(class_names)).tolist()
    means = {int(label): float(values[labels == label].mean()) for label in np.unique(labels)}
    is_choice = score.kind == "classes"
    number = find_normal_class(class_names, normal, counts, {} if is_choice else means)
    score = score.model_copy(update={"normal_class": number})
    if score.kind == "score":
        _check_rises(values, labels != number)
    if is_choice and number:
        values, labels = _scores(graph, score, batches, is_labelled=True)
    if is_choice and not class_names:
        warn(
            "The model gives two values and the data has no labels, so the first is taken for "
            "normal and the second for anomalous. Give labels and data.normal to say otherwise."
        )
    if not (labels == number).any():
        warn(
            "The calibration set has no normal samples of real data, so the header has no anomaly "
            "threshold. Give training data of the normal class."
        )
    return score.with_threshold(graph, _without_glitches(values[labels == number]))


def _check_rises(scores: Array, is_anomalous: Array) -> None:
    if min(is_anomalous.sum(), (~is_anomalous).sum()) < _LEAST_SAMPLES / 2:
        return
    if auc(scores, is_anomalous).value < _INVERTED_AUC:
        raise InputError(
            "The model's one value is higher for normal samples than for anomalies, and the C "
            "takes higher for more anomalous. Check data.normal; or export the model with that "
            "value negated, or set `task: classification`."
        )


def _without_glitches(scores: Array) -> Array:
    """One wild sample would lift the deviation, and so the threshold, above every real fault."""
    if scores.size < _LEAST_SAMPLES:
        return scores
    middle, high = np.quantile(scores, [0.5, 0.9])
    is_wild = (high > middle) & (scores > middle + _WILD * (high - middle))
    if is_wild.any():
        warn(
            f"{is_wild.sum():,} of the {scores.size:,} normal calibration samples score far above "
            "the rest, and are left out of the anomaly threshold. Check them and their labels."
        )
    return np.asarray(scores[~is_wild])


def _scores(
    graph: Graph, score: AnomalyScore, batches: Batches, *, is_labelled: bool
) -> tuple[Array, Array]:
    """Each sample's score and class. Samples without a class are normal."""
    values, classes = [np.zeros(0)], [np.zeros(0, np.int64)]
    for inputs, labels in batches():
        values.append(score.run(graph, inputs))
        known = labels if is_labelled and labels is not None else np.zeros(len(inputs[0]))
        classes.append(known.astype(np.int64))
    return np.concatenate(values), np.concatenate(classes)
