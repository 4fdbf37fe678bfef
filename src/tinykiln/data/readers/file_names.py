"""Labels, groups and splits in the names of files: `data.names`, and finding a value for it."""

import re
from collections.abc import Sequence

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.data import naming

MAX_FIELDS = 6
_SEPARATORS = re.compile(r"([._\- ]+)")


def _compiled(pattern: str, many: str) -> re.Pattern[str]:
    def translate(found: re.Match[str]) -> str:
        if found[1]:
            # Nothing but the kind of character ends a field that `*` follows at once.
            return (
                rf"(?P<{found[1]}>[^\W\d_]+)"
                if pattern[found.end() :][:1] == "*"
                else f"(?P<{found[1]}>[^/]+{many})"
            )
        return f"[^/]*{many}" if found[0][0] == "*" else re.escape(found[0])

    return re.compile(re.sub(r"\{(\w+)\}|\*+|.", translate, pattern), re.IGNORECASE)


def stem(name: str) -> str:
    return re.sub(r"\.[^./]*$", "", name)


def read_fields(pattern: str, names: Sequence[str]) -> list[dict[str, str]]:
    """Each file's fields, which are as short as they can be. A / in `pattern` reaches a folder."""
    shortest, longest = _compiled(pattern, "?"), _compiled(pattern, "")
    fields, doubtful = [], []
    for name in names:
        end = "/".join(stem(name).split("/")[-1 - pattern.count("/") :])
        if not (match := shortest.fullmatch(end)):
            raise InputError(
                f'The name "{end}" of {name} does not fit data.names, "{pattern}", which leaves '
                "out the suffix. Correct the pattern, or rename or remove the file."
            )
        fields.append(match.groupdict())
        if (other := longest.fullmatch(end)) and other.groupdict() != fields[-1]:
            doubtful.append((name, fields[-1]))
    if 0 < len(doubtful) < len(names):
        name, found = doubtful[0]
        read = ", ".join(f'the {field} "{value}"' for field, value in found.items())
        warn(
            f"{len(doubtful):,} file names fit data.names in several ways: {name} gives {read}. If "
            "that is cut short, rename the files or change the pattern."
        )
    return fields


def suggest_pattern(names: Sequence[str], *, wants_label: bool) -> str | None:
    """From the parts of the names that repeat: words are labels, and s01, s02... are groups."""
    stems = [stem(name).rpartition("/")[2] for name in names]
    pieces = [_SEPARATORS.split(each) for each in stems]
    roles: list[str] = []
    pattern = ""
    for place in range(0, min(2 * MAX_FIELDS, *map(len, pieces or [[]])), 2):
        role = _role([each[place] for each in pieces], roles, wants_label)
        roles.append(role)
        marks = {"".join(each[place + 1 : place + 2]) for each in pieces}
        pattern += role + (min(marks) if len(marks) == 1 else "")
        if len(marks) > 1:
            break
    # Whole names, such as left_up_01 and right_02, cannot be cut by place.
    pattern = re.sub(r"(\}[._\- ]+)[^{]*$", r"\1*", pattern)
    if "{" not in pattern or (wants_label and "{label}" not in pattern):
        return None
    if not all(map(_compiled(pattern, "?").fullmatch, stems)):
        return None
    return pattern


def _role(values: list[str], taken: list[str], wants_label: bool) -> str:
    distinct = {value.casefold() for value in values}
    letters = {re.sub(r"[0-9]+$", "", value) for value in distinct}
    repeats = 1 < len(distinct) <= len(values) / 2
    is_label_free = wants_label and not any("label" in role for role in taken)
    if len(distinct) > 1 and distinct <= naming.SPLIT_WORDS.keys():
        role = "{split}"
    elif letters == {""}:
        is_class = (
            is_label_free
            and not taken
            and repeats
            and min(map(int, filter(None, distinct)), default=1) == 0
        )
        role = "{label}" if is_class else "*"
    elif len(letters) == 1:
        role = "{group}" if repeats and letters != distinct else "*"
    elif not all(map(str.isalpha, letters)) or len(letters) > len(values) / 2:
        role = "*"
    elif is_label_free:
        role = "{label}" if letters == distinct else "{label}*"
    else:
        role = "{group}" if wants_label and letters == distinct and len(distinct) > 2 else "*"
    return "*" if role in taken else role
