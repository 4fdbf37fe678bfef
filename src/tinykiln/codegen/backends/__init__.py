"""The kernels of each instruction set, with their Python beside their C."""
