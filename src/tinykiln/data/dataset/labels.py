"""Labels and groups as sources give them → ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from tinykiln.base.errors import InputError, listing
from tinykiln.base.hdf5 import as_text
from tinykiln.base.notices import warn
from tinykiln.ir.tensor import Array

MAX_CLASSES = 50_000
# Whole labels below this are taken for the model's output numbers even where some are absent.
SMALL_LABEL = 1000

_FRACTION = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")
_INVISIBLE = re.compile("[\0\u200b\u200e\u200f\ufeff]")
_PLACEHOLDER = re.compile(r"\W+|#?n/?a|null|none|unknown", re.IGNORECASE)
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})([.,]0*)?")


class NotClassesError(InputError):
    """The labels are targets of some other kind."""


NOT_CLASSES = (
    "For targets that are not classes set `task: regression`; for none, data.label: false."
)


def whole_number(text: str) -> int | None:
    if match := _WHOLE.fullmatch(text):
        return int(match[1])
    # np.savetxt writes 3 as 3.000000000000000000e+00.
    if _FRACTION.fullmatch(text) and re.search(r"[.,].*[eE]", text):
        value = float(text.replace(",", "."))
        return int(value) if value.is_integer() and abs(value) < 2**53 else None
    return None


def _tidy(text: str) -> str:
    """Without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def _folded(text: str) -> str:
    """Single letters keep their case, as handwriting data needs."""
    return unicodedata.normalize("NFKC", text).casefold() if len(text) > 1 else text


class Vocabulary:
    """Numbers values in the order met, so that they can be stored before all are known."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}
        self.counts: Counter[str] = Counter()

    def encode(self, values: Array) -> Array:
        distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        codes = []
        for value, count in zip(distinct.tolist(), counts.tolist(), strict=True):
            is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
            text = str(int(value)) if is_whole else _tidy(as_text(value))
            codes.append(self.codes.setdefault(text, len(self.codes)))
            self.counts[text] += count
        return np.array(codes, np.int64)[places]

    def numbers(self) -> list[int] | None:
        """The values as whole numbers, if all of them are."""
        numbers = [number for text in self.codes if (number := whole_number(text)) is not None]
        return numbers if len(numbers) == len(self.codes) else None


def one_label_each(labels: Array, locate: Callable[[int], str]) -> Array:
    """Class labels as a vector. Takes [N], [N, 1] and one-hot rows."""
    rows = labels.reshape(len(labels), -1)
    if rows.shape[1] != 1:
        hot = rows == 1
        is_one_hot = (hot.sum(axis=1) == 1) & (hot | (rows == 0)).all(axis=1)
        if not is_one_hot.all():
            raise NotClassesError(
                f"The label of {locate(int(is_one_hot.argmin()))} has shape "
                f"{list(labels.shape[1:])} and is not one-hot. {NOT_CLASSES}"
            )
        classes: Array = hot.argmax(axis=1)
        return classes
    values = rows[:, 0]
    if (
        values.dtype.kind == "f"
        and (bad := ~np.isfinite(values) | (values != values.round())).any()
    ):
        raise NotClassesError(
            f"The label of {locate(int(bad.argmax()))} is {values[bad][0]:g}, which is not a "
            f"class. {NOT_CLASSES}"
        )
    return values


def number_classes(
    labels: Vocabulary, given: Sequence[str], *, are_names: bool
) -> tuple[list[int], list[str]]:
    """The class id of each code, and the name of each class.

    `given` orders the labels, or names them if they are 0, 1, 2...
    """
    numbers = None if are_names else labels.numbers()
    texts = list(labels.codes) if numbers is None else [str(number) for number in numbers]
    if given:
        return _place_in(given, texts, labels.numbers()), list(given)
    if numbers is None:
        if not are_names and all(_FRACTION.fullmatch(text) for text in texts):
            fractions = (text for text in texts if whole_number(text) is None)
            raise NotClassesError(f"The labels include {listing(fractions, 3)}. {NOT_CLASSES}")
        words = [text for text in texts if whole_number(text) is None]
        if not are_names and 2 * len(words) < len(texts):
            warn(
                f"The labels are numbers but for {listing(words)}, so all are taken as names and "
                "sorted as text. Correct those rows if their labels are missing or mistyped."
            )
        texts = _merge_cases(labels)
        names = sorted(set(texts))
        _warn_of_stray_marks(names)
        if labels.numbers() and names != sorted(names, key=lambda name: whole_number(name) or 0):
            warn(
                f"The classes are in text order: {listing(names)}. If the model's outputs are in "
                "another, list them under data.classes."
            )
    elif min(numbers) >= 0 and max(numbers) < max(SMALL_LABEL, 2 * len(numbers)):
        names = [str(number) for number in range(max(numbers) + 1)]
        if min(numbers) > 0:
            warn(
                f"The labels start at {min(numbers)} and are kept as they are, so class 0 has no "
                "samples. To number them from 0, list them under data.classes."
            )
    else:
        names = [str(number) for number in sorted(set(numbers))]
    ids = {name: number for number, name in enumerate(names)}
    return [ids[text] for text in texts], names


def _warn_of_stray_marks(names: list[str]) -> None:
    """One more class shifts the numbers of all that sort after it."""
    known = set(names)
    if marked := [name for name in names if name != name.strip(".,;:'\"") in known]:
        warn(
            f"These labels differ from another only by punctuation, and are classes of their own: "
            f"{listing(map(repr, marked))}. Correct them if they are mistyped."
        )


def _place_in(given: Sequence[str], texts: list[str], numbers: list[int] | None) -> list[int]:
    if len(set(given)) < len(given):
        raise InputError(f"A class is named twice in {listing(given)}. Correct data.classes.")
    ids = {name.casefold(): number for number, name in enumerate(given)}
    ids |= {name: number for number, name in enumerate(given)}
    unknown = [text for text in texts if text not in ids and text.casefold() not in ids]
    if not unknown:
        return [ids[text if text in ids else text.casefold()] for text in texts]
    are_words = any(whole_number(name) is None for name in given)
    if are_words and numbers and all(0 <= number < len(given) for number in numbers):
        return numbers
    raise InputError(
        f"The labels {listing(sorted(unknown))} are not among the {len(given)} classes "
        f"({listing(given)}). List every class under data.classes."
    )


def number_groups(groups: Vocabulary) -> list[int]:
    """Each code's group: its own whole number, or its rank. Ann and ann are one subject."""
    if blank := [text for text in groups.codes if _PLACEHOLDER.fullmatch(text)]:
        warn(
            f'The group "{blank[0]}" counts as one subject. If it stands for unknown ones, '
            "correct those rows."
        )
    folded = [_folded(text) for text in groups.codes]
    ranks = {text: rank for rank, text in enumerate(sorted(set(folded)))}
    return groups.numbers() or [ranks[text] for text in folded]


def _merge_cases(labels: Vocabulary) -> list[str]:
    """Each label in its commonest spelling."""
    spellings: dict[str, str] = {}
    for text in sorted(labels.codes, key=lambda text: (-labels.counts[text], text)):
        spellings.setdefault(_folded(text), text)
    merged = {text: spellings[_folded(text)] for text in labels.codes}
    if changed := [f"{text} as {kept}" for text, kept in sorted(merged.items()) if text != kept]:
        warn(
            f"Labels that differ only in letter case are one class: {listing(changed)}. To keep "
            "them apart, list both under data.classes."
        )
    return list(merged.values())
