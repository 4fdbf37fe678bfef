"""Which kernel runs a node: the first that a backend offers, or else the portable one."""

from tinykiln import ops
from tinykiln.codegen.backends import dsp, helium
from tinykiln.codegen.kernel import Backend, Isa, Kernel, Optimize, Overlap
from tinykiln.codegen.overlap import raster_overlap
from tinykiln.ir import Op, Site

BACKENDS: dict[Isa, tuple[Backend, ...]] = {
    "portable": (),
    "dsp": (dsp.kernel_for,),
    "helium": (helium.kernel_for, dsp.kernel_for),
}


def choose_kernel(op: Op, site: Site, isa: Isa, optimize: Optimize) -> Kernel:
    if site.output.grid is not None:
        for backend in BACKENDS[isa]:
            if (kernel := backend(op, site, optimize)) is not None:
                return kernel
    return Kernel(op.lower(site), overlaps=_portable_overlaps(op, site))


def _portable_overlaps(op: Op, site: Site) -> tuple[Overlap, ...]:
    if op.is_elementwise:
        return tuple(Overlap(in_place=x.shape == site.output.shape) for x in site.inputs)
    if isinstance(op, ops.Conv | ops.DepthwiseConv | ops.MaxPool | ops.AveragePool):
        item_bytes = site.output.dtype.itemsize
        pixel_bytes = site.output.shape[-1] * item_bytes
        return (raster_overlap(op.window, site.input.shape, pixel_bytes, item_bytes=item_bytes),)
    return ()
