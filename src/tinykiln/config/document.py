"""YAML as people type it, read in bounded time and memory, with the line of every key."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn

MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_VALUES = 100_000
MAX_CONFIG_DEPTH = 32

KeyPath = tuple[str | int, ...]

# Narrower than YAML 1.1, where `no` is false, `010` is 8 and `1e-3` is text.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,40})")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]{1,32}")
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
    return parse_document(_decode(raw, path), str(path))


def parse_document(text: str, source: str, plain: type[str] = str) -> Document:
    """Parse `text`, called `source` in errors. Its strings get the type `plain`."""
    try:
        _check_depth(text, source)
        root = yaml.compose(text, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = _advice(text, error.problem or "")
        raise InputError(f"{source}{line}: not valid YAML ({error.problem}). {advice}") from None
    except yaml.YAMLError:
        raise InputError(
            f"{source} is not a YAML text file. Give a model with --model, a dataset with --data."
        ) from None
    builder = _Builder(source, plain)
    return Document(None if root is None else builder.build(root, ()), builder.origins)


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


def _decode(raw: bytes, path: Path) -> str:
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        if b"\0" not in raw:
            warn(f"{path.name} is not UTF-8, so it was read as Windows-1252. Save it as UTF-8.")
        return raw.decode("cp1252", errors="replace")


def _check_depth(text: str, source: str) -> None:
    """PyYAML composes by recursion, so nesting is bounded before it starts."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, Loader=yaml.BaseLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_CONFIG_DEPTH or count > MAX_CONFIG_VALUES:
            raise _too_large(source)


def _too_large(source: str) -> InputError:
    return InputError(
        f"{source} expands to more than {MAX_CONFIG_VALUES:,} values or {MAX_CONFIG_DEPTH} levels. "
        "Look for aliases (*name) that repeat or contain each other."
    )


@dataclass
class _Builder:
    source: str
    plain: type[str]
    origins: dict[KeyPath, str] = field(default_factory=dict)
    built: int = 0

    def build(self, node: yaml.Node, keys: KeyPath, depth: int = 0) -> Any:
        self.built += 1
        if self.built > MAX_CONFIG_VALUES or depth > MAX_CONFIG_DEPTH:
            raise _too_large(self.source)
        self.origins.setdefault(keys, self._where(node))
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*keys, i), depth + 1) for i, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        return self.plain(node.value) if node.style else self._unquoted(node.value)

    def _where(self, node: yaml.Node) -> str:
        return f"{self.source}, line {node.start_mark.line + 1}"

    def _mapping(self, node: yaml.MappingNode, keys: KeyPath, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value_node in node.value:
            key = key_node.value
            if not isinstance(key, str):
                raise InputError(f"{self._where(key_node)}: a key must be plain text.")
            if key in lines:
                raise InputError(
                    f'{self._where(key_node)}: the key "{key}" is already set on line '
                    f"{lines[key]}. Keep one of the two."
                )
            lines[key] = key_node.start_mark.line + 1
            if key == "<<":
                inherited = self._merged(value_node, keys, depth)
            else:
                self.origins[(*keys, key)] = self._where(key_node)
                own[key] = self.build(value_node, (*keys, key), depth)
        return inherited | own

    def _merged(self, node: yaml.Node, keys: KeyPath, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for parent in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(parent, yaml.MappingNode):
                raise InputError(f'{self._where(node)}: "<<" takes a mapping, such as <<: *base.')
            merged = self.build(parent, keys, depth) | merged
        return merged

    def _unquoted(self, text: str) -> Any:
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if _INTEGER.fullmatch(text):
            return int(text)
        if _HEXADECIMAL.fullmatch(text):
            return int(text, 16)
        return float(text) if _FLOAT.fullmatch(text) else self.plain(text)
