"""Add, subtract, multiply, clamp and table look-up. They read and write no byte too many."""

from collections.abc import Callable

import numpy as np

from tinykiln import ops
from tinykiln.codegen.backends.helium.requantize import clamp, narrow, rescale
from tinykiln.codegen.backends.helium.vector import VECTOR_BYTES, Pointer, VectorAssembly
from tinykiln.codegen.kernel import Kernel, Overlap
from tinykiln.ir import INT8_MIN, KernelCall, Site, fixed_point
from tinykiln.ops.arithmetic import SUM_HEADROOM_BITS
from tinykiln.ops.common import loop_fields, strides
from tinykiln.ops.lookup import EVERY_INT8

HALFWORDS = 8
OPERANDS, TOTALS = ("q2", "q3"), ("q0", "q1")
HALF = fixed_point.quantize_multiplier(0.5)


def binary_kernel(op: ops.Add | ops.Sub | ops.Mul, site: Site) -> Kernel | None:
    """None where broadcasting takes more than two loops."""
    loops = loop_fields(site.output.shape, *(strides(x.shape) for x in site.inputs))
    sizes, *steps = np.array(list(loops.values())).tolist()
    *outer, rows, columns = sizes
    if max(outer) > 1:
        return None
    asm = VectorAssembly(spare=[f"r{number}" for number in range(5, 13)])
    inputs, out = (Pointer(asm, "r0"), Pointer(asm, "r1")), Pointer(asm, "r2")
    grid = site.output.int8_grid
    low, high = op.activation.int8_range(grid)

    def compute(count: int, masked: bool) -> None:
        for vector, pointer, step in zip(OPERANDS, inputs, steps, strict=True):
            if step[-1]:
                pointer.load(vector, lanes=HALFWORDS, masked=masked)
                pointer.advance(count)
            else:
                asm("ldrsb", "r4", f"[{pointer.register}]")
                asm("vdup.16", vector, "r4")
        for vector, x in zip(OPERANDS, site.inputs, strict=True):
            asm("vadd.i16", vector, vector, asm.scalar(-x.int8_grid.zero_point))
        factor = _multiply(asm, op, site) if isinstance(op, ops.Mul) else _add(asm, op, site)
        rescale(asm, TOTALS, factor, negatives=low < grid.zero_point)
        narrow(asm, TOTALS, grid.zero_point, low, high)
        out.store(TOTALS[0], lanes=HALFWORDS, masked=masked)
        out.advance(count)

    with asm.repeat(rows, "r3"):
        _each_vector(asm, columns, HALFWORDS, compute)
        for pointer, step in zip(inputs, steps, strict=True):
            pointer.advance(step[-2] - columns * step[-1] if rows > 1 else 0)
    parameters = "const int8_t *first", "const int8_t *second", "int8_t *out"
    call = KernelCall("helium_binary", {"run": asm.routine("tk_helium_binary", parameters)})
    overlaps = tuple(Overlap(in_place=x.shape == site.output.shape) for x in site.inputs)
    return Kernel(call, overlaps=overlaps)


def lookup_kernel(op: ops.Lookup, site: Site) -> Kernel:
    """A gather is slow for a vector instruction, but faster than sixteen scalar look-ups."""
    asm = VectorAssembly()
    x, out, entries = Pointer(asm, "r0"), Pointer(asm, "r1"), "r2"
    table = op.table(site)
    clamps = isinstance(op, ops.Clamp)

    def compute(_count: int, masked: bool) -> None:
        if clamps:
            clamp(asm, x.load("q0", masked=masked), "q1", int(table[0]), int(table[-1]))
        else:
            asm("vldrb.u8", "q0", f"[{entries}, {x.load('q1', masked=masked)}]")
        out.store("q0", masked=masked)
        x.advance()
        out.advance()

    _each_vector(asm, site.output.size, VECTOR_BYTES, compute)
    parameters = "const int8_t *in", "int8_t *out", "const int8_t *table"
    fields: dict[str, object] = {"run": asm.routine("tk_helium_lookup", parameters)}
    if not clamps:
        fields["table"] = np.roll(table, INT8_MIN)
    return Kernel(KernelCall("helium_lookup", fields), overlaps=(Overlap(in_place=True),))


def _each_vector(
    asm: VectorAssembly, size: int, lanes: int, compute: Callable[[int, bool], None]
) -> None:
    """A loop around `compute(elements, masked)`, and once more with a mask for those left."""
    whole, rest = divmod(size, lanes)
    if whole:
        with asm.fast_loop(whole):
            compute(lanes, False)
    if rest:
        asm.constant("lr", rest)
        asm(f"vctp.{8 * VECTOR_BYTES // lanes}", "lr")
        compute(rest, True)


def _multiply(asm: VectorAssembly, op: ops.Mul, site: Site) -> tuple[int, int]:
    """From centred `OPERANDS` to `TOTALS`. Gives the factor that remains to be applied."""
    for half, total in zip("bt", TOTALS, strict=True):
        asm(f"vmull{half}.s16", total, *OPERANDS)
    return op.rescale(site)


def _add(asm: VectorAssembly, op: ops.Add | ops.Sub, site: Site) -> tuple[int, int]:
    """As `_multiply`. The input with the larger scale is halved, which needs no rounding."""
    *factors, output_factor = op.rescale(site)
    halved = factors.index(HALF)
    other, (multiplier, shift) = OPERANDS[1 - halved], factors[1 - halved]
    steps = EVERY_INT8 - site.inputs[1 - halved].int8_grid.zero_point
    scaled = fixed_point.high_multiply(steps << SUM_HEADROOM_BITS, multiplier)
    ties = shift < 0 and (scaled[scaled < 0] % (1 << -shift) == 1 << -shift - 1).any()

    asm("vshl.i16", other, other, SUM_HEADROOM_BITS - 16)
    for half, total in zip("bt", TOTALS, strict=True):
        asm(f"vshll{half}.s16", total, other, 16)
    rescale(asm, TOTALS, (multiplier, shift), negatives=bool(ties))
    subtracts = isinstance(op, ops.Sub)
    gain = (-1 if subtracts and halved == 1 else 1) << SUM_HEADROOM_BITS - 1
    for half, total in zip("bt", TOTALS, strict=True):
        if subtracts and halved == 0:
            asm("vneg.s32", total, total)
        asm(f"vmovl{half}.s16", other, OPERANDS[halved])
        asm("vmla.s32", total, other, asm.scalar(gain))
    return output_factor
