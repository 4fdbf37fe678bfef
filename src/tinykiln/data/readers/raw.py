"""Headerless .bin samples of a stated shape: as NXP's tools and MLPerf Tiny keep them."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import track
from tinykiln.config.base import Task
from tinykiln.config.data import RawInputSpec, ReaderSpec
from tinykiln.data.blocks import Block, check_size
from tinykiln.data.dataset.labels import whole_number
from tinykiln.data.notes import note
from tinykiln.data.readers.entries import count_classes, list_entries, names_to_suggest
from tinykiln.data.readers.folders import Entry, suffix, walk
from tinykiln.data.readers.header import looks_like_comment
from tinykiln.data.readers.lines import open_text
from tinykiln.data.readers.samples import Sample, stack_samples
from tinykiln.ir.tensor import Array

MLPERF_LABELS = "y_labels.csv"
_NXP_NAME = re.compile(r"(?:^|/)example_([^/]+?)_([0-9]{1,9})_[0-9]+(_i[0-9]+\.bin|\.bin|/)", re.I)


def read_raw(path: Path, spec: ReaderSpec, task: Task) -> Iterator[Block]:
    """A sample is a file with its inputs end to end, or a folder with a file for each.

    A lone file holds any number of samples.
    """
    if spec.bin_inputs:
        inputs = spec.bin_inputs
    elif spec.shape is not None:
        inputs = (RawInputSpec(shape=spec.shape, dtype=spec.dtype),)
    else:
        raise InputError(
            f"Raw samples such as those in {path} do not say what they hold. Set data.shape and "
            "data.dtype, or data.bin_inputs for several inputs."
        )
    sizes = [check_size(str(path), (1, *x.shape), np.dtype(x.dtype).itemsize) for x in inputs]
    if path.is_file():
        return stack_samples(_read_lone_file(path, inputs, sum(sizes)))
    first = next((name for name in walk(path) if suffix(name) == ".bin"), None)
    apart = first is not None and len(sizes) > 1 and (path / first).stat().st_size != sum(sizes)
    labelled = spec.label is not False and "{label}" not in (spec.names or "")
    entries = list_entries(path, [".bin"], spec, task, own_folders=apart)
    parents = groupby(entries, lambda e: (e.name.rpartition("/")[0] if apart else e.name, e.split))
    files = [list(each) for _, each in parents]
    stated, class_names = _stated_labels(path, entries) if labelled else ({}, [])
    has_labels = bool(stated) or count_classes(entries) > 1
    pattern = None if apart else names_to_suggest(entries, spec, task, has_labels=has_labels)

    def samples() -> Iterator[Sample]:
        for each in track("Reading the samples", files, len(files)):
            paths = [path / entry.name for entry in each]
            data = _read_files(paths, sizes if apart else [sum(sizes)], inputs)
            label = stated.get(each[0].name, each[0].label)
            yield Sample(_decode(data, inputs), label, str(paths[0]), each[0].split, each[0].group)

    are_names = not stated and all(entry.is_in_class_folder for entry in entries)
    return stack_samples(
        samples(), labels_are_names=are_names, class_names=class_names, suggested_names=pattern
    )


def _read_lone_file(path: Path, inputs: Sequence[RawInputSpec], size: int) -> Iterator[Sample]:
    count, rest = divmod(path.stat().st_size, size)
    if rest:
        raise _wrong_size(path, f"a multiple of {size:,}", inputs)
    with path.open("rb") as file:
        for row in track("Reading the samples", range(count), count):
            yield Sample(_decode(file.read(size), inputs), None, f"{path}, sample {row}")


def _read_files(paths: list[Path], sizes: list[int], inputs: Sequence[RawInputSpec]) -> bytes:
    if len(paths) != len(sizes):
        raise InputError(
            f"{paths[0].parent} has {len(paths)} .bin files for {len(sizes)} inputs. Give each "
            f"sample a folder with a file for each input, or one file of {sum(sizes):,} bytes."
        )
    for path, size in zip(paths, sizes, strict=True):
        if path.stat().st_size != size:
            raise _wrong_size(path, f"{size:,}", inputs)
    return b"".join(path.read_bytes() for path in paths)


def _wrong_size(path: Path, wanted: str, inputs: Sequence[RawInputSpec]) -> InputError:
    stated = " + ".join(f"{list(each.shape)} of {each.dtype}" for each in inputs)
    return InputError(
        f"{path} has {path.stat().st_size:,} bytes, and for {stated} it should have {wanted}. "
        "Correct data.shape and data.dtype, or the file."
    )


def _decode(data: bytes, inputs: Sequence[RawInputSpec]) -> list[Array]:
    arrays, start = [], 0
    for each in inputs:
        dtype = np.dtype(each.dtype).newbyteorder("<")
        arrays.append(np.frombuffer(data, dtype, math.prod(each.shape), start).reshape(each.shape))
        start += arrays[-1].nbytes
    return arrays


def _stated_labels(folder: Path, entries: list[Entry]) -> tuple[dict[str, int], list[str]]:
    """Class numbers by file, and class names, from MLPerf's list or from NXP's file names."""
    if (folder / MLPERF_LABELS).is_file():
        note("Labels", MLPERF_LABELS)
        return _mlperf_labels(folder / MLPERF_LABELS, entries), []
    found = {entry.name: match for entry in entries if (match := _NXP_NAME.search(entry.name))}
    if found:
        note("Labels", "the file names, as NXP's tools write them")
    names = {int(match[2]): match[1] for match in found.values()}
    is_dense = len(set(names.values())) == len(names) == max(names, default=0) + 1
    labels = {name: int(match[2]) for name, match in found.items()}
    return labels, [names[number] for number in sorted(names)] if is_dense else []


def _mlperf_labels(path: Path, entries: list[Entry]) -> dict[str, int]:
    listed = {}
    with open_text(path, None) as lines:
        for number, line in enumerate(lines, start=1):
            cells = [cell.strip() for cell in next(csv.reader([re.sub(r"[;\t]", ",", line)]), [])]
            if len(cells) >= 3 and (label := whole_number(cells[2])) is not None:
                listed[cells[0].casefold()] = label
            elif any(cells) and listed and not looks_like_comment(cells):
                raise InputError(f"{path}, line {number}, should be: file name, classes, class.")
    if missing := [entry.name for entry in entries if entry.name.casefold() not in listed]:
        raise InputError(f"{path} has no line for {missing[0]}. Add one, or remove that file.")
    return {entry.name: listed[entry.name.casefold()] for entry in entries}
