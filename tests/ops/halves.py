"""An operator with two outputs that the product has never heard of."""

from dataclasses import dataclass

import numpy as np

from tinykiln import ops
from tinykiln.ir import KernelCall, OnnxLayout, Op

KERNEL = """\
#include <stdint.h>
typedef struct { int32_t rows, half; } tk_halves_params;
static inline void tk_halves(const tk_halves_params *p, const int8_t *x, int8_t *a, int8_t *b)
{
    for (int32_t i = 0; i < 2 * p->rows * p->half; i++)
        *(i / p->half % 2 ? b++ : a++) = x[i];
}
"""


@dataclass(frozen=True)
class Halves(Op):
    """The lower half of the channels, and the upper."""

    shares_grid = moves_values = commutes_with_clipping = True
    onnx_layout = OnnxLayout.CHANNELS_LAST

    def shapes(self, x):
        return ((*x[:-1], x[-1] // 2),) * 2

    def forward_all(self, x):
        return x.chunk(2, dim=-1)

    def reference_all(self, site, x):
        return tuple(np.split(x, 2, axis=-1))

    def lower(self, site):
        half = site.outputs[0].shape[-1]
        return KernelCall("halves", {"rows": site.outputs[0].size // half, "half": half})

    def _slices(self, site):
        *outer, half = site.outputs[0].shape
        for start in (0, half):
            yield ops.Slice(
                (*[0] * len(outer), start), (*outer, start + half), (1,) * (len(outer) + 1)
            )

    def all_to_tflite(self, out, site, x):
        return tuple(out.apply(part, x) for part in self._slices(site))

    def all_to_onnx(self, out, site, x):
        return tuple(part.to_onnx(out, site, x) for part in self._slices(site))
