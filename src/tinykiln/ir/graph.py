"""Graphs: frozen values that passes map to new ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.ir.operator import Op
from tinykiln.ir.tensor import Array, Shape, Site, Tensor


@dataclass(frozen=True, eq=False)
class Node:
    """One layer. `name` is the user's own text; inputs and outputs are keys of `Graph.tensors`."""

    name: str
    op: Op
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def output(self) -> str:
        """Of a node that is known to have just one."""
        (only,) = self.outputs
        return only


@dataclass(frozen=True)
class Port:
    """An input or output as the source model has it, and the tensor that holds it here.

    The tensor's elements are the source's, transposed by `order`. Neither `shape` nor `order`
    counts the batch axis: an ONNX image has shape (C, H, W) and order (1, 2, 0).
    """

    name: str
    tensor: str
    shape: Shape
    order: tuple[int, ...]
    batch: int | str | None = "batch"
    """The source's leading axis: its size, its symbolic name, or None where there is none."""
    alias: str = ""
    """The name of a TFLite file's tensor, where the file's signature gives it another."""

    def to_tensor(self, batch: Array, tensor: Tensor) -> Array:
        """Rearrange a batch from the source's axis order to the tensor's."""
        moved = batch.reshape(-1, *self.shape).transpose(0, *(axis + 1 for axis in self.order))
        return np.ascontiguousarray(moved).reshape(-1, *tensor.shape)

    def to_source(self, batch: Array) -> Array:
        """The inverse of `to_tensor`."""
        moved = batch.reshape(-1, *(self.shape[axis] for axis in self.order))
        back = (self.order.index(axis) + 1 for axis in range(len(self.order)))
        return np.ascontiguousarray(moved.transpose(0, *back))


@dataclass(frozen=True, eq=False)
class State:
    """What one call leaves for the next: it finds in `read` what the last call put in `written`.

    Both are keys of `Graph.tensors`, of one shape and grid.
    """

    name: str
    read: str
    written: str
    initial: Array | None = None
    """What the first call finds, as a constant of that tensor would be held. By default, 0.0."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in execution order. Either every tensor has a grid, of any type, or none has."""

    nodes: tuple[Node, ...]
    tensors: Mapping[str, Tensor]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    scored_output: int = 0
    """The index in `outputs` of the one that the model's author declared first."""
    states: tuple[State, ...] = ()

    @property
    def is_quantized(self) -> bool:
        return all(self.tensors[port.tensor].grid is not None for port in self.inputs)

    @property
    def macs(self) -> int:
        return sum(node.op.macs(self.site(node)) for node in self.nodes)

    def site(self, node: Node) -> Site:
        look_up = self.tensors.__getitem__
        return Site(tuple(map(look_up, node.inputs)), tuple(map(look_up, node.outputs)))

    def with_states_as_ports(self) -> Graph:
        """One call, with no memory: each state is one more input and one more output, in order."""

        def port(name: str, tensor: str) -> Port:
            shape = self.tensors[tensor].shape
            return Port(name, tensor, shape, tuple(range(len(shape))))

        return replace(
            self,
            inputs=self.inputs + tuple(port(s.name, s.read) for s in self.states),
            outputs=self.outputs + tuple(port(f"{s.name}/next", s.written) for s in self.states),
            states=(),
        )

    def require_stateless(self, what: str) -> None:
        """For code that takes each sample alone, and would otherwise lose the states unseen."""
        if self.states:
            names = ", ".join(repr(state.name) for state in self.states)
            raise ValueError(f"{what} takes no graph with states, and this one has {names}")

    def readers(self, tensor: str) -> list[Node]:
        return [node for node in self.nodes if tensor in node.inputs]

    def encode_inputs(self, batches: list[Array]) -> list[Array]:
        """Float batches as the source model takes them → as the arena holds them."""
        encoded = []
        for port, batch in zip(self.inputs, batches, strict=True):
            tensor = self.tensors[port.tensor]
            values = port.to_tensor(np.asarray(batch, dtype=np.float32), tensor)
            encoded.append(values if tensor.grid is None else tensor.grid.quantize(values))
        return encoded

    def decode_outputs(self, batches: list[Array]) -> list[Array]:
        """Batches as the arena holds them → float, as the source model gives them."""
        decoded = []
        for port, batch in zip(self.outputs, batches, strict=True):
            grid = self.tensors[port.tensor].grid
            decoded.append(port.to_source(batch if grid is None else grid.dequantize(batch)))
        return decoded
