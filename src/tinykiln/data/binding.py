"""Which of a dataset's arrays feeds which of a model's inputs."""

import re
from collections.abc import Callable, Sequence

from tinykiln.base.errors import InputError, listing
from tinykiln.base.notices import warn
from tinykiln.data.naming import SPLIT_WORDS, plain

# What exporters and people put around a name, and what they call an input that has none.
_DECORATION = {
    "x", "in", "input", "inputs", "layer", "data", "set", "arr", "arg",
    "args", "keras", "tensor", "onnx", *SPLIT_WORDS,
}  # fmt: skip

Fits = Callable[[int, int], bool]
"""Whether the model's input, by number, can take the array's samples."""


def bind(inputs: Sequence[str], arrays: Sequence[str], fits: Fits) -> list[int]:
    """For each of the model's inputs, its array's number. Where a name is unknown it is ""."""
    if len(inputs) == len(arrays) == 1:
        return [0]
    bound = match_names(inputs, arrays, fits)
    unbound = [number for number in range(len(inputs)) if number not in bound]
    free = [number for number in range(len(arrays)) if number not in bound.values()]
    if unbound and len(unbound) != len(free):
        raise InputError(
            f"The model has {len(inputs)} inputs{_in_brackets(inputs)} and the dataset has "
            f"{len(arrays)}{_in_brackets(arrays)}. List an array for each under data.inputs, "
            "named as the input or in the model's order."
        )
    if not unbound and free:
        warn(
            f"The model has no input for {listing(arrays[number] for number in free)}. "
            "data.inputs chooses the arrays."
        )
    choices = [[array for array in free if fits(number, array)] for number in unbound]
    by_shape = [each[0] for each in choices if len(each) == 1]
    if sorted(by_shape) == free:
        rule, is_sure = "shape", by_shape == free
        bound |= dict(zip(unbound, by_shape, strict=True))
    else:
        rule, is_sure = "position", not unbound or not all(choices)
        # Converters shuffle input_1 and input_2, unless the arrays were shuffled to match.
        if _by_number(free, arrays) == free and (ordered := _by_number(unbound, inputs)):
            unbound = ordered if all(map(fits, ordered, free)) else unbound
        bound |= dict(zip(unbound, free, strict=False))
    if not is_sure:
        pairs = (
            f"{arrays[bound[n]] or f'array {bound[n]}'} feeds {inputs[n] or f'input {n}'}"
            for n in range(len(inputs))
        )
        warn(
            f"The arrays' names do not tell which input each is for, so they go by {rule}: "
            f"{'; '.join(pairs)}. Name the arrays as the model's inputs, or if that pairing is "
            "wrong, reorder data.inputs."
        )
    return [bound[number] for number in range(len(inputs))]


def match_names(
    inputs: Sequence[str], arrays: Sequence[str], fits: Fits = lambda *_: True
) -> dict[int, int]:
    """Array numbers by input number, for the names that match one another and no other."""
    # x1 is the second of x and x1, and the first of x1 and x2.
    numbers = [sorted(_words(name) for name in side if _is_bare(name)) for side in (inputs, arrays)]
    counts_alike = all(number in numbers[1] for number in numbers[0])
    bound: dict[int, int] = {}
    for alike in (str.__eq__, _same_words, _within):
        found = [
            (number, array)
            for number, name in enumerate(inputs)
            for array, other in enumerate(arrays)
            if name and other and number not in bound and array not in bound.values()
            if (counts_alike and alike is not _within) or not (_is_bare(name) or _is_bare(other))
            if alike(name, other) and fits(number, array)
        ]
        takers, givers = [n for n, _ in found], [a for _, a in found]
        bound |= {n: a for n, a in found if takers.count(n) == givers.count(a) == 1}
    return bound


def _words(name: str) -> list[str]:
    words = re.findall(r"[0-9]+|[^0-9_]+", plain(re.sub(r"^serving_default_|:[0-9]+$", "", name)))
    # An x after the first word is an axis.
    return [w for n, w in enumerate(words) if w not in _DECORATION or (w == "x" and n > 0)]


def _is_bare(name: str) -> bool:
    return all(word.isdecimal() for word in _words(name))


def _same_words(name: str, other: str) -> bool:
    return "".join(_words(name)) == "".join(_words(other))


def _within(name: str, other: str) -> bool:
    """As audio is within audio_features, and accel within accelerometer."""
    few, many = sorted((_words(name), _words(other)), key=lambda words: len("".join(words)))
    return all(
        any(w == word or (len(word) > 2 and w.startswith(word)) for w in many) for word in few
    )


def _by_number(places: list[int], names: Sequence[str]) -> list[int] | None:
    """The places in the order of their names' numbers, if the names say nothing else."""
    if not all(_is_bare(names[place]) for place in places):
        return None
    return sorted(places, key=lambda place: [int(word) for word in _words(names[place])])


def _in_brackets(names: Sequence[str]) -> str:
    return f" ({listing(names)})" if all(names) else ""
