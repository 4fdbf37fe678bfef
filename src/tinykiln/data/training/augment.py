"""Seeded augmentation for training."""

import numpy as np

from tinykiln.ir.tensor import Array


def flip_and_shift(batch: Array, axes: int, flip: bool, shift: int, seed: int) -> Array:
    """Move each sample along its last `axes` axes. One seed moves any two batches alike."""
    rng = np.random.default_rng(seed)
    mirrored = flip & (rng.random(len(batch)) < 0.5)
    moves = rng.integers(-shift, shift, (len(batch), axes), endpoint=True)
    moved = np.empty_like(batch)
    for place, sample in enumerate(batch):
        for axis in range(-axes, 0):
            sources = np.arange(sample.shape[axis]) - moves[place, axis]
            sample = sample.take(sources, axis, mode="clip")
        moved[place] = sample[..., ::-1] if mirrored[place] else sample
    return moved
