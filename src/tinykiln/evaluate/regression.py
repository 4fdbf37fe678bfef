"""Whether a model is worse than an earlier one: on the same samples, or by a recorded score."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from tinykiln.evaluate.metrics import SIGNIFICANCE, Measure, sampling_noise
from tinykiln.ir import Array
from tinykiln.scores import Loss, Metric, Scores


def accuracy(metric: Metric, measure: Measure) -> float:
    return measure.skill if metric == "rmse" else measure.value


def paired_losses(metric: Metric, earlier: Measure, later: Measure) -> list[Loss]:
    """Squared errors are also counted capped, or one huge loss would hide all in its noise."""

    def of(losses: Array, is_capped: bool = False) -> Loss:
        return Loss(measured=losses.mean(), noise=sampling_noise(losses), is_capped=is_capped)

    losses = earlier.points - later.points
    return [of(losses), *([of(losses.clip(-1, 1), True)] if metric == "rmse" else [])]


def worst_target(losses: Sequence[tuple[int, float, float]]) -> list[Loss]:
    """A quiet target counts for nothing in the whole. The more there are, the more noise."""
    errors = NormalDist().inv_cdf(1 - SIGNIFICANCE / (2 * max(len(losses), 1)))
    found = [Loss(measured=lost, noise=errors * error, column=at) for at, lost, error in losses]
    return sorted(found, key=lambda loss: loss.noise - loss.measured)[:1]


def recorded_accuracy(recorded: Scores, today: Measure) -> float:
    """An error becomes R² by today's targets, so that calmer targets are no regression."""
    assert recorded.int8_value is not None
    if recorded.metric != "rmse":
        return recorded.int8_value
    if not today.value:
        return 1.0
    return 1 - (recorded.int8_value / today.value) ** 2 * (1 - today.skill)


def unpaired_losses(recorded: Scores, today: Measure) -> list[Loss]:
    """Two scores on different samples, each with its own sampling noise."""
    before, counts = recorded_accuracy(recorded, today), (recorded.samples, len(today.points))
    errors = NormalDist().inv_cdf(1 - SIGNIFICANCE) * math.sqrt(sum(1 / n for n in counts))
    if recorded.metric == "rmse":
        floor = min(before, 0) - 1
        ways = {False: today.points, True: np.maximum(today.points, floor)}
        return [
            Loss(measured=before - points.mean(), noise=errors * points.std(), is_capped=is_capped)
            for is_capped, points in ways.items()
        ]
    # No score between 0 and 1 varies more than one that is only ever 0 or 1.
    pooled = float(np.average([before, today.value], weights=counts))
    spread = max(math.sqrt(max(pooled * (1 - pooled), 0)), float(today.points.std()))
    return [Loss(measured=before - today.value, noise=errors * spread)]
