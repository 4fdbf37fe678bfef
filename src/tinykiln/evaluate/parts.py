"""The parts of an output that are judged on their own, and their names."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tinykiln.base.errors import listing
from tinykiln.ir import Array

FALSE_ALARM_RATE = 0.001
"""A loss is what remains after allowing for chance, over all the parts of one kind together."""
_SHOWN = 6


@dataclass(frozen=True)
class Loss:
    """The worst part of an output."""

    share: float
    limit: float
    where: str
    finding: str

    @property
    def severity(self) -> float:
        return self.share / self.limit


def slices(ndim: int) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each axis of a grid, with the others, which a slice across it pools."""
    for axis in range(ndim if ndim > 1 else 0):
        yield axis, tuple(other for other in range(ndim) if other != axis)


def worst_places(shares: Array, limit: float) -> Array:
    """The flat places of all that lose more than `limit`, or else of the one that loses most."""
    over = np.flatnonzero(shares > limit)
    return over if over.size else np.array([shares.argmax()])


def name_places(noun: str, places: Array, shape: tuple[int, ...]) -> str:
    """Such as "column 4", "columns 0 to 3, 7" or "cells [0, 1], [0, 2]"."""
    if len(shape) > 1:
        first = np.transpose(np.unravel_index(places[:_SHOWN], shape)).tolist()
        more = f" and {len(places) - _SHOWN:,} more" if len(places) > _SHOWN else ""
        names = ", ".join(map(str, first)) + more
    else:
        runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
        spans = [f"{r[0]} to {r[-1]}" if len(r) > 2 else ", ".join(map(str, r)) for r in runs]
        names = listing(spans, _SHOWN)
    return f"{noun}{'s' * (len(places) > 1)} {names}"
