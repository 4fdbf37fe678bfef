"""Any weighted layer as a matrix product: one row of inputs for each output position."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tinykiln import ops
from tinykiln.ir import Array, Site

if TYPE_CHECKING:
    import torch


def input_rows(op: ops.Weighted, site: Site, inputs: torch.Tensor, rows: Array) -> torch.Tensor:
    """[groups, len(rows), inputs per output], ordered as the weights are.

    `rows` index the batch's output positions, flattened over samples.
    """
    import torch

    channels = site.input.shape[-1]
    pixels = inputs.reshape(-1, channels)
    taps = op.taps(site, len(inputs), rows).ravel()
    if (taps < 0).any():
        taps[taps < 0] = len(pixels)
        pixels = torch.cat([pixels, pixels.new_zeros(1, channels)])
    gathered = pixels.index_select(0, torch.from_numpy(taps))
    per_group = op.weights.values.shape[-1]
    grouped = gathered.reshape(len(rows), -1, channels // per_group, per_group)
    return grouped.permute(2, 0, 1, 3).reshape(channels // per_group, len(rows), -1)
