"""YAML as people type it, read in bounded time and memory, with the line of every key."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.base.text import WINDOWS, decoded

MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_VALUES = 100_000
MAX_CONFIG_DEPTH = 32

KeyPath = tuple[str | int, ...]

# Narrower than YAML, where a class called `010` is a number and one called `2026-01-01` a date.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,40})|0x[0-9a-fA-F]{1,32}")
_FLOAT = re.compile(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


@dataclass
class Document:
    """Settings, and for each key path the words that say where it was written."""

    values: Any = None
    origins: dict[KeyPath, str] = field(default_factory=dict)

    def origin(self, keys: KeyPath) -> str | None:
        """Where the key, or else its nearest parent, was written."""
        parents = (keys[:length] for length in range(len(keys), -1, -1))
        return next((self.origins[parent] for parent in parents if parent in self.origins), None)


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the config {path}: {error.strerror}. "
            "Check the path, or write a config with `tinykiln init`."
        ) from None
    if len(raw) > MAX_CONFIG_BYTES:
        raise InputError(
            f"{path} is larger than the {MAX_CONFIG_BYTES:,} bytes that a config may have. "
            "Give a model with --model and a dataset with --data."
        )
    if (text := decoded(raw)) is None:
        raise _not_text(path)
    if text.encoding == WINDOWS and b"\0" not in raw:
        warn(f"{path.name} is not UTF-8, so it was read as Windows-1252. Save it as UTF-8.")
    return parse_document(str(text), str(path))


def parse_document(text: str, source: str, plain: type[str] = str) -> Document:
    """Parse `text`, called `source` in errors. Its strings get the type `plain`."""
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False
    try:
        _check_size(text, source)
        if (root := yaml.compose(text)) is None:
            return Document()
        # Aliases repeat, so the values are counted before any is built.
        places = list(itertools.islice(_places(root, source), MAX_CONFIG_VALUES + 1))
        if len(places) > MAX_CONFIG_VALUES:
            raise _too_large(source)
        constructor = _Constructor(loader=yaml)
        constructor.plain = plain
        return Document(constructor.construct_object(root), dict(reversed(places)))
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = _advice(text, error.problem or "")
        raise InputError(f"{source}{line}: not valid YAML ({error.problem}). {advice}") from None
    except (YAMLError, AssertionError):  # The latter is for an unknown %YAML version.
        raise _not_text(source) from None


def _advice(text: str, problem: str) -> str:
    if "\\t" in problem:
        return "Indent with spaces, not tabs."
    if "\N{NO-BREAK SPACE}" in text:
        return "It holds no-break spaces, as text from a web page does: retype them as spaces."
    if text.lstrip().startswith("```"):
        return "Remove the ``` lines around it."
    return (
        "Check the indentation and brackets, and put text that holds any of : * # [ { \\ in "
        "single quotes."
    )


def _not_text(source: object) -> InputError:
    return InputError(
        f"{source} is not a YAML text file. Give a model with --model, a dataset with --data."
    )


def _check_size(text: str, source: str) -> None:
    """Composing recurses, and is slow, so it starts only on a text within the limits."""
    depth = 0
    for count, event in enumerate(YAML(typ="safe", pure=True).parse(text)):
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        if depth > MAX_CONFIG_DEPTH or count > MAX_CONFIG_VALUES:
            raise _too_large(source)


def _too_large(source: str) -> InputError:
    return InputError(
        f"{source} expands to more than {MAX_CONFIG_VALUES:,} values or {MAX_CONFIG_DEPTH} levels. "
        "Look for aliases (*name) that repeat or contain each other."
    )


def _places(
    node: Node, source: str, keys: KeyPath = (), depth: int = 0, at: Node | None = None
) -> Iterator[tuple[KeyPath, str]]:
    """Each value's keys and where they are written. Of two for one key, the first holds."""
    if depth > MAX_CONFIG_DEPTH:
        raise _too_large(source)
    yield keys, _where(at or node, source)
    if isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield from _places(item, source, (*keys, index), depth + 1)
    elif isinstance(node, MappingNode):
        _check_keys([key for key, _ in node.value], source)
        for key, value in sorted(node.value, key=lambda pair: pair[0].value == "<<"):
            if key.value != "<<":
                yield from _places(value, source, (*keys, key.value), depth + 1, key)
                continue
            for parent in value.value if isinstance(value, SequenceNode) else [value]:
                yield from _places(parent, source, keys, depth + 1)


def _where(node: Node, source: str) -> str:
    return f"{source}, line {node.start_mark.line + 1}"


def _check_keys(keys: list[Node], source: str) -> None:
    """ruamel.yaml would miss a repeated key beside a `<<`."""
    seen: dict[str, Node] = {}
    for key in keys:
        if not isinstance(key, ScalarNode):
            raise InputError(f"{_where(key, source)}: a key must be plain text.")
        if key.value in seen:
            raise InputError(
                f'{_where(key, source)}: the key "{key.value}" is already set on line '
                f"{seen[key.value].start_mark.line + 1}. Keep one of the two."
            )
        seen[key.value] = key
        key.style = "'"  # A key is text, even if it looks like a number.


class _Constructor(SafeConstructor):
    """Ignores tags, and gives each alias a copy, so that an override changes one place."""

    plain: type[str]

    def construct_object(self, node: Node, deep: bool = False) -> Any:
        if isinstance(node, MappingNode):
            return {str(key): value for key, value in self.construct_mapping(node).items()}
        if isinstance(node, SequenceNode):
            return self.construct_sequence(node)
        assert isinstance(node, ScalarNode)
        text = node.value
        if node.style:
            return self.plain(text)
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if _INTEGER.fullmatch(text):
            return int(text, 0)
        return float(text) if _FLOAT.fullmatch(text) else self.plain(text)
