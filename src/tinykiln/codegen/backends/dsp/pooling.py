"""Pooling and the mean, where the channels fill whole words."""

from tinykiln import ops
from tinykiln.codegen.kernel import Kernel
from tinykiln.codegen.overlap import raster_overlap
from tinykiln.ir import KernelCall, Site
from tinykiln.ops.common import sizes_around


def pool_kernel(op: ops.MaxPool | ops.AveragePool, site: Site) -> Kernel | None:
    channels = site.input.shape[2]
    if channels % 4:
        return None
    portable = op.lower(site)
    overlap = raster_overlap(op.window, site.input.shape, channels)
    call = KernelCall(f"dsp_{portable.kernel}", portable.fields)
    finishing = 8 if isinstance(op, ops.MaxPool) else 90
    rows, columns = map(min, op.window.size, site.input.shape)
    each_word = finishing + rows * (15 + 7 * columns)
    instructions = site.output.size / channels * (90 + channels / 4 * each_word)
    return Kernel(call, overlaps=(overlap,), c_instructions=instructions)


def mean_kernel(op: ops.Mean, site: Site) -> Kernel | None:
    sizes = sizes_around(site.input.shape, op.axes)
    if sizes is None or sizes[-1] % 4:
        return None
    outer, count, inner = sizes
    multiplier, shift = op.rescale(site)
    fields = {
        "outer": outer,
        "count": count,
        "words": inner // 4,
        "offset": -count * site.input.int8_grid.zero_point,
        "multiplier": multiplier,
        "shift": shift,
        "zero_point": site.output.int8_grid.zero_point,
    }
    instructions = site.output.size / 4 * (100 + 6 * count)
    return Kernel(KernelCall("dsp_mean", fields), c_instructions=instructions)
