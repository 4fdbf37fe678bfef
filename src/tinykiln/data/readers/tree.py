"""What the levels of a folder tree stand for: wrappers, splits and classes."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import permutations, takewhile

from tinykiln.base.errors import listing
from tinykiln.base.notices import warn
from tinykiln.config.data import SPLITS
from tinykiln.data import naming
from tinykiln.data.blocks import TEST, TRAIN, VAL
from tinykiln.data.notes import note

Parts = tuple[str, ...]
"""The folders above a file."""
CONTAINERS = ("classes", "files")
MAX_TOP_FOLDERS = 6


def find_splits(paths: Collection[Parts]) -> dict[Parts, tuple[int, Parts]]:
    """Each path's split, and the path without that level. One that is in no split is left out."""
    top = len(_shared(paths))
    for depth in range(top, max(map(len, paths), default=0)):
        if splits := _splits_at(paths, depth, is_top=depth == top):
            named = (f"{name} ({SPLITS[split]})" for name, split in sorted(splits.items()))
            note("Splits", f"the folders {listing(named)}")
            classes = _classes_in_names(splits)
            found = {
                path: (
                    splits[path[depth]],
                    path[top:depth] + classes[path[depth]] + path[depth + 1 :],
                )
                for path in paths
                if path[depth:] and path[depth] in splits
            }
            return _without_repeats(found)
    return _without_repeats(dict(zip(paths, ((TRAIN, path) for path in paths), strict=True)))


def _classes_in_names(splits: dict[str, int]) -> dict[str, Parts]:
    """As in train_cat, train_dog and test_cat."""
    rests = {
        name: "_".join(w for w in naming.words(name) if w not in naming.SPLIT_WORDS)
        for name in splits
    }
    counts = Counter(rests.values())
    are_classes = (
        len(counts) > 1 and max(counts.values()) > 1 and all(r[:1].isalpha() for r in counts)
    )
    is_spread = len(splits) > len(set(splits.values()))
    return {name: (rest,) if are_classes and is_spread else () for name, rest in rests.items()}


def _shared(paths: Collection[Parts]) -> Parts:
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in levels)


def _splits_at(paths: Collection[Parts], depth: int, *, is_top: bool) -> dict[str, int]:
    if any(path[depth - 1 : depth] == ("classes",) for path in paths):
        return {}
    below: dict[str, set[str]] = {}
    for path in paths:
        if path[depth:]:
            below.setdefault(path[depth], set()).update(map(str.casefold, path[depth + 1 :][:1]))
    splits = {name: split for name in below if (split := naming.split_of(name)) is not None}
    others = sorted(below.keys() - splits.keys())
    are_several = len(set(splits.values())) > 1
    if are_several and not others and (is_top or all(path[depth:] for path in paths)):
        return splits
    if not is_top:
        return {}
    # Splits are told from classes by holding the same folders as one another.
    pairs = permutations(below, 2) if len(below) <= MAX_TOP_FOLDERS else ()
    alike = sorted({name for name, other in pairs if len(below[name] & below[other]) > 1})
    for name in sorted(set(alike) & set(others)):
        if word := re.match("train|test|val", name.casefold()):
            splits[name] = naming.SPLIT_WORDS[word[0]]
    unnamed = [name for name in alike if name not in splits]
    missing = [split for split in (TRAIN, TEST, VAL) if split not in splits.values()]
    if splits and len(unnamed) == 1 and missing and splits.keys() & alike:
        named, splits[unnamed[0]] = listing(sorted(splits)), missing[0]
        warn(
            f'"{unnamed[0]}" holds the same folders as {named}, so it '
            f"is taken for the {SPLITS[missing[0]]} split. If not, set data.path and "
            "data.test_path, or data.names."
        )
    if len(set(splits.values())) > 1 and all(below[name] for name in splits):
        return splits
    if are_several:
        warn(
            f"The folders {listing(sorted(splits))} lie beside {listing(others)}, so they are not "
            "taken for splits. If they are, set data.path and data.test_path."
        )
    elif splits and others and len(below) <= len(SPLITS):
        warn(
            f"The folders {listing(sorted(below))} are taken for classes, though "
            f'"{min(splits)}" may name a split. If they are splits, set data.path and '
            "data.test_path."
        )
    return {}


def _without_repeats(found: dict[Parts, tuple[int, Parts]]) -> dict[Parts, tuple[int, Parts]]:
    """An unpacked archive often gives test_set/test_set/cat."""
    for split in range(len(SPLITS)):
        own = {path: rest for path, (its, rest) in found.items() if its == split}
        shared = _shared(own.values())
        is_alone = len(own) == len(found)
        repeats = [
            level
            for level, name in enumerate(shared, start=1)
            if (naming.split_of(name) == split or (is_alone and name.lower() in naming.SPLIT_WORDS))
            and shared[level - 2 : level - 1] != ("classes",)
        ]
        found |= {path: (split, rest[max(repeats, default=0) :]) for path, rest in own.items()}
    return found


def find_classes(paths: Collection[Parts], *, may_be_one: bool) -> dict[Parts, str | None]:
    """Each path's class. Folders that hold all the others only wrap them, unless `may_be_one`."""
    shared = [name.lower() for name in _shared(paths)]
    depth = next((level for level, name in enumerate(shared) if name in CONTAINERS), 0)
    is_wrapped = len(set(paths)) > 1 and all(path[len(shared) :] for path in paths)
    if is_wrapped and not may_be_one and not set(CONTAINERS).intersection(shared):
        depth = len(shared)
    classes, below = {}, dict[str, set[str]]()
    for path in paths:
        rest = path[depth:]
        if rest and rest[0].lower() in CONTAINERS:
            rest = rest[1:] if rest[0].lower() == "classes" else ()
        elif rest:
            below.setdefault(rest[0], set()).update(rest[1:2])
        classes[path] = rest[0] if rest else None
    if len(below) > 1 and len(inner := set.intersection(*below.values())) > 1:
        warn(
            f"The classes are taken to be {listing(sorted(below), 4)}, though each holds the "
            f"folders {listing(sorted(inner), 4)}. If those are the classes, set data.names: "
            '"{group}/{label}/*", or give the splits as data.path and data.test_path.'
        )
    return classes
