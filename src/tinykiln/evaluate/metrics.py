"""Each task's metric, and a paired test of whether int8 is really worse than float."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from tinykiln.ir import Array
from tinykiln.scores import MAX_SILENT_DROP, POINTS, DecidingDrop, Metric

SIGNIFICANCE = 0.01
"""A drop is beyond sampling noise if two equally good models would show it this rarely."""
NEAR_CHANCE_SKILL = 0.2
NEAR_CHANCE_R2 = 0.05
"""R² is the square of a correlation, so it is about the square of that skill."""


@dataclass(frozen=True)
class Measure:
    """One model's result on the test samples."""

    value: float
    points: Array
    """Each sample's score. Their mean is the quality on a scale where 1 is perfect."""
    skill: float
    """0 for a model that ignores its input, 1 for a perfect one."""


def top1(predictions: Array, labels: Array, classes: int) -> Measure:
    right = predictions == labels
    counts = np.bincount(labels)
    recalls = np.bincount(labels, weights=right)[counts > 0] / counts[counts > 0]
    skill = (recalls.mean() - 1 / classes) / (1 - 1 / classes)
    return Measure(float(right.mean()), right.astype(np.float64), float(skill))


def rmse(squared_errors: Array, variance: float) -> Measure:
    """Quality is R², the share of the targets' `variance` that the model explains."""
    points = 1 - squared_errors / variance
    return Measure(math.sqrt(squared_errors.mean()), points, float(points.mean()))


def auc(scores: Array, anomalous: Array) -> Measure:
    """The area under the ROC curve. Tied scores count half."""
    high, low = scores[anomalous], scores[~anomalous]
    beats, beaten = _share_below(high, low), 1 - _share_below(low, high)
    area = float(beats.mean())
    # Each sample's influence on the area, whose variance is that of DeLong's test.
    points = np.full(len(scores), area)
    points[anomalous] += (beats - area) / anomalous.mean()
    points[~anomalous] += (beaten - area) / (1 - anomalous.mean())
    return Measure(area, points, 2 * area - 1)


def _share_below(values: Array, others: Array) -> Array:
    ordered = np.sort(others)
    below = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return np.asarray(below / (2 * len(others)))


def mean_ratios(parts: Array, wholes: Array, skill: float) -> list[Measure]:
    """Each model's mean over classes of Σ parts / Σ wholes, from [models, samples, classes]."""
    totals = wholes.sum(axis=1)
    ratios = parts.sum(axis=1) / totals
    # Each sample's part in a model's lead over the last one. They add up to that lead exactly.
    leads = (parts - parts[-1] - ratios[-1] * (wholes - wholes[-1])) / totals[:, None]
    points = ratios[-1].mean() + parts.shape[1] * leads.mean(axis=2)
    return [Measure(float(r.mean()), p, skill) for r, p in zip(ratios, points, strict=True)]


def is_near_chance(metric: Metric, measure: Measure) -> bool:
    return measure.skill < (NEAR_CHANCE_R2 if metric == "rmse" else NEAR_CHANCE_SKILL)


def compare(metric: Metric, measures: Sequence[Measure]) -> dict[str, Any]:
    """Fields of `Scores`. `measures` holds the float model's, if there is one, then the C's."""
    source, shipped = measures[0], measures[-1]
    is_error = metric == "rmse"
    found = {
        "metric": metric,
        "int8_value": shipped.value,
        "accuracy": shipped.skill if is_error else shipped.value,
        "near_chance": is_near_chance(metric, source),
    }
    if len(measures) == 1:
        return found
    losses = source.points - shipped.points
    deciding = (drop_of_errors if is_error else drop_of)(losses, POINTS[metric])
    return found | {
        "float_value": source.value,
        "drop": float(losses.mean()),
        "drop_beyond_noise": deciding.excess > 0 or is_beyond_noise(losses),
        "deciding_drop": deciding,
    }


def sampling_noise(losses: Array) -> float:
    """The mean loss that chance explains.

    This is the test that flips each loss's sign at random, in its normal approximation. For top-1
    it is McNemar's.
    """
    return NormalDist().inv_cdf(1 - SIGNIFICANCE) * math.sqrt(np.square(losses).sum()) / len(losses)


def is_beyond_noise(losses: Array) -> bool:
    return bool(losses.mean() > sampling_noise(losses))


def drop_of(losses: Array, of: str) -> DecidingDrop:
    limit = max(MAX_SILENT_DROP, sampling_noise(losses))
    return DecidingDrop(measured=float(losses.mean()), limit=limit, of=of)


def drop_of_errors(losses: Array, of: str) -> DecidingDrop:
    """`drop_of` for squared errors, which have no upper bound.

    One huge loss would widen the noise until it hid the others. So it is enough that the losses
    make a collapse when no sample counts for more than a wrong answer does in top-1.
    """
    drops = drop_of(losses, of), drop_of(losses.clip(-1, 1), f"{of}, with outliers capped")
    return max(drops, key=lambda drop: drop.excess)


def confusion(predictions: Array, labels: Array, classes: int) -> list[list[int]]:
    """Counts, with a row for each label and a column for each prediction."""
    counts = np.bincount(labels * classes + predictions, minlength=classes * classes)
    return [[int(count) for count in row] for row in counts.reshape(classes, classes)]
