"""Sliding windows, placed once rows have their splits so that none straddles two."""

from dataclasses import dataclass

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.config.preprocess import WindowStep
from tinykiln.data.dataset.canonical import Dataset, Samples
from tinykiln.data.row_arrays import run_starts
from tinykiln.ir.tensor import Array


@dataclass(frozen=True)
class Windowing:
    size: int
    stride: int
    horizon: int
    takes_whole_recordings: bool = False

    @property
    def reach(self) -> int:
        """The steps that a window and its target take together."""
        return self.size + self.horizon


def segment_starts(dataset: Dataset, *more: Array) -> Array:
    """The first rows of the stretches within which windows may slide: one recording, one class."""
    keys = [key for key in ("split", "group", "recording") if key in dataset.file]
    keys += ["y"] * bool(dataset.facts.class_names)
    return run_starts(*map(dataset.column, keys), *more)


def plan_windows(dataset: Dataset, step: WindowStep | None) -> Windowing | None:
    """With no step, recordings of equal length are one sample each."""
    facts = dataset.facts
    if dataset.has_flat_rows and (step or facts.are_time_steps):
        _check_time_order(dataset)
    if step:
        horizon = step.horizon if facts.task == "forecasting" else 0
        return Windowing(step.size, step.stride or step.size, horizon)
    if not facts.are_time_steps:
        return None
    lengths = np.diff(segment_starts(dataset), append=facts.rows)
    if lengths.min() != lengths.max() or facts.task == "forecasting":
        raise InputError(
            f"The recordings have {lengths.min():,} to {lengths.max():,} time steps. Cut them "
            "into samples with a step such as `preprocess: [{step: window, size: 128}]`."
        )
    return Windowing(int(lengths[0]), int(lengths[0]), 0, takes_whole_recordings=True)


def _check_time_order(dataset: Dataset) -> None:
    is_back = dataset.goes_back_in_time()
    is_back[segment_starts(dataset)] = False
    if is_back.any():
        warn(
            f"The time runs backwards at row {dataset.file['index'][is_back.argmax()]} (and "
            f"{is_back.sum() - 1:,} more), but windows follow the order of the rows. Sort them, or "
            "tell the recordings apart with data.group."
        )


def windows_over_rows(dataset: Dataset, splits: Array, split: int, plan: Windowing) -> Samples:
    starts = segment_starts(dataset, splits)
    lengths = np.diff(starts, append=len(splits))
    kept = splits[starts] == split
    counts = np.maximum((lengths[kept] - plan.reach) // plan.stride + 1, 0)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    rows = np.repeat(starts[kept], counts) + within * plan.stride
    return Samples(dataset, rows, None, plan.size, plan.horizon)


def windows_within_rows(dataset: Dataset, rows: Array, steps: range, plan: Windowing) -> Samples:
    """The windows that fit in `steps`, in each of `rows`."""
    offsets = np.arange(steps.start, steps.stop - plan.reach + 1, plan.stride)
    tiled = np.tile(offsets, len(rows))
    return Samples(dataset, np.repeat(rows, len(offsets)), tiled, plan.size, plan.horizon)


def steps_per_row(dataset: Dataset) -> int:
    lengths = {values.shape[-1] for values in dataset.facts.inputs if len(values.shape) > 1}
    if len(lengths) > 1:
        raise InputError(
            f"The window step needs inputs of one length, and these have {sorted(lengths)} time "
            "steps. Resample them to one rate first."
        )
    return lengths.pop()
