"""Time a function, and find its peak memory, in a process of its own. Its children count."""

import multiprocessing
import os
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The process and its children together at their peak, imports included."""

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s  {self.cpu_seconds:6.2f} CPU s  {self.megabytes:5.0f} MB"


def measure(
    function: Callable[..., object], *arguments: Any, imports: tuple[str, ...] = ()
) -> Cost:
    """`imports` are loaded before the clock starts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(_pid).result())
        running, peak = pool.submit(_run, function, arguments, imports), 0.0
        while not wait([running], SAMPLE_SECONDS).done:
            peak = max(peak, family_megabytes(process))
    cost = running.result()
    return replace(cost, megabytes=max(cost.megabytes, peak))


def measure_command(command: Sequence[str | Path], **options: Any) -> Cost:
    """A whole program, which must succeed. `options` are those of `Popen`."""
    started, before, peak = time.perf_counter(), sum(os.times()[2:4]), 0.0
    with subprocess.Popen(command, **options) as running:
        process = psutil.Process(running.pid)
        while running.poll() is None:
            peak = max(peak, family_megabytes(process))
            time.sleep(SAMPLE_SECONDS)
    if running.returncode:
        raise subprocess.CalledProcessError(running.returncode, command)
    return Cost(time.perf_counter() - started, sum(os.times()[2:4]) - before, peak)


def family_megabytes(process: psutil.Process) -> float:
    """What a process and its descendants hold now.

    Pages that a fork shares count once. Of the descendants' mapped files, which are mostly the same
    libraries, the largest set counts.
    """
    own, data, files = 0.0, [0.0], [0.0]
    with suppress(OSError, psutil.Error):
        own = _megabytes(process.pid, "status", "VmRSS")
        for child in process.children(recursive=True):
            with suppress(OSError):
                data.append(_megabytes(child.pid, "smaps_rollup", "Pss_Anon"))
                files.append(_megabytes(child.pid, "status", "RssFile"))
    return own + sum(data) + max(files)


def family_cpu_seconds(process: psutil.Process) -> float:
    """Of a process and its descendants, living or ended."""
    total = 0.0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


def _megabytes(pid: int, file: str, field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0  # A zombie has no such field.


def _pid() -> int:
    return psutil.Process().pid


def _run(
    function: Callable[..., object], arguments: tuple[Any, ...], imports: tuple[str, ...]
) -> Cost:
    for name in imports:
        import_module(name)
    process = psutil.Process()
    wall, cpu = time.perf_counter(), family_cpu_seconds(process)
    function(*arguments)
    wall, cpu = time.perf_counter() - wall, family_cpu_seconds(process) - cpu
    # Unlike ru_maxrss, this does not start at the parent's peak.
    return Cost(wall, cpu, _megabytes(process.pid, "status", "VmHWM"))
