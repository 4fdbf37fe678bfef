"""Ways in which a build can be worse than an earlier one while its score holds, or rises."""

from collections.abc import Collection, Iterator

from tinykiln.base.errors import listing
from tinykiln.report.facts import Report
from tinykiln.scores import Comparison, Scores

_HALF = 0.5
_LITTLE_R2 = 0.05
_BLIND_NOISE = 0.2
_LEAST_SAMPLES = 20


def find_setbacks(
    earlier: Report, scores: Scores, classes: Collection[str], past: Comparison
) -> Iterator[str]:
    """Each is a sentence. `classes` are those that today's data has samples of."""
    if (recorded := earlier.scores) is None or past.recorded_metric is None:
        return
    counts = zip(*(split.by_class for split in earlier.splits if split.by_class), strict=True)
    known = [name for name, each in zip(earlier.class_names, counts, strict=False) if any(each)]
    if gone := [name for name in known if name not in classes]:
        yield f"The data has no samples of the classes {listing(gone)} any more."
    if scores.near_chance and not recorded.near_chance:
        if past.is_guarded or not past.is_near_chance:
            yield "The model is near chance, and that bundle's was not."
    elif scores.samples >= _LEAST_SAMPLES and (past.is_guarded or not past.below_today):
        yield from _lost_parts(recorded, scores)
    noise = min((loss.noise for loss in past.below_recorded), default=0)
    if scores.samples < _HALF * recorded.samples and noise > _BLIND_NOISE:
        yield (
            f"The test samples have gone from {recorded.samples:,} to {scores.samples:,}, which "
            "are too few to show that the model is no worse."
        )


def _lost_parts(recorded: Scores, scores: Scores) -> Iterator[str]:
    pairs = enumerate(zip(recorded.r2_by_target, scores.r2_by_target, strict=False))
    if lost := [at for at, (old, new) in pairs if (old or 0) > _HALF and (new or 0) < _LITTLE_R2]:
        yield f"The model no longer predicts the targets' columns {listing(lost)}."
    then, now = recorded.anomalies_caught, scores.anomalies_caught
    if then is not None and then - (now or 0) > _HALF:
        yield f"The threshold catches {now or 0:.0%} of the anomalies, where it caught {then:.0%}."
