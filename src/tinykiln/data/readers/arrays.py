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
from tinykiln.config.data import SPLITS, ReaderSpec, SourceLayout
from tinykiln.data import naming
from tinykiln.data.blocks import TRAIN, Block, check_size, rows_per_block, spans
from tinykiln.data.dataset.labels import MAX_CLASSES
from tinykiln.data.notes import Topic, note
from tinykiln.data.readers.dates import Clock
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
    fill: Any = None
    """What rows hold that were never written, if the format has such a value."""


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
    if others := [key for key in arrays if not any(key in part for part in parts.values())]:
        note("Ignored", f"the arrays {listing(others)}")
    for split, part in parts.items():
        roles = _Roles(part, spec, source)
        stated = [(input_names or {}).get(_parse(key)[1]) or _name(key) for key in roles.inputs]
        unused = [_name(key) for key in roles.unused()]
        roles.note(split if len(parts) > 1 else None)
        clock = Clock(spec.date_format)
        for _, read in read_together(part, [roles.time], source) if roles.time else ():
            clock.observe(read[roles.time or ""].ravel())
            if not clock.is_in_doubt:
                break
        for span, read in read_together(part, roles.keys, source):
            times = None
            if roles.time:
                times = clock.seconds(
                    read[roles.time].ravel(), _locator("The data", roles.time, span.start)
                )
            yield Block(
                [read[key] for key in roles.inputs],
                np.arange(span.start, span.stop),
                labels=read.get(roles.label or ""),
                groups=read.get(roles.group or ""),
                times=times,
                time_problem=clock.problem,
                locate_label=_locator(source, roles.label or "", span.start),
                locate_group=_locator(source, roles.group or "", span.start),
                extras={name: read[key] for name, key in roles.extras.items()},
                split=split,
                locate=_locator(source, roles.inputs[0], span.start),
                layout=spec.layout or layout,
                class_names=class_names,
                input_names=stated,
                unused_arrays=unused,
            )


def _locator(source: object, key: str, start: int) -> Callable[[int], str]:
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
            may_be_reversed = (
                stored.fill is not None and stored.shape[-1] == arrays[keys[0]].shape[-1]
            )
            raise InputError(
                f'In {source}, "{keys[0]}" has {rows:,} rows and "{key}" has {stored.shape[0]:,}. '
                "The first axis of each must count the samples."
                + " MATLAB, Julia and Fortran store axes reversed: set data.reversed_axes."
                * may_be_reversed
            )
        row_bytes += check_size(f'"{key}" in {source}', stored.shape, stored.dtype.itemsize)
    readers = {key: stored.open() for key, stored in chosen.items()}
    written = blank = 0
    for span in spans("Reading the data", rows, rows_per_block(row_bytes)):
        found = {key: read(span) for key, read in readers.items()}
        is_blank = _are_blank(found[keys[0]], arrays[keys[0]].fill)
        blank += int(is_blank.sum())
        written = written if is_blank.all() else span.stop - int(is_blank[::-1].argmin())
        yield span, found
    # Where such rows are common throughout, the last of them tell nothing.
    if (unwritten := rows - written) and (
        (blank - unwritten) / max(written, 1)
    ) ** unwritten < 0.01:
        warn(
            f'Rows {written:,} to {rows - 1:,} of "{keys[0]}" hold nothing but the fill value '
            f"{arrays[keys[0]].fill}, as rows do that were never written. They are used as "
            "samples: if they are none, write the file again without them."
        )


def _are_blank(rows: Array, fill: Any) -> Array:
    if fill is None or rows.dtype.kind not in "biuf" or not rows.size:
        return np.zeros(len(rows), bool)
    is_blank: Array = rows[(slice(None), *(size // 2 for size in rows.shape[1:]))] == fill
    is_blank[is_blank] = (rows[is_blank] == fill).all(axis=tuple(range(1, rows.ndim)))
    return is_blank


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


def are_whole_sets(keys: Sequence[str]) -> bool:
    """Whether files are named like x_train and y_train, rather than each being a sample."""
    roles = {_parse(key)[1] for key in keys}
    has_inputs = any(_INPUT.fullmatch(role) and role.isalpha() for role in roles)
    return has_inputs and "z" not in roles and not roles.isdisjoint(("y", *naming.LABELS[:6]))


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
        if spec.time:
            self.time = self._named(spec.time, "data.time")
        if spec.label is None:
            self.label = self._usual(("y", *naming.LABELS))
        self.group = self.group or self._usual(naming.GROUPS)
        self.inputs = self.inputs or self._usual_inputs(spec.label is None)
        time = self.time or (self._usual(naming.TIMES) if spec.time is None else None)
        is_one_each = time and arrays[time].shape in ((self._rows,), (self._rows, 1))
        if spec.time and not is_one_each:
            raise InputError(
                f'"{time}" in {source} is not one time for each sample. Correct data.time.'
            )
        self.time = time if time and is_one_each and arrays[time].dtype.kind in "iufMmUSO" else None
        if self.group and not spec.group and arrays[self.group].shape[0] != self._rows:
            self.group = None
        if self.label is None and spec.label is None:
            others = [key for key in self.unused() if arrays[key].shape[0] == self._rows]
            if others := [key for key in others if _parse(key)[1] != "index"]:
                warn(
                    f"No labels were found. If one of {listing(others)} holds them, set data.label."
                )

    def note(self, split: int | None) -> None:
        roles: dict[Topic, str | None] = {
            "Labels": self.label,
            "Groups": self.group,
            "Time": self.time,
        }
        for topic, key in roles.items():
            if key:
                note(topic, f'the array "{key}"')
        if split is not None:
            note("Splits", f'the array "{self.inputs[0]}" ({SPLITS[split]})')
        if self.unused():
            note("Ignored", f"the arrays {listing(self.unused())}")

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
