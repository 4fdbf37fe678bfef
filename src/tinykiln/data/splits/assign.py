"""The ways to deal rows into splits. Each gives every row a split's number, or UNUSED."""

from collections.abc import Sequence

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.config.data import SPLITS, SplitName, SplitSpec
from tinykiln.data.apportion import largest_remainder, stratify
from tinykiln.data.row_arrays import grouped_places, members, run_starts, value_counts
from tinykiln.ir.tensor import Array

UNUSED = len(SPLITS)
DEFAULT_SHARES: dict[SplitName, int] = {"train": 8, "val": 1, "test": 1}


def seeded(seed: int, purpose: str) -> np.random.Generator:
    """A generator of its own for each purpose, so that draws do not depend on one another."""
    return np.random.default_rng([seed % 2**64, *purpose.encode()])


def shares(spec: SplitSpec, names: Sequence[SplitName], rows: int) -> list[float]:
    """The weights of the splits, and last of UNUSED, when `rows` are divided among `names`."""
    if not spec.in_counts:
        rest = max(round(1 - sum(spec.given.values()), 12), 0)
        omitted = sum(share for name, share in DEFAULT_SHARES.items() if name not in spec.given)
        fractions = {
            name: spec.given.get(name, round(rest * DEFAULT_SHARES[name] / (omitted or 1), 12))
            for name in names
        }
        if not any(fractions.values()):
            return [0.0] * len(SPLITS) + [1.0]
        return [*(fractions.get(name, 0) for name in SPLITS), 0]
    counts = {name: int(count) for name, count in spec.given.items() if name in names}
    left = rows - sum(counts.values())
    if left < 0:
        asked = " + ".join(f"{count:,} {name}" for name, count in counts.items())
        raise InputError(
            f"The split asks for {asked} samples, and there are {rows:,} to divide. Lower the "
            "counts, or give fractions."
        )
    if others := [name for name in names if name not in counts]:
        parts = largest_remainder(left, [DEFAULT_SHARES[name] for name in others])
        counts, left = counts | dict(zip(others, parts, strict=True)), 0
    return [*(counts.get(name, 0) for name in SPLITS), left]


def in_order(strata: Array, weights: Sequence[float]) -> Array:
    """Each stratum is cut into consecutive ranges: train, val, test."""
    return at_random(strata, weights, None)


def at_random(strata: Array, weights: Sequence[float], rng: np.random.Generator | None) -> Array:
    """Exact totals, with each stratum in proportion. Strata are numbered from 0."""
    sizes = value_counts(strata, int(strata.max()) + 1)
    table = stratify(sizes.tolist(), largest_remainder(len(strata), weights))
    deck = np.repeat(np.tile(np.arange(len(weights), dtype=np.int8), len(sizes)), np.ravel(table))
    if rng:
        for hand in np.split(deck, np.cumsum(sizes)[:-1]):
            rng.shuffle(hand)
    splits = np.empty(len(strata), np.int8)
    for piece, places in grouped_places(strata, sizes):
        splits[piece] = deck[places]
    return splits


def by_hash(digests: Array, weights: Sequence[float], seed: int) -> Array:
    """Each row by its own digest and the seed, and by nothing else."""
    # Stored splits depend on these constants, which are those of the SplitMix64 mixer.
    mixed = digests + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed >>= np.uint64(11)
    splits = np.zeros(len(digests), np.int8)
    for edge in np.cumsum(weights)[:-1] / np.sum(weights):
        splits += mixed >= np.uint64(edge * 2**53)
    return splits


def can_stratify(classes_of_groups: Array, weights: Sequence[float]) -> bool:
    """Whether most classes have a group for each split."""
    sizes = np.unique(classes_of_groups, return_counts=True)[1]
    return bool(np.median(sizes) >= np.count_nonzero(weights[:UNUSED]))


def by_group(
    groups: Array, classes: Array | None, weights: Sequence[float], rng: np.random.Generator
) -> Array | None:
    """Whole groups, as near to the weights as they allow; None if there are too few of them.

    Where each group is of one class, every class that has enough groups reaches every split, and
    the others stay in the largest.
    """
    runs = run_starts(groups) if classes is None else run_starts(groups, classes)
    lengths = np.diff(runs, append=len(groups))
    _, firsts, group_of_run = np.unique(groups[runs], return_index=True, return_inverse=True)
    sizes = np.bincount(group_of_run, lengths).astype(np.int64)
    needed = np.count_nonzero(weights[:UNUSED])
    if len(sizes) < needed:
        return None
    strata = [np.arange(len(sizes))]
    if classes is not None:
        of_groups = classes[runs[firsts]]
        if (of_groups[group_of_run] == classes[runs]).all() and can_stratify(of_groups, weights):
            strata = [each for each in members(of_groups, int(of_groups.max()) + 1) if len(each)]
    totals = largest_remainder(len(groups), weights)
    table = stratify([int(sizes[stratum].sum()) for stratum in strata], totals)
    split_of_group = np.empty(len(sizes), np.int8)
    excess = np.zeros(len(weights))
    for stratum, counts in zip(strata, table, strict=True):
        shuffled = rng.permutation(stratum)
        # What earlier classes gave a split too much, this one makes up for.
        dealt = _fill(sizes[shuffled], counts - excess, weights)
        split_of_group[shuffled] = dealt
        excess += np.bincount(dealt, sizes[shuffled], len(weights)) - counts
    return np.repeat(split_of_group[group_of_run], lengths)


def _fill(sizes: Array, targets: Array, weights: Sequence[float]) -> Array:
    """Fill the parts in turn, the heaviest taking the rest. Each split gets at least one group."""
    *others, heaviest = [n for n in np.argsort(weights, kind="stable").tolist() if weights[n]]
    dealt = np.full(len(sizes), heaviest, np.int8)
    if len(sizes) < np.count_nonzero(weights[:UNUSED]):
        return dealt
    start = 0
    for done, part in enumerate(others, start=1):
        reserved = sum(later != UNUSED for later in [*others[done:], heaviest])
        filled = np.concatenate([[0], np.cumsum(sizes[start : len(sizes) - reserved])])
        count = max(int(np.abs(filled - targets[part]).argmin()), int(part != UNUSED))
        dealt[start : start + count] = part
        start += count
    return dealt
