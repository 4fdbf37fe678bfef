"""Fitting the anomaly score to a calibration set: its normal class, and its threshold."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.evaluate.anomaly import AnomalyScore
from tinykiln.evaluate.normal_class import find_normal_class
from tinykiln.ir import Array, Graph

Batches = Callable[[], Iterable[tuple[list[Array], Array | None]]]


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
    return score.with_threshold(graph, values[labels == number])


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
