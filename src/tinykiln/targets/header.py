"""A library's interface, read from its own header so that a bundle needs nothing else."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from tinykiln.base.errors import CheckError
from tinykiln.ir import Array


@dataclass(frozen=True)
class Header:
    name: str
    arena_bytes: int
    layer_count: int
    input_bytes: tuple[int, ...]
    output_bytes: tuple[int, ...]
    is_float: bool
    functions: tuple[str, ...]

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        path = folder / f"{name}.h"
        if not path.is_file():
            raise CheckError(f"There is no {path.name} in {folder}. Build the bundle again.")
        text = re.sub(r"/\*.*?\*/", "", path.read_text("utf-8", errors="replace"), flags=re.DOTALL)
        macros = dict(re.findall(rf"^#define {name.upper()}_(\w+) +\(?(\d+)", text, re.MULTILINE))
        if not {"ARENA_BYTES", "LAYER_COUNT", "INPUT_0_BYTES", "OUTPUT_0_BYTES"} <= set(macros):
            raise CheckError(f"{path} lacks the model's sizes. Build the bundle again.")

        def sizes(kind: str) -> tuple[int, ...]:
            count = sum(bool(re.fullmatch(rf"{kind}_\d+_BYTES", macro)) for macro in macros)
            return tuple(int(macros[f"{kind}_{index}_BYTES"]) for index in range(count))

        return cls(
            name,
            int(macros["ARENA_BYTES"]),
            int(macros["LAYER_COUNT"]),
            sizes("INPUT"),
            sizes("OUTPUT"),
            is_float="INPUT_0_SCALE" not in macros,
            functions=tuple(re.findall(rf"^\w+ ({name}_\w+)\(", text, re.MULTILINE)),
        )

    @property
    def takes_raw_input(self) -> bool:
        return f"{self.name}_set_raw_input" in self.functions

    @property
    def scores_anomalies(self) -> bool:
        return f"{self.name}_anomaly_score" in self.functions

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype("<f4" if self.is_float else "i1")

    @property
    def float_values(self) -> int:
        """The most that one call takes or gives. The anomaly score takes all inputs at once."""
        inputs = sum(self.input_bytes) if self.scores_anomalies else max(self.input_bytes)
        return max(inputs, *self.output_bytes) // self.dtype.itemsize

    def split(self, rows: list[bytes], sizes: tuple[int, ...], dtype: str = "") -> list[Array]:
        """One `[samples, elements]` array for each port, from each sample's ports end to end."""
        ends = np.cumsum(sizes) // self.dtype.itemsize
        values = np.frombuffer(b"".join(rows), dtype or self.dtype).reshape(len(rows), ends[-1])
        return [part.copy() for part in np.split(values, ends[:-1], axis=1)]
