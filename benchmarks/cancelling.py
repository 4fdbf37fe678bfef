"""How long a step inside one long LAPACK call outlives the cancelling of its run.

Exits with 1 if any round is over the target.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from benchmarks.harness import TINYKILN, own_server

TARGET_SECONDS = 2.0
# Few samples of many features: the fit is nearly all one eigendecomposition, of about a minute.
CONFIG = """
data: {random: {inputs: {shape: [8000]}, samples: 100}}
preprocess: {step: zca, regularization: 0.000001}
"""
BUSY_CPU_SECONDS = 8


def busy_process(run: psutil.Process) -> psutil.Process:
    """Waits until the run, or a descendant, has computed for long enough to be inside the call."""
    while run.status() != psutil.STATUS_ZOMBIE:
        for each in (run, *run.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                if each.cpu_times().user > BUSY_CPU_SECONDS:
                    return each
        time.sleep(0.1)
    sys.exit("The run ended before it could be cancelled.")


def cancel_once(folder: Path, api: httpx.Client) -> tuple[float, float]:
    """The seconds until the computing process is gone, and until the command has ended."""
    command = [*TINYKILN, "prepare", folder / "zca.yaml", "--out", folder / "prepared"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as run:
        step = busy_process(psutil.Process(run.pid))
        running = {"flow_runs": {"state": {"type": {"any_": ["RUNNING"]}}}}
        (flow_run,) = api.post("flow_runs/filter", json=running).json()
        started = time.perf_counter()
        api.post(f"flow_runs/{flow_run['id']}/set_state", json={"state": {"type": "CANCELLING"}})
        while step.is_running() and run.poll() is None:
            time.sleep(0.01)
        gone = time.perf_counter() - started
    return gone, time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with (
        own_server() as folder,
        httpx.Client(base_url=os.environ["PREFECT_API_URL"], trust_env=False) as api,
    ):
        (folder / "zca.yaml").write_text(CONFIG)
        slowest = 0.0
        for _ in range(rounds):
            step, command = cancel_once(folder, api)
            slowest = max(slowest, step)
            print(f"the step ended after {step:.2f} s, and the command after {command:.2f} s")
    print(f"slowest {slowest:.2f} s; the target is at most {TARGET_SECONDS:g}")
    return int(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
