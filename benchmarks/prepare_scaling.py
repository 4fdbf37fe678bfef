"""`prepare` at ten times the rows: its time and peak memory, the steps' processes included."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import own_server
from benchmarks.peak_memory import measure
from tinykiln import Pipeline


def images(path: Path, rows: int, rng: np.random.Generator) -> dict[str, Any]:
    x = rng.integers(0, 64, (rows, 1, 28, 28), np.uint8)
    np.savez_compressed(path / "data.npz", x=x, y=rng.integers(0, 10, rows))
    steps = [{"step": "scale", "divisor": 255}, "standardize", "zca"]
    return {"data.path": path / "data.npz", "preprocess": steps}


def table(path: Path, rows: int, rng: np.random.Generator) -> dict[str, Any]:
    values = np.column_stack([rng.standard_normal((rows, 8)), rng.integers(0, 5, rows)])
    np.savetxt(path / "data.csv", values, "%.5g", ",", header="a,b,c,d,e,f,g,h,label", comments="")
    return {"data.path": path / "data.csv", "preprocess": ["standardize"]}


def recordings(path: Path, rows: int, rng: np.random.Generator) -> dict[str, Any]:
    for number in range(20):
        folder = path / "data" / "classes" / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        values = np.column_stack([np.arange(rows // 20), rng.standard_normal((rows // 20, 3))])
        np.savetxt(folder / f"{number}.csv", values, "%.6g", ",", header="time,x,y,z", comments="")
    steps = [{"step": "window", "size": 128, "stride": 32}, "standardize"]
    return {"data.path": path / "data", "preprocess": steps}


CASES: dict[Callable[[Path, int, np.random.Generator], dict[str, Any]], int] = {
    images: 20_000,
    table: 200_000,
    recordings: 200_000,
}


def run(config: dict[str, Any]) -> None:
    from tinykiln.flows.prepare import prepare

    prepare(Pipeline.load(None, config))


def main() -> None:
    os.environ["PREFECT_LOGGING_LEVEL"] = "ERROR"
    with own_server():  # Already up, so that starting one does not flatter the ratios.
        for write, rows in CASES.items():
            costs = []
            for count in (rows, 10 * rows):
                with tempfile.TemporaryDirectory() as name:
                    os.environ["TINYKILN_HOME"] = f"{name}/home"
                    config = write(Path(name), count, np.random.default_rng(0))
                    config["out"] = Path(name, "out")
                    costs.append(measure(run, config, imports=("tinykiln.flows.prepare",)))
                print(f"{write.__name__:11}{count:10,} rows  {costs[-1]}", flush=True)
            small, large = costs
            print(
                f"{'':28}{large.seconds / small.seconds:6.1f}x   "
                f"{large.cpu_seconds / small.cpu_seconds:6.1f}x       "
                f"{large.megabytes / small.megabytes:5.2f}x"
            )


if __name__ == "__main__":
    main()
