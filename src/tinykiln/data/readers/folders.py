"""The files of a folder, and what is known of one that is a sample."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tinykiln.data import naming
from tinykiln.data.blocks import TRAIN

_STRAY = re.compile(
    r"(^|/)(\.|~\$|(__macosx|__pycache__|@eadir|thumbs\.db|desktop\.ini)(/|$))", re.I
)
_ABOUT = re.compile(r"(annotations|metadata)/|(.*/)?(readme|licen[cs]e|y_labels)(\.\w+)?$", re.I)


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    """The path within the folder."""
    label: str | float | None
    split: int = TRAIN
    group: str | None = None
    is_in_class_folder: bool = True
    """Whether a label is the name of a folder, and so text even if it is "7"."""
    beside: Mapping[str, str] | None = None
    """The tables that hold this one's labels and groups, by "label" and "group"."""

    def stating(self, fields: Mapping[str, str], where: str) -> "Entry":
        """With the label, group and split that its name or a list gives as text."""
        return replace(
            self,
            label=fields.get("label", self.label),
            is_in_class_folder=self.is_in_class_folder and "label" not in fields,
            group=fields.get("group", self.group),
            split=naming.require_split(fields["split"], where) if "split" in fields else self.split,
        )


def is_stray(name: str) -> bool:
    """What operating systems and editors leave behind."""
    return bool(_STRAY.search(name))


def is_about_data(name: str) -> bool:
    return bool(_ABOUT.match(name))


def suffix(name: str) -> str:
    return "." + name.rpartition(".")[2].lower()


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


def clean(name: str) -> str:
    """macOS stores accents apart from their letters, and names need not be UTF-8 at all."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))
