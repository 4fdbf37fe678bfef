"""Holding a target's answers against the golden vectors, and saying where they part."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinykiln.base.errors import CheckError
from tinykiln.golden.vectors import Vectors
from tinykiln.ir import Array
from tinykiln.targets.header import Header
from tinykiln.targets.protocol import Action, Answer
from tinykiln.targets.runner import name_layer

_RAW_INPUT_STEPS = 1
"""The C preprocesses in float32 and in its own order, which can tip a value across a rounding."""
_WAY_FORWARD = "Build again if its files were edited; if not, suspect the compiler or its flags."


@dataclass(frozen=True, eq=False)
class Comparison:
    target: str
    header: Header
    vectors: Vectors

    def check_same_model(self) -> None:
        header, vectors = self.header, self.vectors
        if (
            not vectors.is_of_compiled_model
            or header.layer_count != len(vectors.description.layer_names)
            or list(header.output_bytes) != [batch[0].nbytes for batch in vectors.outputs]
            or (header.takes_raw_input and not vectors.raw_inputs)
        ):
            raise CheckError(
                f'The library of target "{self.target}" and the golden vectors come from different '
                "builds. Build again."
            )

    def check(self, action: Action, answers: Sequence[Answer]) -> None:
        """`answers` are all those to one kind of request. Raises `CheckError` on a difference."""
        header, vectors = self.header, self.vectors
        rows = [answer.data for answer in answers]
        match action:
            case Action.RUN | Action.RUN_LAYER:
                if action is Action.RUN_LAYER:
                    self._check_layers(np.stack([answer.layers for answer in answers]))
                self._check_ports(action, header.split(rows, header.output_bytes), vectors.outputs)
            case Action.SET_INPUT:
                self._check_ports(action, header.split(rows, header.input_bytes), vectors.inputs)
            case Action.SET_RAW_INPUT:
                found = header.split(rows, header.input_bytes)
                self._check_ports(action, found, vectors.raw_results, _RAW_INPUT_STEPS)
            case Action.GET_OUTPUT:
                found = header.split(rows, header.output_bytes, "<f4")
                self._check_ports(action, found, vectors.source_outputs)
            case Action.SELF_TEST:
                self._check_self_test(*struct.unpack("<3i", rows[0]))

    def _check_layers(self, layers: Array) -> None:
        golden = self.vectors.layer_checksums
        found = np.ascontiguousarray(layers["checksum"]).view(golden.dtype)
        differs = _beyond(found, golden, self.vectors.allowed_layer_errors()) & (
            layers["bytes"] > 0
        )
        if differs.any():
            layer, vector = np.argwhere(differs.T)[0].tolist()
            description = self.vectors.description
            raise self._failure(
                f"{name_layer(layer, description.layer_names)} is the first that differs, on "
                f"{differs[:, layer].sum()} of {len(differs)} golden vectors, such as vector "
                f"{vector} ({description.reasons[vector]})"
            )

    def _check_ports(
        self, action: Action, found: Sequence[Array], golden: Sequence[Array], steps: int = 0
    ) -> None:
        kind = "input" if action in (Action.SET_INPUT, Action.SET_RAW_INPUT) else "output"
        for index, (batch, wanted) in enumerate(zip(found, golden, strict=True)):
            wanted = wanted.reshape(batch.shape)
            allowed = self.vectors.allowed_error(wanted) if self.header.is_float else steps
            differs = _beyond(batch, wanted, allowed)
            if differs.any():
                vector, element = np.argwhere(differs)[0].tolist()
                within = f" within {allowed:.3g}" if allowed else ""
                raise self._failure(
                    f"after {action.function(self.header.name)} on vector {vector}, element "
                    f"{element} of {kind} {index} is {batch[vector, element]!s}, and should be "
                    f"{wanted[vector, element]!s}{within}"
                )

    def _check_self_test(self, result: int, vector: int, layer: int) -> None:
        if result != 0:
            names = self.vectors.description.layer_names
            place = name_layer(layer, names) if layer >= 0 else "the outputs"
            raise self._failure(f"the self-test in golden/c fails on vector {vector}, at {place}")

    def _failure(self, problem: str) -> CheckError:
        return CheckError(f'Target "{self.target}" failed verification: {problem}. {_WAY_FORWARD}')


def _beyond(found: Array, golden: Array, allowed: Array | float) -> Array:
    """True for NaN as well."""
    with np.errstate(invalid="ignore"):
        return np.asarray(~(np.abs(found.astype(np.float64) - golden) <= allowed))
