"""The names that people give to arrays, columns and folders."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

from tinykiln.base.errors import InputError, listing
from tinykiln.data.blocks import TEST, TRAIN, VAL
from tinykiln.data.notes import Topic

_SPELLINGS = {
    TRAIN: ("train", "training"),
    VAL: ("val", "valid", "validate", "validation", "dev"),
    TEST: ("test", "testing"),
}
SPLIT_WORDS = {
    word + ending: split
    for split, spellings in _SPELLINGS.items()
    for word in spellings
    for ending in ("", "set", "data")
}
SPLIT_COLUMNS = ("split", "set", "subset", "partition")
TOPICS: dict[str, Topic] = {"label": "Labels", "group": "Groups", "split": "Splits"}
# Each list is in order of preference.
LABELS = (
    "label", "labels", "class", "classes", "target", "targets", "class_label", "class_id",
    "class_name", "category", "activity", "gesture", "species", "digit", "outcome", "y",
)  # fmt: skip
GROUPS = (
    "group", "groups", "subject", "subjects", "subject_id", "participant", "participant_id",
    "patient", "patient_id", "user", "user_id", "speaker", "session", "recording", "file",
    "filename", "file_name",
)  # fmt: skip
TIMES = ("time", "times", "timestamp", "timestamps", "time_stamp", "datetime", "date_time", "date")
_ROW_NUMBER = re.compile(r"|id|index|idx|row|row_id|sample_id|unnamed_0|index_level_0")
_TIME = re.compile(rf"({'|'.join(TIMES)})(_(s|ms|us|μs|ns|sec|seconds|utc))?")


@lru_cache(maxsize=1 << 15)
def plain(name: str) -> str:
    """A name without its case, spacing or punctuation: "Subject ID" and subjectId are alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


def words(name: str) -> list[str]:
    """Its runs of letters and of digits: Xtrain2 is x, train, 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"\b([xy])(?=train|val|test)", r"\1_", plain(name)))


def is_row_number(name: str) -> bool:
    return bool(_ROW_NUMBER.fullmatch(plain(name)))


def is_time(name: str) -> bool:
    return bool(_TIME.fullmatch(plain(name)))


def split_of(name: str) -> int | None:
    """The split that one of its words names. The first counts, unless it is train_test."""
    splits = [SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS]
    return splits[0] if splits and not {TRAIN, TEST} <= set(splits) else None


def require_split(value: str, where: str) -> int:
    if (split := split_of(value)) is None:
        raise InputError(
            f'{where} is in the split "{value}". Use train, val or test; or if that is no split, '
            "rename its column or change data.names."
        )
    return split


def usual(wanted: Sequence[str], names: Collection[str]) -> list[str]:
    """Those of `names` that are among the usual ones, the most usual first."""
    found = [name for name in names if plain(name) in wanted]
    return sorted(found, key=lambda name: wanted.index(plain(name)))


def require(name: str, names: Collection[str], key: str, source: object) -> str:
    """The one of `names` that the user means by `name`, given under the config key `key`."""
    if name in names:
        return name
    alike = [other for other in names if plain(other) == plain(name)]
    if len(alike) == 1:
        return alike[0]
    near = alike or difflib.get_close_matches(name, list(names), n=1)
    raise InputError(
        f'{source} has no "{name}", which {key} names. It has {listing(names, 20)}. '
        + (f'Did you mean "{near[0]}"?' if near else "Name one of those.")
    )
