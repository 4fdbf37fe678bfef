"""A fully cached `tinykiln build`, whole process, against an empty flow with as many tasks.

Both talk to one running server. Needs TINYKILN_CORPUS and the Arm tools. Exits with 1 if the
ratio of the median wall times is over the target.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

TARGET_RATIO = 1.5
EMPTY_FLOW = """
import sys
from prefect import flow, task

@task
def nothing(number):
    return None

@flow
def empty(count):
    for future in [nothing.submit(number) for number in range(count)]:
        future.result()

empty(int(sys.argv[1]))
"""


def timed(command: Sequence[str | Path]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(done.stderr)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(folder: Path, corpus: Path, rounds: int) -> float:
    build: list[str | Path] = [Path(sys.executable).with_name("tinykiln"), "build"]
    build += ["--model", corpus / "onnx/dscnn.onnx", "--out", folder / "bundle"]
    build += ["--data", corpus / "data/fashion_train_6000.npz"]
    build += ["--test-data", corpus / "data/fashion_test.npz"]
    build += ["--set", "preprocess=[{step: scale, divisor: 255}]"]
    build += ["--target", "host", "--target", "cortex-m4"]

    def stages() -> list[bool]:
        run = json.loads((folder / "bundle/run.json").read_bytes())
        return [stage["cached"] for stage in run["stages"]]

    timed(build)
    (folder / "empty.py").write_text(EMPTY_FLOW)
    empty: list[str | Path] = [sys.executable, folder / "empty.py", str(len(stages()))]
    timed(empty)
    samples: dict[str, list[tuple[float, float]]] = {"cached build": [], "empty flow": []}
    for _ in range(rounds):
        for name, command in zip(samples, (build, empty), strict=True):
            time.sleep(3)  # The server is still writing down the last run.
            samples[name].append(timed(command))
        if not all(stages()):
            sys.exit("A step was not cached.")

    print(f"{len(stages())} tasks, median of {rounds} alternating runs")
    walls = []
    for name, times in samples.items():
        wall, cpu = (statistics.median(column) for column in zip(*times, strict=True))
        print(f"{name:<14}{wall:6.2f} s wall {cpu:6.2f} s CPU")
        walls.append(wall)
    return walls[0] / walls[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    if not (corpus := os.environ.get("TINYKILN_CORPUS")):
        sys.exit("Set TINYKILN_CORPUS to the corpus folder.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(PREFECT_HOME=f"{folder}/prefect", TINYKILN_HOME=f"{folder}/home")
        from tinykiln.runtime.server import local_server  # Prefect reads its home on import.

        with local_server() as server:
            os.environ["PREFECT_API_URL"] = server.url
            ratio = compare(Path(folder), Path(corpus).resolve(), rounds)
    print(f"ratio {ratio:.2f}; the target is at most {TARGET_RATIO}")
    return int(ratio > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
