"""Find samples that occur in two splits."""

import hashlib
from collections.abc import Iterator, Mapping

import numpy as np

from tinykiln.base.notices import warn
from tinykiln.config.data import SplitName
from tinykiln.data.dataset.canonical import Samples
from tinykiln.data.facts import Duplicates
from tinykiln.ir.tensor import Array

EXAMPLES = 5


def digests(samples: Samples) -> Iterator[Array]:
    """64 bits of SHA-256 over each sample's inputs, a part at a time."""
    for part in samples.parts("Comparing samples"):
        inputs = (np.ascontiguousarray(part.input(number)) for number in range(len(part.shapes)))
        rows = np.hstack([x.reshape(len(part), -1).view(np.uint8) for x in inputs])
        hashes = b"".join([hashlib.sha256(row).digest() for row in rows])
        yield np.frombuffer(hashes, "<u8")[::4].copy()


class _HeldOut:
    """A split's digests, sorted. Those of the training split, the largest, only stream past."""

    def __init__(self, name: SplitName, samples: Samples) -> None:
        self.name, self.samples = name, samples
        self.sorted = np.concatenate(list(digests(samples)))
        self.order = np.argsort(self.sorted, kind="stable").astype(np.int32)
        self.sorted.sort()
        self.twins = np.empty(len(samples), np.int32)

    def note(self, others: Array, first_place: int) -> None:
        """Record where in the earlier split each digest that is also ours occurs."""
        places = np.searchsorted(self.sorted, others).clip(max=len(self.sorted) - 1)
        hits = np.flatnonzero(self.sorted[places] == others)
        self.twins[places[hits]] = first_place + hits

    def found_in(self, name: SplitName, earlier: Samples) -> Duplicates | None:
        if (self.twins < 0).all():
            return None
        # Equal digests lie side by side, and only the first of them was marked.
        twins = self.twins[np.searchsorted(self.sorted, self.sorted)]
        repeats = np.flatnonzero(twins >= 0)
        shown = repeats[np.argsort(self.order[repeats])[:EXAMPLES]]
        rows = self.samples[self.order[shown]].read().index, earlier[twins[shown]].read().index
        examples = list(zip(rows[0].tolist(), rows[1].tolist(), strict=True))
        warn(
            f"{len(repeats):,} of the {len(twins):,} {self.name} samples are duplicates of {name} "
            f"samples (row {examples[0][0]} equals row {examples[0][1]}, for one), which flatters "
            "scores. Remove the copies, or keep them together with `split.by: hash`."
        )
        return Duplicates(split=self.name, also_in=name, count=len(repeats), examples=examples)


def find_duplicates(splits: Mapping[SplitName, Samples]) -> list[Duplicates]:
    names = [name for name, samples in splits.items() if len(samples)]
    later = [_HeldOut(name, splits[name]) for name in names[1:]]
    found = []
    for name in names[:-1]:
        for each in later:
            each.twins.fill(-1)
        done = 0
        for part in digests(splits[name]):
            for each in later:
                each.note(part, done)
            done += len(part)
        found += [each.found_in(name, splits[name]) for each in later]
        del later[0]
    return [each for each in found if each]
