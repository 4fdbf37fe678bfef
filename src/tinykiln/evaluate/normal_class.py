"""Which class of an anomaly dataset is the normal one."""

from collections.abc import Mapping, Sequence

from tinykiln.base.errors import InputError, listing
from tinykiln.base.notices import warn


def named_class(names: Sequence[str], given: str) -> int:
    folded = [name.casefold() for name in names]
    if given.strip().casefold() not in folded:
        has = f"the classes are {listing(names)}" if names else "the data has no labels"
        raise InputError(f'data.normal is "{given}", but {has}. Correct it, or data.label.')
    return names.index(given) if given in names else folded.index(given.strip().casefold())


def find_normal_class(
    names: Sequence[str],
    given: str | None,
    training_counts: Sequence[int],
    mean_scores: Mapping[int, float],
) -> int:
    """`mean_scores` holds the model's score of each class, unless that hangs on the choice."""
    if given is not None:
        return named_class(names, given)
    folded = [name.casefold() for name in names]
    if "normal" in folded:
        return folded.index("normal")
    trained = [number for number, count in enumerate(training_counts) if count]
    if len(names) < 2 or (names[0] == "0" and 0 in trained):
        return 0
    if len(trained) == 1:
        choice, reason = trained[0], "the training split has no other"
    elif mean_scores and (lowest := min(mean_scores, key=mean_scores.__getitem__)) != 0:
        raise InputError(
            f"Which of the classes {listing(names)} is normal? The model finds "
            f'"{names[lowest]}" the least anomalous. If that is right, set `data.normal: '
            f"{names[lowest]}`."
        )
    else:
        choice, reason = 0, "it comes first" + " and scores lowest" * bool(mean_scores)
    warn(
        f'"{names[choice]}" is taken for the normal class, since {reason}. Set data.normal to say '
        "so, or to name another."
    )
    return choice
