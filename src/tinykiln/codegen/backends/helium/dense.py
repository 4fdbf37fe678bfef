"""A matrix times one vector. Every weight is used once, so each costs a load and a multiply."""

import numpy as np

from tinykiln.codegen.backends.helium.requantize import ChannelScales, in_lanes, interleave
from tinykiln.codegen.backends.helium.vector import VECTOR_BYTES, VECTORS, Pointer, VectorAssembly
from tinykiln.codegen.backends.integer_layer import FoldedLayer
from tinykiln.codegen.kernel import Kernel, Optimize
from tinykiln.ir import Array, KernelCall

SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
"""`vmlava` sums the products of 16 bytes, and only into an even register."""
SUM_LIST = "{" + ", ".join(SUMS) + "}"
BLOCK = len(SUMS)
UNROLLED_STEPS: dict[Optimize, int] = {"speed": 8, "size": 1}
PARAMETERS = ("const int8_t *in", "int8_t *out", "const uint32_t *constants")


def dense_kernel(layer: FoldedLayer, optimize: Optimize) -> Kernel:
    scales = ChannelScales(layer, BLOCK)
    weights = in_steps(layer.weights)
    steps = weights.shape[1]
    constants = interleave(
        scales.bias, in_lanes(weights, BLOCK).swapaxes(1, 2), *scales.tables.values()
    )
    asm = VectorAssembly(spare=("r11",), borrowed="r0", frame_bytes=4 * BLOCK)
    _write_blocks(asm, layer.channels, steps, scales, UNROLLED_STEPS[optimize])
    fields = {"run": asm.routine("tk_helium_dense", PARAMETERS), "constants": constants}
    return Kernel(
        KernelCall("helium_dense", fields),
        floor_instructions=layer.channels * steps * 2,
        reads_past_bytes=-layer.weights.shape[1] % VECTOR_BYTES,
    )


def in_steps(weights: Array) -> Array:
    """[channels, taps] as [channels, vectors, 16]. The zeros at the end cancel what they meet."""
    padded = np.pad(weights, ((0, 0), (0, -weights.shape[1] % VECTOR_BYTES)))
    return padded.reshape(len(weights), -1, VECTOR_BYTES)


def _write_blocks(
    asm: VectorAssembly, channels: int, steps: int, scales: ChannelScales, unroll: int
) -> None:
    stream, x, out = Pointer(asm, "r3"), Pointer(asm, "r5"), Pointer(asm, "r1")
    channels_left, turns_left = "r7", "r9"
    asm("mov", x.register, "r0")
    asm("mov", stream.register, "r2")
    held = VECTORS[3:][:steps] if unroll > 1 and channels > BLOCK else ()
    for vector in held:
        x.load(vector)
    x.advance()

    def multiply(inputs: str) -> None:
        for total in SUMS:
            asm("vmlava.s8", total, inputs, stream.load("q1"))

    def multiply_next(count: int) -> None:
        for _ in range(count):
            multiply(x.load("q0"))
        stream.advance()
        x.advance()

    asm.constant(channels_left, channels)
    with asm.countdown(channels_left, channels, BLOCK):
        asm("ldm", f"{stream.register}!", SUM_LIST)
        for vector in held:
            multiply(vector)
        stream.advance()
        asm.unrolled(steps - len(held), unroll, turns_left, multiply_next)
        x.advance((len(held) - steps) * VECTOR_BYTES)

        asm("stm", "sp", SUM_LIST)
        asm("vldrw.u32", "q0", "[sp]")
        asm("vldrw.u32", "q1", f"[sp, #{VECTOR_BYTES}]")
        scales.finish(asm, ("q0", "q1"), lambda t, _: stream.load("q2", lanes=scales.lanes(t)))
        stream.advance()
        if channels % BLOCK:
            asm("vctp.16", channels_left)
        out.store("q0", lanes=BLOCK, masked=channels % BLOCK > 0)
        out.advance()
