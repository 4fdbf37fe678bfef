"""Applies local rules to a graph until none of them changes it."""

from collections import Counter
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from tinykiln.ir import Array, Graph, Node, Op, Tensor

Kind = TypeVar("Kind", bound=Op)


def altered(op: Kind, **fields: object) -> Kind:
    """`dataclasses.replace` for any operator: each is a dataclass, though their bases are not."""
    return cast(Kind, replace(cast(Any, op), **fields))


def fresh_name(name: str, taken: Container[str]) -> str:
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate


class Editor:
    """The nodes visited so far. A rule may look back from the current node, and replace it.

    Nodes that lose their last reader are dropped at once, so that `sole` stays true.
    """

    def __init__(self, graph: Graph) -> None:
        self.tensors = dict(graph.tensors)
        self._graph = graph
        self._nodes: dict[str, Node] = {}
        self._aliases: dict[str, str] = {}
        self._uses = Counter(port.tensor for port in graph.outputs)
        for node in reversed(graph.nodes):
            if self._uses[node.output]:
                self._uses.update(node.inputs)

    def producer(self, tensor: str, kind: type[Kind]) -> tuple[Node, Kind] | None:
        """The node that writes `tensor`, and its operator, if that is of the given kind."""
        node = self._nodes.get(tensor)
        return (node, node.op) if node is not None and isinstance(node.op, kind) else None

    def sole(self, tensor: str, kind: type[Kind]) -> tuple[Node, Kind] | None:
        """As `producer`, if nothing else reads `tensor`, so that the node may be changed."""
        return self.producer(tensor, kind) if self._uses[tensor] == 1 else None

    def is_input(self, tensor: str) -> bool:
        return any(port.tensor == tensor for port in self._graph.inputs)

    def constant(self, name: str, values: Array) -> str:
        name = fresh_name(f"{name}/constant", self.tensors)
        self.tensors[name] = Tensor(values.shape, None, np.ascontiguousarray(values, np.float32))
        return name

    def insert(self, name: str, op: Op, *inputs: str, like: str | None = None) -> str:
        """Add a node ahead of the current one, on the grid of `like` or of its first input."""
        output = fresh_name(name, self.tensors)
        shape = op.shape(*(self.tensors[tensor].shape for tensor in inputs))
        self.tensors[output] = Tensor(shape, self.tensors[like or inputs[0]].grid)
        self._nodes[output] = Node(name, op, inputs, output)
        self._uses.update(inputs)
        return output

    def replace(self, node: Node, name: str, op: Op, *inputs: str) -> bool:
        """Compute the current node's output in another way. Returns True, as a rule must."""
        self._uses.update(inputs)
        self._drop(node)
        self._nodes[node.output] = Node(name, op, inputs, node.output)
        return True

    def bypass(self, node: Node, tensor: str) -> bool:
        """Let the current node's readers read `tensor`. Returns True, as a rule must."""
        self._aliases[node.output] = tensor
        self._uses[tensor] += self._uses.pop(node.output)
        self._drop(node)
        return True

    def sweep(self, rules: "tuple[Rule, ...]") -> tuple[Graph, bool]:
        changed = False
        for original in self._graph.nodes:
            if self._uses[original.output]:
                inputs = tuple(self._aliases.get(name, name) for name in original.inputs)
                node = self._nodes[original.output] = replace(original, inputs=inputs)
                changed |= any(rule(self, node) for rule in rules)
        outputs = tuple(
            replace(port, tensor=self._aliases.get(port.tensor, port.tensor))
            for port in self._graph.outputs
        )
        tensors = {
            name: tensor
            for name, tensor in self.tensors.items()
            if self._uses[name] or self.is_input(name)
        }
        nodes = tuple(self._nodes.values())
        return replace(self._graph, nodes=nodes, tensors=tensors, outputs=outputs), changed

    def _drop(self, node: Node) -> None:
        dead = [self._nodes.pop(node.output)]
        while dead:
            for name in dead.pop().inputs:
                self._uses[name] -= 1
                if not self._uses[name] and name in self._nodes:
                    dead.append(self._nodes.pop(name))


Rule = Callable[[Editor, Node], bool]
"""Returns whether it changed the node."""


def rewrite(graph: Graph, *rules: Rule) -> Graph:
    """Each node gets the first rule that fits, in sweeps until none does. Dead nodes go."""
    changed = True
    while changed:
        graph, changed = Editor(graph).sweep(rules)
    return graph
