"""The names that people give to arrays, columns and folders."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence

from tinykiln.base.errors import InputError, listing
from tinykiln.data.blocks import TEST, TRAIN, VAL

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}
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


def plain(name: str) -> str:
    """A name without its case, spacing or punctuation: "Subject ID" and subjectId are alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return "_".join(re.findall(r"[^\W_]+", spaced.casefold()))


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
