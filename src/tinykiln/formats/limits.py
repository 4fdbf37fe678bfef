"""How large a model may be. Each limit is far above what fits a microcontroller."""

import math
from collections.abc import Sequence

from tinykiln.base.errors import InputError

MAX_MODEL_BYTES = 512 << 20
"""The model file and its weight files together."""
MAX_NODES = 20_000
MAX_TENSOR_ELEMENTS = 1 << 25
"""One sample of one activation, or one constant computed during import."""
MAX_FOLDED_ELEMENTS = 1 << 27
"""All constants computed during import."""


def check_model_bytes(name: str, size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise InputError(
            f"The model {name} takes {size:,} bytes and the limit is {MAX_MODEL_BYTES:,}. "
            "Use a smaller model."
        )


def check_elements(what: str, shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_TENSOR_ELEMENTS:
        raise InputError(
            f"{what} has shape {list(shape)}, which is {math.prod(shape):,} elements, and the "
            f"limit is {MAX_TENSOR_ELEMENTS:,}. Use a smaller input or model."
        )
