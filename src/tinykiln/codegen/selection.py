"""Which kernel runs a node: the cheapest that a backend offers, or else the portable one."""

from tinykiln.codegen.backends import dsp, helium
from tinykiln.codegen.kernel import Backend, Isa, Kernel, Optimize, Overlap
from tinykiln.codegen.overlap import raster_overlap
from tinykiln.ir import KernelCall, Op, Site

BACKENDS: dict[Isa, tuple[Backend, ...]] = {
    "portable": (),
    "dsp": (dsp.candidates,),
    "helium": (helium.candidates, dsp.candidates),
}


def choose_kernel(op: Op, site: Site, isa: Isa, optimize: Optimize) -> Kernel:
    if offered := [kernel for backend in BACKENDS[isa] for kernel in backend(op, site, optimize)]:
        return min(offered, key=cost)
    call = op.lower(site)
    return Kernel(call, overlaps=_portable_overlaps(op, site, call))


def cost(kernel: Kernel) -> float:
    """An estimate of the instructions that the layer executes."""
    written = (each for routine in kernel.routines for each in routine.instructions)
    return kernel.c_instructions + sum(instruction.times for instruction in written)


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
