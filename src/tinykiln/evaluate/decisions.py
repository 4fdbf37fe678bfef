"""Whether int8 keeps the float model's decisions for each class, cell and label."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import betaincinv

from tinykiln.base.errors import listing
from tinykiln.evaluate.heads import Head
from tinykiln.evaluate.parts import FALSE_ALARM_RATE, Loss, name_places, slices, worst_places
from tinykiln.ir import Array

LIMIT = 0.1
TIED_ODDS = 0.1
TIED_LOGITS = 0.2
"""Either is a choice between 55% and 45%, which may go both ways without harm."""
_TIED_SHARE_OF_RANGE = 0.1
"""Where logits lie close together throughout, their scale does not mean odds."""


class Decisions:
    """Of one output. Keeps a few counts for each place and class."""

    def __init__(self, head: Head, names: Sequence[str] = ()) -> None:
        self._head, self._names = head, names
        size = math.prod(head.places), head.classes
        self._agreed, self._changed, self._lost = (np.zeros(size, np.int64) for _ in range(3))
        self._mended = np.zeros(size, np.int64)
        self._samples, self._ranges = 0, np.zeros(size[0])

    def add(self, exact: Array, approximate: Array, truth: Array | None = None) -> None:
        """`truth` holds the right class of each place, as [samples, places]."""
        scores = self._head.scores(exact)
        meant, chosen = scores.argmax(axis=-1), self._head.scores(approximate).argmax(axis=-1)
        self._samples += len(scores)
        self._ranges += np.ptp(scores, axis=-1).sum(axis=0)
        tie = np.minimum(TIED_LOGITS, _TIED_SHARE_OF_RANGE * self._ranges / self._samples)
        margins = scores.max(axis=-1) - np.take_along_axis(scores, chosen[..., None], -1)[..., 0]
        is_clear = margins > (TIED_ODDS if self._head.are_odds else tie)
        self._agreed += self._count(meant, meant == chosen)
        for choices in (meant, chosen):
            self._changed += self._count(choices, meant != chosen)
            self._lost += self._count(choices, is_clear)
            if truth is not None:
                self._mended += self._count(choices, is_clear & (chosen == truth))

    def losses(self, *, trusts_labels: bool) -> Iterator[Loss]:
        """With `trusts_labels`, a change to the right answer makes up for one to a wrong answer."""
        lost, made = self._lost - 2 * self._mended * trusts_labels, self._agreed + self._changed
        if self._head.kind != "labels":
            shares = _surely(lost.sum(axis=0), made.sum(axis=0))
            yield _loss(shares, self._named("class", "classes", worst_places(shares, LIMIT)))
        if not self._head.places:
            return
        # The commonest answer is left out, or 99% of background would hide the rest.
        rest = np.arange(self._head.classes) != self._background
        lost, made = (each[:, rest].sum(axis=1).reshape(self._head.places) for each in (lost, made))
        for axis, others in ((None, ()), *slices(lost.ndim)):
            shares = _surely(lost.sum(axis=others), made.sum(axis=others))
            places = worst_places(shares, LIMIT)
            if self._head.kind == "labels" and (lost.ndim == 1 or axis == lost.ndim - 1):
                yield _loss(shares, self._named("label", "labels", places))
            else:
                noun = "cell" if axis is None else ("row", "column", "plane")[min(axis, 2)]
                yield _loss(shares, name_places(noun, places, shares.shape))

    @property
    def _background(self) -> int:
        return 0 if self._head.kind == "labels" else int(self._agreed.sum(axis=0).argmax())

    def _count(self, choices: Array, where: Array) -> Array:
        places, classes = self._agreed.shape
        slots = (choices + classes * np.arange(places))[where]
        return np.bincount(slots, minlength=places * classes).reshape(places, classes)

    def _named(self, one: str, many: str, columns: Array) -> str:
        names = [
            f'{column} ("{self._names[column]}")'
            if column < len(self._names) and self._names[column] != str(column)
            else str(column)
            for column in columns.tolist()
        ]
        return f"{one if len(names) == 1 else many} {listing(names)}"


def _surely(lost: Array, made: Array) -> Array:
    """The least share that is lost, by Clopper and Pearson's bound."""
    bound = betaincinv(np.maximum(lost, 1), made - lost + 1, FALSE_ALARM_RATE / lost.size)
    return np.where(lost > 0, bound, 0.0)


def _loss(shares: Array, where: str) -> Loss:
    share = float(shares.max())
    finding = f"changes at least {share:.0%} of the float model's clear decisions for {where}."
    advice = " The report's shares of noise show the input or layer where they are lost."
    return Loss(share, LIMIT, where, finding + advice * (share > LIMIT))
