"""Kernels for the DSP instructions of Cortex-M4, M7 and M33, as assembly written for each shape."""

from collections.abc import Iterator

from tinykiln import ops
from tinykiln.codegen.backends.dsp.convolution import convolution_kernel, dense_kernel
from tinykiln.codegen.backends.dsp.depthwise import depthwise_kernel
from tinykiln.codegen.backends.dsp.elementwise import lookup_kernel, product_kernel, sum_kernel
from tinykiln.codegen.backends.dsp.pooling import mean_kernel, pool_kernel
from tinykiln.codegen.kernel import Kernel, Optimize
from tinykiln.ir import Op, Site


def candidates(op: Op, site: Site, optimize: Optimize) -> Iterator[Kernel]:
    if site.precisions == {"int8"} and (kernel := _int8_kernel(op, site, optimize)):
        yield kernel


def _int8_kernel(op: Op, site: Site, optimize: Optimize) -> Kernel | None:
    match op:
        case ops.Dense():
            return dense_kernel(op, site, optimize)
        case ops.DepthwiseConv() if site.input.shape[2] > 1:
            return depthwise_kernel(op, site, optimize)
        case ops.Conv() | ops.DepthwiseConv():
            return convolution_kernel(op, site, optimize)
        case ops.Add() | ops.Sub():
            return sum_kernel(op, site, optimize)
        case ops.Mul():
            return product_kernel(op, site, optimize)
        case ops.Lookup():
            return lookup_kernel(op.table(site), site.output.size, optimize)
        case ops.MaxPool() | ops.AveragePool():
            return pool_kernel(op, site)
        case ops.Mean():
            return mean_kernel(op, site)
    return None
