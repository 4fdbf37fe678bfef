"""Scales for a layer's weights that keep its int32 accumulators from overflowing."""

import numpy as np

from tinykiln.config.quantization import QuantizationSpec
from tinykiln.ir import INT8_MAX, Array, Op, Site, Weights
from tinykiln.ir.tensor import round_half_away
from tinykiln.ops import Dense

SHARE_OF_INT32 = 2**29
"""The bias and the sum of products may each reach this. Together they leave a bit to spare."""
MIN_MULTIPLIER = 2.0**-24
MAX_MULTIPLIER = 0.999


def shares_scale(op: Op, spec: QuantizationSpec) -> bool:
    """Whether all the layer's channels are to have one scale."""
    return spec.dense_scales == "per_tensor" and isinstance(op, Dense)


def finest_scales(values: Array) -> Array:
    """For each channel, the least scale at which its weights fit int8 and their sum is safe."""
    sizes = np.abs(values.reshape(len(values), -1), dtype=np.float64)
    return np.asarray(
        np.maximum(sizes.max(axis=1) / INT8_MAX, 256 * sizes.sum(axis=1) / SHARE_OF_INT32)
    )


def safe_scales(values: Array, bias: Array, site: Site, shared: bool) -> Array:
    """`finest_scales` as float32, widened where the bias would overflow or the weights are zero.

    Each multiplier is then a normal number below 1. `shared` leaves one scale, the widest.
    """
    for_bias = np.abs(bias, dtype=np.float64) / (site.input.int8_grid.scale * SHARE_OF_INT32)
    scales = np.maximum(finest_scales(values), for_bias)
    if shared:
        scales = scales.max(keepdims=True)
    unit = site.output.int8_grid.scale / site.input.int8_grid.scale
    bounded = np.clip(scales, MIN_MULTIPLIER * unit, MAX_MULTIPLIER * unit)
    return np.asarray(np.maximum(bounded, np.finfo(np.float32).tiny), dtype=np.float32)


def as_int8(steps: Array, bias: Array, scales: Array, site: Site) -> Weights:
    """Round weights that are given in `steps` of their scales, and a real bias.

    A bias that still does not fit saturates the output either way.
    """
    bias_steps = round_half_away(bias / (site.input.int8_grid.scale * scales.astype(np.float64)))
    return Weights(
        np.clip(round_half_away(steps), -INT8_MAX, INT8_MAX).astype(np.int8),
        np.clip(bias_steps, -SHARE_OF_INT32, SHARE_OF_INT32).astype(np.int32),
        scales,
    )


def round_nearest(weights: Weights, site: Site, shared: bool) -> Weights:
    scales = safe_scales(weights.values, weights.bias, site, shared)
    steps = weights.values / scales.reshape(-1, *[1] * (weights.values.ndim - 1))
    return as_int8(steps, weights.bias, scales, site)
