"""A fitted transform, restated for `<name>_set_raw_input` on one target."""

import math

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.codegen import RawInput
from tinykiln.config.data import ModelInputs
from tinykiln.config.targets import TargetSpec
from tinykiln.data.axes import fit_to_model
from tinykiln.data.facts import SourceInputs
from tinykiln.preprocess import Transform
from tinykiln.targets.limits import flash_limit


def raw_inputs(
    transform: Transform, source: SourceInputs, model: ModelInputs, target: TargetSpec
) -> list[RawInput]:
    """Transforms are channels-first, while firmware feeds values in the source model's order."""
    placed = []
    for array, arrange in fit_to_model([c.output_shape for c in transform.chains], source, model):
        chain, form = transform.chains[array], transform.linear_form(array)
        size = math.prod(chain.shape)
        order = arrange(chain.reorder(np.arange(size).reshape(1, *chain.shape))).ravel()
        gain, offset = (x[order] if x.size == size else x for x in (form.gain, form.offset))
        channels_last = bool((order != np.arange(size)).any())
        matrix, bias = form.matrix, form.bias
        if matrix is not None and bias is not None:
            _check_fits(size, matrix.nbytes, target)
            matrix, bias = matrix[np.ix_(order, order)], bias[order]
        placed.append(RawInput(gain, offset, matrix, bias, channels_last))
    return placed


def _check_fits(size: int, matrix_bytes: int, target: TargetSpec) -> None:
    limit = flash_limit(target)
    if limit is not None and matrix_bytes > limit:
        raise InputError(
            f'Cannot place preprocessing step "zca" on {target.name}: its {size} x {size} matrix '
            f"needs {matrix_bytes:,} bytes of flash and the target has {limit:,}. Set "
            "`raw_input: false` and send whitened input, or retrain without zca."
        )
