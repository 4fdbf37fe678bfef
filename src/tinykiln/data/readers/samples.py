"""For sources that give one sample at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.data.blocks import TRAIN, Block, check_size, rows_per_block
from tinykiln.ir.tensor import Array


@dataclass(frozen=True, eq=False)
class Sample:
    inputs: list[Array]
    label: Any
    where: str
    """For error messages."""
    split: int = TRAIN
    group: str | None = None

    def form(self) -> str:
        shapes = " + ".join(str(list(x.shape)) for x in self.inputs)
        if self.label is None:
            return f"shape {shapes} and no label"
        if isinstance(self.label, str):
            return f"shape {shapes} and a text label"
        return f"shape {shapes} and a label of shape {list(np.shape(self.label))}"


def stack_samples(samples: Iterable[Sample], **facts: Any) -> Iterator[Block]:
    """Blocks of samples that are all alike. `facts` are further fields of each block."""
    held: list[Sample] = []
    done, form, size = 0, "", 0
    for sample in samples:
        if not form:
            form = sample.form()
            sizes = (check_size(sample.where, (1, *x.shape), x.itemsize) for x in sample.inputs)
            size = rows_per_block(sum(sizes))
        if sample.form() != form:
            raise InputError(
                f"{sample.where} has {sample.form()}, and the samples before it have {form}. "
                "Make all the samples alike."
            )
        held.append(sample)
        if len(held) == size:
            yield _block(held, done, facts)
            done, held = done + size, []
    if held:
        yield _block(held, done, facts)


def _block(samples: list[Sample], start: int, facts: dict[str, Any]) -> Block:
    places = [sample.where for sample in samples]
    return Block(
        [np.stack(each) for each in zip(*(sample.inputs for sample in samples), strict=True)],
        np.arange(start, start + len(samples)),
        None if samples[0].label is None else np.array([sample.label for sample in samples]),
        None if samples[0].group is None else np.array([sample.group for sample in samples]),
        split=np.array([sample.split for sample in samples]),
        locate=places.__getitem__,
        **facts,
    )
