"""How close the int8 outputs stay to the float ones, which judges a model that has no labels."""

import numpy as np

from tinykiln.evaluate import metrics
from tinykiln.evaluate.forms import OutputForm, as_rows
from tinykiln.evaluate.heads import Head
from tinykiln.ir import Array
from tinykiln.scores import POINTS, DecidingDrop

LEAST_PROBABILITY_POWER = 0.25
"""A probability's steps do not shrink with it, so its noise is measured against at least a half."""


class Likeness:
    """Of one output's values. Keeps two sums for each sample."""

    def __init__(self, form: OutputForm) -> None:
        self._least = LEAST_PROBABILITY_POWER if form.probabilities.all() else 0.0
        self._signal: list[Array] = []
        self._noise: list[Array] = []

    def add(self, exact: Array, approximate: Array) -> None:
        self._signal.append(np.square(as_rows(exact)).sum(axis=1))
        self._noise.append(np.square(as_rows(exact) - as_rows(approximate)).sum(axis=1))

    def noise_shares(self) -> Array:
        """Each sample's noise, as a share of the output's mean power."""
        power = max(np.concatenate(self._signal).mean(), self._least)
        return _shares(np.concatenate(self._noise), power)


class Agreement:
    """Of one output's decisions. Keeps a few means for each sample."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self._changed: list[Array] = []
        self._harm: list[Array] = []
        self._contrast: list[Array] = []

    def add(self, exact: Array, approximate: Array) -> None:
        exact, approximate = self._head.scores(exact), self._head.scores(approximate)
        chosen = approximate.argmax(axis=-1, keepdims=True)
        self._changed.append((exact.argmax(axis=-1) != chosen[..., 0]).mean(axis=1))
        if self._head.are_odds:
            regret = exact.max(axis=-1) - np.take_along_axis(exact, chosen, -1)[..., 0]
            self._harm.append(regret.mean(axis=1))
        else:
            # What all logits share says nothing about the class, and must not hide the noise.
            self._harm.append((exact - approximate).var(axis=-1).mean(axis=1))
            self._contrast.append(exact.var(axis=-1).mean(axis=1))

    @property
    def changed(self) -> Array:
        """Each sample's share of decisions that differ."""
        return np.concatenate(self._changed)

    def deciding_drop(self) -> DecidingDrop:
        """Near-ties flip without harm, so a collapse must show in both of two figures."""
        harm, of = np.concatenate(self._harm), "of accuracy, by the float model's own odds"
        if self._contrast:
            harm = _shares(harm, np.concatenate(self._contrast).mean())
            of = "of the power of the logits' differences as noise"
        changed = metrics.drop_of(self.changed, POINTS["agreement"])
        harmed = metrics.drop_of_errors(harm, of)
        return harmed if harmed.excess <= 0 < changed.excess else changed


def _shares(noise: Array, power: float) -> Array:
    """Any noise is all there is to an output that has no power."""
    return noise / power if power else np.sign(noise)
