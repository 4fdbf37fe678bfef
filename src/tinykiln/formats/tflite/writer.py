"""A graph as a TFLite file whose inputs and outputs are the arena's, byte for byte."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from tinykiln.formats.tflite.ends import OUR_DESCRIPTION
from tinykiln.formats.tflite.flatbuffer import FileModel, FileOperator, FileTensor, serialize
from tinykiln.ir import Graph, Grid, Op, Shape, Site, Tensor, Weights
from tinykiln.ops import Reshape


def write_tflite(graph: Graph) -> bytes:
    """Ports keep their names, in the signature too, and every other tensor takes its layer's."""
    graph.require_stateless("The TFLite export")
    out = _Writer()
    indices = {}
    for port in graph.inputs:
        indices[port.tensor] = out.tensor(graph.tensors[port.tensor])
        out.rename(indices[port.tensor], port.name)
    for node in graph.nodes:
        out.layer, site = node.name, graph.site(node)
        for name, tensor in zip(node.inputs, site.inputs, strict=True):
            if name not in indices:
                indices[name] = out.tensor(tensor)
        results = node.op.all_to_tflite(out, site, *(indices[x] for x in node.inputs))
        indices |= zip(node.outputs, results, strict=True)
        for position, index in enumerate(results):
            out.rename(index, f"{node.name}/{position}" if position else node.name)
    ports = [indices[port.tensor] for port in graph.inputs]
    for port in graph.outputs:
        index = indices[port.tensor]
        if index in ports:
            index = out.apply(Reshape(graph.tensors[port.tensor].shape), index)
        out.rename(index, port.name)
        ports.append(index)
    inputs, outputs = ports[: len(graph.inputs)], ports[len(graph.inputs) :]
    named_inputs, named_outputs = (
        {out.tensors[index].name: index for index in side}
        for side in (inputs, [outputs[graph.scored_output], *outputs])
    )
    model = FileModel(out.tensors, out.operators, inputs, outputs, named_inputs, named_outputs)
    return serialize(replace(model, description=OUR_DESCRIPTION))


class _Writer:
    """An `ir.TfliteWriter`."""

    def __init__(self) -> None:
        self.tensors: list[FileTensor] = []
        self.operators: list[FileOperator] = []
        self.layer = ""
        self._described: dict[int, Tensor] = {}

    def _add(self, shape: Shape, dtype: np.dtype[Any], **fields: Any) -> int:
        name = f"{self.layer}:{len(self.tensors)}"
        self.tensors.append(FileTensor(name, shape, dtype.name.upper(), **fields))
        return len(self.tensors) - 1

    def rename(self, index: int, name: str) -> None:
        self.tensors[index] = replace(self.tensors[index], name=name)

    def tensor(self, tensor: Tensor) -> int:
        fields: dict[str, Any] = {"data": tensor.constant}
        if tensor.grid is not None:
            fields["scales"] = np.array([tensor.grid.scale])
            fields["zero_points"] = np.array([tensor.grid.zero_point])
        index = self._add((1, *tensor.shape), tensor.dtype, **fields)
        self._described[index] = tensor
        return index

    def integers(self, values: npt.ArrayLike) -> int:
        data = np.asarray(values, dtype=np.int32)
        return self._add(data.shape, data.dtype, data=data)

    def scalar(self, value: float, grid: Grid | None) -> int:
        data = np.asarray(value, dtype=np.float32) if grid is None else grid.quantize(value)
        return self.tensor(Tensor((), grid, data))

    def weights(self, weights: Weights, source: Grid | None, axis: int = 0) -> tuple[int, int]:
        values, bias = weights.values.swapaxes(0, axis), weights.bias
        value_fields: dict[str, Any] = {"data": values}
        bias_fields: dict[str, Any] = {"data": bias}
        if weights.scales is not None and source is not None:
            zeros = np.zeros(len(weights.scales))
            value_fields |= {"scales": weights.scales, "zero_points": zeros, "axis": axis}
            bias_fields |= {"scales": weights.scales * source.scale, "zero_points": zeros}
        return (
            self._add(values.shape, values.dtype, **value_fields),
            self._add(bias.shape, bias.dtype, **bias_fields),
        )

    def operator(self, code: str, inputs: Sequence[int], output: Tensor, **options: Any) -> int:
        index = self.tensor(output)
        self.operators.append(FileOperator(code, tuple(inputs), (index,), options))
        return index

    def apply(self, op: Op, *inputs: int) -> int:
        operands = tuple(self._described[index] for index in inputs)
        output = Tensor(op.shape(*(x.shape for x in operands)), operands[0].grid)
        return op.to_tflite(self, Site(operands, (output,)), *inputs)
