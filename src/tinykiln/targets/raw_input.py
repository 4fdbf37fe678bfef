"""A fitted transform, restated for `<name>_set_raw_input` on one target."""

import math
from collections.abc import Sequence

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.codegen import RawInput
from tinykiln.config.data import ModelInputs, SourceLayout
from tinykiln.config.targets import TargetSpec
from tinykiln.data.axes import fit_to_model
from tinykiln.preprocess import Transform
from tinykiln.targets.limits import flash_limit


def raw_inputs(
    transform: Transform, layouts: Sequence[SourceLayout], model: ModelInputs, target: TargetSpec
) -> list[RawInput]:
    """Transforms are channels-first, while firmware feeds values in the source model's order."""
    forms = [transform.linear_form(index) for index in range(len(transform.chains))]
    shapes = [chain.shape for chain in transform.chains]
    placed = []
    for form, shape, arrange in zip(
        forms, shapes, fit_to_model(shapes, layouts, model), strict=True
    ):
        size = math.prod(shape)
        order = arrange(np.arange(size).reshape(1, *shape)).ravel()
        channels_last = bool((order != np.arange(size)).any())
        matrix, bias = form.matrix, form.bias
        if matrix is not None and bias is not None:
            _check_fits(size, matrix.nbytes, target)
            matrix, bias = matrix[np.ix_(order, order)], bias[order]
        placed.append(RawInput(form.gain, form.offset, matrix, bias, channels_last))
    return placed


def _check_fits(size: int, matrix_bytes: int, target: TargetSpec) -> None:
    limit = flash_limit(target)
    if limit is not None and matrix_bytes > limit:
        raise InputError(
            f'Cannot place preprocessing step "zca" on {target.name}: its {size} x {size} matrix '
            f"needs {matrix_bytes:,} bytes of flash and the target has {limit:,}. Set "
            "`raw_input: false` and send whitened input, or retrain without zca."
        )
