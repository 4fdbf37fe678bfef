"""Draw samples by class weights, with exact totals."""

from collections.abc import Sequence

import numpy as np

from tinykiln.base.errors import InputError, listing
from tinykiln.base.notices import warn
from tinykiln.config.data import ClassWeights
from tinykiln.data.apportion import capped_shares, largest_remainder
from tinykiln.data.dataset.canonical import Samples
from tinykiln.data.facts import DrawFacts, Shortfall
from tinykiln.data.row_arrays import members
from tinykiln.ir.tensor import Array


def draw(
    pools: Sequence[Array],
    names: list[str],
    weights: Sequence[float],
    total: int,
    rng: np.random.Generator,
) -> tuple[Array, DrawFacts]:
    """Distinct places from the pools, ascending. Classes with a weight fill in for a short one."""
    sizes = [len(pool) for pool in pools]
    counts = capped_shares(total, weights, sizes)
    wanted = largest_remainder(total, weights)
    drawn = [rng.choice(pool, n, replace=False) for pool, n in zip(pools, counts, strict=True)]
    shortfalls = [
        Shortfall(name=name, wanted=share, available=size)
        for name, share, size in zip(names, wanted, sizes, strict=True)
        if share > size
    ]
    facts = DrawFacts(
        requested=total,
        samples=sum(counts),
        class_names=names,
        class_counts=counts,
        shortfalls=shortfalls,
    )
    return np.sort(np.concatenate(drawn)), facts


def sample_by_class(
    train: Samples, total: int, weights: ClassWeights, rng: np.random.Generator
) -> tuple[Array, DrawFacts]:
    """Places in `train`, ascending. Without classes, the draw is uniform."""
    classes, dataset = train.classes(), train.dataset.facts
    if classes is None:
        if not isinstance(weights, str):
            raise InputError(
                "calibration.weights gives class weights, and the data has no class labels. "
                "Remove them, or set data.label."
            )
        places = np.sort(rng.choice(len(train), min(total, len(train)), replace=False))
        facts = DrawFacts(requested=total, samples=len(places))
    else:
        pools = members(classes, len(dataset.class_names))
        resolved = _resolve(weights, dataset.class_names, dataset.class_counts, pools)
        places, facts = draw(pools, dataset.class_names, resolved, total, rng)
    if not facts.samples:
        raise InputError(
            "No class with a weight above 0 has training samples. Correct calibration.weights."
        )
    short = listing(f"{s.name} ({s.available} of {s.wanted})" for s in facts.shortfalls)
    if facts.samples < total:
        warn(
            f"Calibration has {facts.samples} samples, not the {total} asked for: the training "
            "split has no more. "
            + (f"These classes ran short: {short}. " if short else "")
            + f"Add data, or set calibration.samples: {facts.samples}."
        )
    elif short:
        warn(f"These classes ran short of calibration samples, so others filled in: {short}.")
    if classes is not None:
        wanted = zip(facts.class_names, facts.class_counts, resolved, pools, strict=True)
        if none := [
            name for name, count, weight, pool in wanted if weight and len(pool) and not count
        ]:
            advice = "calibration.weights: balanced, and " * (weights != "balanced")
            warn(
                f"{len(none):,} of the {np.count_nonzero(resolved):,} classes have no calibration "
                f"sample: {listing(none, 4)}. The ranges that they need may be clipped. Set "
                f"{advice}calibration.samples to {np.count_nonzero(resolved)} or more."
            )
    return places, facts


def _resolve(
    weights: ClassWeights, names: list[str], rows: list[int], pools: list[Array]
) -> list[float]:
    """A weight for each class id. `rows` tells which ids occur in the dataset at all."""
    if weights == "balanced":
        return [float(count > 0) for count in rows]
    if weights == "proportional":
        return [len(pool) for pool in pools]
    if isinstance(weights, dict):
        if unknown := [name for name in weights if name not in names]:
            raise InputError(
                f"calibration.weights names {listing(unknown)}, and the classes are "
                f"{listing(names, 20)}. Correct the names."
            )
        return [weights.get(name, 0) for name in names]
    assert isinstance(weights, tuple)
    present = np.flatnonzero(rows).tolist()
    if len(weights) == len(names):
        return list(weights)
    if len(weights) != len(present):
        raise InputError(
            f"calibration.weights has {len(weights)} entries, and the data has {len(present)} "
            f"classes: {listing((names[number] for number in present), 20)}. Give one weight for "
            "each, in that order; 0 leaves a class out."
        )
    by_id = dict(zip(present, weights, strict=True))
    return [by_id.get(number, 0) for number in range(len(names))]
