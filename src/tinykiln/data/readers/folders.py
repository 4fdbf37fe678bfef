"""Folders of sample files: which files there are, in which class, and in which split.

[train|val|test/][classes/]<class>/**/<file>      files/<file>      <file>
annotations/instances_{train,val,test}_list.txt   as TI's tools have them
"""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tinykiln.base.errors import InputError, listing
from tinykiln.base.notices import warn
from tinykiln.data.blocks import TRAIN
from tinykiln.data.naming import SPLIT_WORDS
from tinykiln.data.readers.lines import open_text

_STRAY = re.compile(
    r"(^|/)(\.|~\$|(__macosx|__pycache__|@eadir|thumbs\.db|desktop\.ini)(/|$))", re.I
)
_ABOUT = re.compile(r"(annotations|metadata)/|(.*/)?(readme|licen[cs]e|y_labels)(\.\w+)?$", re.I)
_LIST = re.compile(r"annotations/instances_(train|val|test)_list\.txt", re.I)
_CONTAINERS = ("classes", "files")


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    """The path within the folder."""
    label: str | None
    split: int = TRAIN


def is_stray(name: str) -> bool:
    """What operating systems and editors leave behind."""
    return bool(_STRAY.search(name))


def is_about_data(name: str) -> bool:
    return bool(_ABOUT.match(name))


def suffix(name: str) -> str:
    return "." + name.rpartition(".")[2].lower()


def in_split(name: str) -> bool:
    return "/" in name and name.partition("/")[0].lower() in SPLIT_WORDS


def walk(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Relative paths in sorted order, through links, without stray files."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as entries:
        found = sorted((entry.name, entry.is_dir()) for entry in entries)
    for name, is_folder in found:
        if is_stray(name):
            continue
        if is_folder:
            yield from walk(folder / name, f"{prefix}{name}/", (*above, real))
        else:
            yield prefix + name


def list_entries(
    folder: Path, suffixes: Collection[str], *, labelled: bool = True, own_folders: bool = False
) -> list[Entry]:
    """The sample files in sorted order, or by the annotation lists.

    With `own_folders`, a file's parent is its sample and not its class.
    """
    everything = list(walk(folder))
    files = [name for name in everything if not is_about_data(name)]
    if any(name.partition("/")[0].lower() in _CONTAINERS for name in files):
        files = [name for name in files if "/" in name]
    if skipped := [name for name in files if suffix(name) not in suffixes]:
        warn(f"{len(skipped):,} files of other kinds are left out: {listing(skipped, 3)}.")
    files = [name for name in files if suffix(name) in suffixes]
    has_splits = any(map(in_split, files))
    if has_splits and not all(map(in_split, files)):
        has_splits = False  # "test" and "train" can be classes too
    entries = [_entry(name, has_splits, labelled, own_folders) for name in files]
    if (loose := [e for e in entries if e.label is None]) and len(loose) < len(entries):
        raise InputError(
            f"{folder / loose[0].name} lies outside the class folders. Move it into one or remove "
            "it, or set data.label: false."
        )
    lists = {name: match[1] for name in everything if (match := _LIST.fullmatch(name))}
    return _as_listed(folder, entries, lists) if lists else entries


def _entry(name: str, has_splits: bool, labelled: bool, own_folders: bool) -> Entry:
    parents = name.split("/")[: -2 if own_folders else -1]
    split = SPLIT_WORDS[parents.pop(0).lower()] if has_splits and parents else TRAIN
    if parents and parents[0].lower() in _CONTAINERS:
        parents = parents[1:] if parents[0].lower() == "classes" else []
    label = _clean(parents[0]) if parents and labelled else None
    return Entry(name, label, split)


def _clean(name: str) -> str:
    """macOS stores accents apart from their letters, and names need not be UTF-8 at all."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def _as_listed(folder: Path, entries: list[Entry], lists: dict[str, str]) -> list[Entry]:
    def key(name: str) -> str:
        name = _clean(name).strip().strip('"').replace("\\", "/").casefold().removeprefix("./")
        return re.sub(r"^(classes|files)/", "", name)

    known = {key(entry.name): entry.name for entry in entries}
    splits: dict[str, set[int]] = {entry.name: set() for entry in entries}
    for name, split in lists.items():
        with open_text(folder / name, None) as lines:
            for number, line in enumerate(lines, start=1):
                if not line.strip() or line.startswith("#"):
                    continue
                if key(line) not in known:
                    raise InputError(
                        f'{folder / name}, line {number}, lists "{line.strip()[:200]}", and there '
                        "is no such data file. Correct the line or remove it."
                    )
                exact = [f"{top}/{line.strip()}" for top in _CONTAINERS]
                listed = next((each for each in exact if each in splits), known[key(line)])
                splits[listed].add(SPLIT_WORDS[split.lower()])
    unlisted = [name for name, found in splits.items() if not found]
    if "train" not in map(str.lower, lists.values()):
        splits |= {name: {TRAIN} for name in unlisted}
    elif unlisted:
        warn(f"{len(unlisted):,} files in no annotation list are left out: {listing(unlisted, 3)}.")
    return [replace(entry, split=n) for entry in entries for n in sorted(splits[entry.name])]
