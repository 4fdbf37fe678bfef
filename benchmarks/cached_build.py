"""A fully cached `tinykiln build`, whole process, against an empty flow with as many tasks.

Both talk to one running server. Needs TINYKILN_CORPUS and the Arm tools. Exits with 1 if the
ratio of the median wall times is over the target.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import cached_stages, corpus, dscnn_build, own_server

TARGET_RATIO = 1.2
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


def compare(folder: Path, models: Path, rounds: int) -> float:
    out = folder / "bundle"
    build = dscnn_build(models, out)
    timed(build)
    (folder / "empty.py").write_text(EMPTY_FLOW)
    empty: list[str | Path] = [sys.executable, folder / "empty.py", str(len(cached_stages(out)))]
    timed(empty)
    samples: dict[str, list[tuple[float, float]]] = {"cached build": [], "empty flow": []}
    for _ in range(rounds):
        for name, command in zip(samples, (build, empty), strict=True):
            time.sleep(3)  # The server is still writing down the last run.
            samples[name].append(timed(command))
        if not all(cached_stages(out)):
            sys.exit("A step was not cached.")

    print(f"{len(cached_stages(out))} tasks, median of {rounds} alternating runs")
    walls = []
    for name, times in samples.items():
        wall, cpu = (statistics.median(column) for column in zip(*times, strict=True))
        print(f"{name:<14}{wall:6.2f} s wall {cpu:6.2f} s CPU")
        walls.append(wall)
    return walls[0] / walls[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds, models = parser.parse_args().rounds, corpus()
    with own_server() as folder:
        ratio = compare(folder, models, rounds)
    print(f"ratio {ratio:.2f}; the target is at most {TARGET_RATIO}")
    return int(ratio > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
