"""Settings given beside the config file, by dotted key."""

from typing import Any

from tinykiln.base.errors import InputError
from tinykiln.config.document import Document, KeyPath, parse_document


def parse_assignment(
    text: str, plain: type[str] = str, called: str = "the override"
) -> tuple[str, Any]:
    """Split a `key.path=value`. The value is YAML, with strings of type `plain`."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f'Cannot read {called} "{text}". Write it as calibration.samples=256.')
    return key.strip(), parse_document(value, f"{called} {key}", plain).values


def apply_override(document: Document, dotted: str, value: Any) -> None:
    """Replace the value at `dotted`, where a number picks an item of a list."""
    keys: KeyPath = ()
    holder = document.values
    *parents, last = dotted.split(".")
    for word in parents:
        key = _key_in(holder, word, keys, dotted)
        if isinstance(holder, dict) and holder.get(key) is None:
            holder[key] = {}
        holder, keys = holder[key], (*keys, key)
    key = _key_in(holder, last, keys, dotted)
    holder[key] = value
    keys = (*keys, key)
    document.origins = {
        path: origin for path, origin in document.origins.items() if path[: len(keys)] != keys
    }
    for length in range(1, len(keys) + 1):
        document.origins.setdefault(keys[:length], f"the override of {dotted}")


def _key_in(holder: Any, word: str, keys: KeyPath, dotted: str) -> str | int:
    if isinstance(holder, dict):
        return word
    if isinstance(holder, list) and word.isdecimal() and int(word) < len(holder):
        return int(word)
    parent = ".".join(map(str, keys))
    held = f"a list of {len(holder)}, counted from 0" if isinstance(holder, list) else repr(holder)
    raise InputError(f'Cannot set "{dotted}": "{parent}" is {held}. Set "{parent}" as a whole.')
