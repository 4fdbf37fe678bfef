"""Validation errors in the user's terms: the line, the key and the nearest right spelling."""

import difflib
import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tinykiln.config.document import Document, KeyPath

_MOST_SHOWN = 20
_URL_SECRETS = re.compile(r"""(?<=://)[^/\s]*@|(?<=\w)\?\w[^\s'"]*=[^\s'"]*""")


def describe_problems(error: ValidationError, document: Document, root: type[BaseModel]) -> str:
    details = error.errors(include_url=False)
    by_key: dict[KeyPath, list[str]] = {}
    for detail in details:
        keys = _written_keys(detail, document.values)
        complaints = by_key.setdefault(keys, [])
        if (complaint := _complaint(detail, root)) not in complaints:
            complaints.append(complaint)

    lines = []
    for keys, complaints in by_key.items():
        # A union fails once for each member; the one that got furthest is the one meant.
        if any(len(other) > len(keys) and other[: len(keys)] == keys for other in by_key):
            continue
        place = [document.origin(keys) if keys else None, ".".join(map(str, keys))]
        sentence = "; or ".join(complaints)
        stop = "" if sentence.endswith((".", "?")) else "."
        lines.append(": ".join([*filter(None, place), sentence + stop]))
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = [f"... and {len(lines) - _MOST_SHOWN} more."]
    return "\n".join(lines)


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The models that a field's type mentions, through unions and lists."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def _written_keys(detail: ErrorDetails, values: Any) -> KeyPath:
    """The error's location, without the names that pydantic inserts for union members."""
    keys: KeyPath = ()
    for part in detail["loc"]:
        in_mapping = isinstance(values, dict) and part in values
        in_list = isinstance(values, list | tuple) and isinstance(part, int) and part < len(values)
        if in_mapping or in_list:
            keys, values = (*keys, part), values[part]
    return (*keys, detail["loc"][-1]) if detail["type"] == "missing" else keys


def _complaint(detail: ErrorDetails, root: type[BaseModel]) -> str:
    context = detail.get("ctx", {})
    given = _URL_SECRETS.sub("", repr(detail["input"]))
    given = given if len(given) <= 60 else f"{given[:57]}..."
    match detail["type"]:
        case "extra_forbidden":
            return _unknown_key(str(detail["loc"][-1]), _known_keys(root, detail["loc"][:-1]))
        case "missing":
            return "this key is required; add it"
        case "value_error" | "assertion_error":
            return str(context.get("error", detail["msg"]))
        case "union_tag_invalid":
            return f'"{context["tag"]}" is not known. Use one of {context["expected_tags"]}'
        case "union_tag_not_found":
            return f"add the key {context['discriminator']}"
        case "model_type" | "model_attributes_type" | "dict_type":
            return f"should be keys with values, as in {{key: value}}, not {given}"
        case "tuple_type" | "list_type":
            return f"should be a list, as in [a, b], not {given}"
    message = detail["msg"].removeprefix("Input ")
    return f"{message[0].lower()}{message[1:]}, not {given}"


def _unknown_key(key: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(key.lower().replace("-", "_"), known, n=1)
    if nearest:
        return f'unknown key. Did you mean "{nearest[0]}"?'
    return f"unknown key. Use one of {', '.join(known)}"


def _known_keys(root: type[BaseModel], location: KeyPath) -> list[str]:
    models = [root]
    for part in location:
        fields = [model.model_fields[str(part)] for model in models if part in model.model_fields]
        inner = [section for field in fields for section in sections_in(field.annotation)]
        tagged = [model for model in models if _has_tag(model, part)]
        models = tagged if len(models) > 1 and tagged else inner or models
    return list(dict.fromkeys(key for model in models for key in model.model_fields))


def _has_tag(model: type[BaseModel], tag: str | int) -> bool:
    return any(get_args(field.annotation) == (tag,) for field in model.model_fields.values())
