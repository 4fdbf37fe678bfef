"""Sources that are named arrays: which of them are inputs, labels and groups, of which split."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tinykiln.base.errors import InputError, listing
from tinykiln.base.hdf5 import as_text
from tinykiln.base.notices import warn
from tinykiln.config.data import ReaderSpec, SourceLayout
from tinykiln.data import naming
from tinykiln.data.blocks import TRAIN, Block, check_size, rows_per_block, spans
from tinykiln.data.dataset.labels import MAX_CLASSES
from tinykiln.ir.tensor import Array, Shape

_INPUT = re.compile(r"(x|input|image|img|feature|sample|signal|window|data)s?(?:_?([0-9]+))?")
_CLASS_NAMES = ("class_names", "label_names", "target_names", "list_classes", "classes")


@dataclass(frozen=True, eq=False)
class Stored:
    """An array that has not been read yet."""

    shape: Shape
    dtype: np.dtype[Any]
    open: Callable[[], Callable[[slice], Array]]
    """Checks the array, and gives a function that reads consecutive rows from the first on."""


def read_arrays(
    arrays: Mapping[str, Stored],
    source: Path,
    spec: ReaderSpec,
    layout: SourceLayout | None = None,
    class_names: Sequence[str] = (),
    input_names: Mapping[str, str] | None = None,
) -> Iterator[Block]:
    """`layout`, `class_names` and `input_names`, by usual key, are what the source states."""
    arrays = {key: stored for key, stored in arrays.items() if stored.shape}
    if key := _class_names_key(arrays, spec):
        stored = arrays.pop(key)
        check_size(f'"{key}" in {source}', (1, *stored.shape), stored.dtype.itemsize)
        class_names = [as_text(name) for name in stored.open()(slice(0, stored.shape[0]))]
    parts = by_split(arrays, spec.inputs or ())
    if not parts:
        raise InputError(f"{source} holds no arrays of samples. Check that it is the right file.")
    for split, part in parts.items():
        roles = _Roles(part, spec, source)
        stated = [(input_names or {}).get(_parse(key)[1]) or _name(key) for key in roles.inputs]
        unused = [_name(key) for key in roles.unused()]
        for span, read in read_together(part, roles.keys, source):
            yield Block(
                [read[key] for key in roles.inputs],
                np.arange(span.start, span.stop),
                labels=read.get(roles.label or ""),
                groups=read.get(roles.group or ""),
                times=read[roles.time].astype(np.float64) if roles.time else None,
                extras={name: read[key] for name, key in roles.extras.items()},
                split=split,
                locate=_locator(source, roles.inputs[0], span.start),
                layout=spec.layout or layout,
                class_names=class_names,
                input_names=stated,
                unused_arrays=unused,
            )


def _locator(source: Path, key: str, start: int) -> Callable[[int], str]:
    return lambda place: f'{source}, row {start + place} of "{key}"'


def read_together(
    arrays: Mapping[str, Stored], keys: Sequence[str], source: Path
) -> Iterator[tuple[slice, dict[str, Array]]]:
    """The same rows of several arrays, a block at a time."""
    chosen = {key: arrays[key] for key in keys}
    rows = arrays[keys[0]].shape[0]
    row_bytes = 0
    for key, stored in chosen.items():
        if stored.shape[0] != rows:
            raise InputError(
                f'In {source}, "{keys[0]}" has {rows:,} rows and "{key}" has {stored.shape[0]:,}. '
                "The first axis of each must count the samples."
            )
        row_bytes += check_size(f'"{key}" in {source}', stored.shape, stored.dtype.itemsize)
    readers = {key: stored.open() for key, stored in chosen.items()}
    for span in spans("Reading the data", rows, rows_per_block(row_bytes)):
        yield span, {key: read(span) for key, read in readers.items()}


def _class_names_key(arrays: Mapping[str, Stored], spec: ReaderSpec) -> str | None:
    lengths = [stored.shape[0] for stored in arrays.values()]
    for key in naming.usual(_CLASS_NAMES, arrays):
        shape = arrays[key].shape
        per_sample = key == spec.label or (lengths.count(shape[0]) > 1 and len(arrays) < 3)
        per_sample |= shape[0] == max(lengths) and naming.plain(key) == "classes"
        if len(shape) == 1 and shape[0] <= MAX_CLASSES and not per_sample:
            return key
    return None


def _parse(key: str) -> tuple[int | None, str]:
    """A key's split and what is left of its last part: train/X and train_set_x are (0, "x")."""

    def words(text: str) -> list[str]:
        return re.sub(r"\b([xy])(?=train|val|test)", r"\1_", naming.plain(text)).split("_")

    splits = [naming.SPLIT_WORDS[word] for word in words(key) if word in naming.SPLIT_WORDS]
    last = words(key.rpartition("/")[2])
    role = "_".join(word for word in last if word not in naming.SPLIT_WORDS and word != "set")
    return (splits[0] if splits else None), role or "x"


def _name(key: str) -> str:
    """What an array is called in every split."""
    return key if _parse(key)[0] is None else _parse(key)[1]


def by_split(arrays: Mapping[str, Stored], inputs: Sequence[str]) -> dict[int, dict[str, Stored]]:
    """The source's own splits. An input that is named by its whole key stands alone."""
    parts: dict[int, dict[str, Stored]] = {}
    rest: dict[str, Stored] = {}
    for key, stored in arrays.items():
        split = _parse(key)[0]
        (rest if split is None else parts.setdefault(split, {}))[key] = stored
    if not parts or any(name in arrays and _parse(name)[0] is not None for name in inputs):
        return {TRAIN: dict(arrays)} if arrays else {}
    if any(key in inputs or _INPUT.fullmatch(_parse(key)[1]) for key in rest):
        # As in x, y, x_test, y_test; or in x, y, train_ids, test_ids, which has no splits.
        roles = {_parse(key)[1] for key in rest}
        parts = {n: part for n, part in parts.items() if any(_parse(k)[1] in roles for k in part)}
        parts.setdefault(TRAIN, rest)
    return {TRAIN: parts.popitem()[1]} if len(parts) == 1 else dict(sorted(parts.items()))


def find_role(roles: Sequence[str], keys: Sequence[str]) -> list[str]:
    """The keys that play one of `roles`, the most usual first."""
    found = [key for key in keys if _parse(key)[1] in roles]
    return sorted(found, key=lambda key: roles.index(_parse(key)[1]))


class _Roles:
    """Which of one split's arrays is what."""

    def __init__(self, arrays: Mapping[str, Stored], spec: ReaderSpec, source: Path) -> None:
        self.arrays, self.source = arrays, source
        self.inputs = [self._named(name, "data.inputs") for name in spec.inputs or ()]
        self.label = self._named(spec.label, "data.label") if spec.label else None
        self.group = self._named(spec.group, "data.group") if spec.group else None
        self.extras = {name: self._named(name, "data.extras") for name in spec.extras or ()}
        self.time: str | None = None
        if spec.label is None:
            self.label = self._usual(("y", *naming.LABELS))
        self.group = self.group or self._usual(naming.GROUPS)
        self.inputs = self.inputs or self._usual_inputs(spec.label is None)
        time = self._usual(naming.TIMES)
        if time and arrays[time].shape == arrays[self.inputs[0]].shape[:1]:
            self.time = time if arrays[time].dtype.kind in "iufM" else None
        if self.group and not spec.group and arrays[self.group].shape[0] != self._rows:
            self.group = None
        if self.label is None and spec.label is None:
            others = [key for key in self.unused() if arrays[key].shape[0] == self._rows]
            if others := [key for key in others if _parse(key)[1] != "index"]:
                warn(
                    f"No labels were found. If one of {listing(others)} holds them, set data.label."
                )

    @property
    def keys(self) -> list[str]:
        single = [key for key in (self.label, self.group, self.time) if key]
        return [*self.inputs, *single, *self.extras.values()]

    @property
    def _rows(self) -> int:
        return self.arrays[self.inputs[0]].shape[0]

    def unused(self) -> list[str]:
        return [key for key in self.arrays if key not in self.keys]

    def _usual(self, roles: Sequence[str]) -> str | None:
        return next(iter(find_role(roles, self.unused())), None)

    def _named(self, name: str, setting: str) -> str:
        name = name.strip("/")
        alike = [key for key in self.arrays if key.endswith(f"/{name}")]
        alike = alike or find_role([naming.plain(name)], list(self.arrays))
        if name not in self.arrays and len(alike) == 1:
            return alike[0]
        return naming.require(name, self.arrays, setting, self.source)

    def _usual_inputs(self, may_label: bool) -> list[str]:
        keys = [key for key in self.unused() if _parse(key)[1] != "index"]
        found = {key: match for key in keys if (match := _INPUT.fullmatch(_parse(key)[1]))}
        numbers = {key: int(match[2] or -1) for key, match in found.items()}
        if len({match[1] for match in found.values()}) == 1 and len({*numbers.values()}) == len(
            found
        ):
            return sorted(found, key=numbers.__getitem__)
        if len(keys) == 1:
            return keys
        if len(keys) == 2 and may_label and self.label is None:
            label, x = sorted(keys, key=lambda key: len(self.arrays[key].shape))
            if len(self.arrays[label].shape) == 1 < len(self.arrays[x].shape):
                warn(
                    f'"{x}" is taken for the inputs and "{label}" for the labels. Set data.inputs '
                    "and data.label to say so."
                )
                self.label = label
                return [x]
        rows = {self.arrays[key].shape[0] for key in keys}
        is_labelled = self.label is not None or not may_label
        if len(rows) == 1 and all(
            self.arrays[key].dtype.kind in "biuf" and (is_labelled or self.arrays[key].shape[1:])
            for key in keys
        ):
            warn(
                f"Each of {listing(map(_name, keys))} is taken for an input. Set data.inputs to "
                "say so, or to choose."
            )
            return keys
        shapes = (f"{key} {list(stored.shape)}" for key, stored in self.arrays.items())
        raise InputError(
            f"Cannot tell which arrays of {self.source} are the inputs: it has "
            f"{listing(shapes, 20)}. Set data.inputs, and data.label."
        )
