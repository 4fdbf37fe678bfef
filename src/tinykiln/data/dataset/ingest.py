"""Stream a source, and its test source, into the canonical dataset."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from tinykiln.base import hdf5
from tinykiln.base.notices import warn
from tinykiln.config.base import Task
from tinykiln.config.data import RandomDataSpec, ReaderSpec
from tinykiln.data.blocks import TEST, Block
from tinykiln.data.dataset.appending import Writer
from tinykiln.data.dataset.canonical import SOURCE_FILE
from tinykiln.data.facts import DatasetFacts
from tinykiln.data.notes import collecting_notes, note
from tinykiln.data.readers import detect_format, read_blocks
from tinykiln.data.readers.random import read_random
from tinykiln.data.understood import of_dataset
from tinykiln.ir.tensor import Array


def ingest(
    path: Path, test_path: Path | None, spec: ReaderSpec, task: Task, folder: Path | None
) -> DatasetFacts:
    """Write the canonical dataset and its facts into `folder`. With none, only look."""
    data_format = detect_format(path, spec)
    with (
        hdf5.create_file(folder / SOURCE_FILE, "source") if folder else nullcontext() as file,
        collecting_notes() as notes,
    ):
        writer = Writer(file, spec, task)
        if spec.time is False:
            note("Time", "the order of the rows")
        blocks = read_blocks(path, data_format, spec, task)
        writer.add(_without_test(blocks) if test_path else blocks, str(path))
        if test_path:
            note("Splits", "data.test_path (test)")
            if (test_format := detect_format(test_path, spec)) == data_format:
                spec = spec.model_copy(update=writer.first.settled)
            has_own = _has_test_rows(read_blocks(test_path, test_format, spec, task))
            blocks = read_blocks(test_path, test_format, spec, task)
            writer.add(_as_test(blocks, has_own), str(test_path))
        facts = writer.finish(data_format, separate_test=test_path is not None)
    facts.understood = of_dataset(facts, notes)
    if folder:
        facts.save(folder)
    return facts


def ingest_random(spec: RandomDataSpec, seed: int, folder: Path) -> DatasetFacts:
    with hdf5.create_file(folder / SOURCE_FILE, "source") as file:
        writer = Writer(file, ReaderSpec(), "classification", keeps_dtype=True)
        writer.add(read_random(spec, seed), "data.random")
        facts = writer.finish("random")
    facts.understood = of_dataset(facts, {})
    facts.save(folder)
    return facts


def _keep(block: Block, kept: Array) -> Iterator[Block]:
    if kept.all():
        yield block
    elif kept.any():
        yield block.take(np.flatnonzero(kept))


def _in_test(block: Block) -> Array:
    return np.broadcast_to(block.split == TEST, len(block.index))


def _has_test_rows(blocks: Iterable[Block]) -> bool:
    return any(_in_test(block).any() for block in blocks)


def _without_test(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if _in_test(block).any():
            warn("data.path has a test split of its own, which data.test_path replaces.")
        yield from _keep(block, ~_in_test(block))


def _as_test(blocks: Iterable[Block], has_own: bool) -> Iterator[Block]:
    """A source's own test split if it has one, and otherwise all of it."""
    for block in blocks:
        if not has_own:
            block.split = TEST
        yield from _keep(block, _in_test(block))
