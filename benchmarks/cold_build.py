"""`tinykiln build` with an empty store, whole process, its children included.

Needs TINYKILN_CORPUS and the Arm tools.
"""

import argparse
import dataclasses
import os
import statistics
import subprocess
import sys

from benchmarks.harness import cached_stages, corpus, dscnn_build, own_server
from benchmarks.peak_memory import Cost, measure_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, models = parser.parse_args().rounds, corpus()
    with own_server() as folder:
        costs = []
        for number in range(rounds + 1):
            os.environ["TINYKILN_HOME"] = f"{folder}/home-{number}"
            cost = measure_command(
                dscnn_build(models, folder / "bundle"), stdout=subprocess.DEVNULL
            )
            if any(cached_stages(folder / "bundle")):
                sys.exit("A step was cached.")
            if number:  # The first run compiles modules and fills the page cache.
                costs.append(cost)
                print(f"round {number}   {cost}", flush=True)
    columns = zip(*map(dataclasses.astuple, costs), strict=True)
    print(f"median    {Cost(*map(statistics.median, columns))}")


if __name__ == "__main__":
    main()
