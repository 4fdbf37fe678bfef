"""Labels, groups and splits in the names of files: `data.names`, and finding a value for it."""

import re
from collections.abc import Collection, Sequence

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.data import naming

MAX_FIELDS = 5
_SEPARATORS = re.compile(r"([._\- ]+)")


def _compiled(pattern: str, many: str) -> re.Pattern[str]:
    def translate(found: re.Match[str]) -> str:
        if found[1] == "number":
            return "[0-9]+"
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


def suggest_pattern(names: Sequence[str], wanted: Collection[str]) -> str | None:
    """From the parts of the names that repeat: words are labels, and s01, s02... are groups.

    `wanted` are the fields that may be used. If the label is one of them, it must be found.
    """
    stems = sorted({stem(name).rpartition("/")[2] for name in names})
    for pattern in (_up_to_number(stems), _by_place(stems, wanted)) if stems else ():
        fields = set(re.findall(r"\{(label|group|split)", pattern))
        is_wanted = fields and fields <= set(wanted) and ("label" in fields) == ("label" in wanted)
        if is_wanted and all(map(_compiled(pattern, "?").fullmatch, stems)):
            return pattern
    return None


def _up_to_number(stems: list[str]) -> str:
    """For labels of one word or more, as in pug_7 and great_dane_2."""
    found = [match for each in stems if (match := re.match(r"(\D*[^\W\d_])([._\- ]+)\d", each))]
    labels, marks = {match[1] for match in found}, {match[2] for match in found}
    lengths = {len(_SEPARATORS.split(label)) for label in labels}
    is_uneven = len(lengths) > 1 and len(marks) == 1 and len(labels) <= len(stems) / 2
    return f"{{label}}{min(marks)}{{number}}*" if is_uneven else ""


def _by_place(stems: list[str], wanted: Collection[str]) -> str:
    pieces = [_SEPARATORS.split(each) for each in stems]
    roles: list[str] = []
    pattern = ""
    for place in range(0, min(2 * MAX_FIELDS, *map(len, pieces)), 2):
        role = _role([each[place] for each in pieces], roles, "label" in wanted)
        roles.append(role if role.strip("{}*") in wanted else "*")
        marks = {"".join(each[place + 1 : place + 2]) for each in pieces}
        pattern += roles[-1] + (min(marks) if len(marks) == 1 else "*")
        if len(marks) > 1:
            break
    return re.sub(r"(\}\*?[._\- ]+)[^{]*$", r"\1*", re.sub(r"\*+", "*", pattern))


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
