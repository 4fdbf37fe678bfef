"""Which kernel runs a node: the first that a backend offers, or else the portable one."""

from tinykiln.codegen.backends import dsp, helium
from tinykiln.codegen.kernel import Backend, Isa, Kernel, Optimize, Overlap
from tinykiln.codegen.overlap import raster_overlap
from tinykiln.ir import KernelCall, Op, Site

BACKENDS: dict[Isa, tuple[Backend, ...]] = {
    "portable": (),
    "dsp": (dsp.kernel_for,),
    "helium": (helium.kernel_for, dsp.kernel_for),
}


def choose_kernel(op: Op, site: Site, isa: Isa, optimize: Optimize) -> Kernel:
    if all(tensor.precision == "int8" for tensor in site.tensors):
        for backend in BACKENDS[isa]:
            if (kernel := backend(op, site, optimize)) is not None:
                return kernel
    call = op.lower(site)
    return Kernel(call, overlaps=_portable_overlaps(op, site, call))


def _portable_overlaps(op: Op, site: Site, call: KernelCall) -> tuple[Overlap, ...]:
    if op.is_elementwise:
        y = site.output
        return tuple(
            Overlap(in_place=(x.shape, x.dtype) == (y.shape, y.dtype)) for x in site.inputs
        )
    if call.raster:
        item_bytes = site.output.dtype.itemsize
        pixel_bytes = site.output.shape[-1] * item_bytes
        return (raster_overlap(call.raster, site.input.shape, pixel_bytes, item_bytes=item_bytes),)
    return ()
