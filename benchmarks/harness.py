"""What the benchmarks of whole commands share.

They use only the public API, so PYTHONPATH can point them at another commit's source.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

TINYKILN: list[str | Path] = [sys.executable, "-m", "tinykiln"]


@contextmanager
def own_server() -> Iterator[Path]:
    """An empty folder. Children of this process get a new store and a running server."""
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        url = f"http://127.0.0.1:{port}/api"
        os.environ.update(
            PREFECT_API_URL=url,
            PREFECT_HOME=f"{folder}/prefect",
            TINYKILN_HOME=f"{folder}/home",
            PREFECT_SERVER_ANALYTICS_ENABLED="false",
            PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
            DO_NOT_TRACK="1",
        )
        command = [sys.executable, "-m", "prefect", "server", "start", "--no-ui"]
        command += ["--host", "127.0.0.1", "--port", str(port)]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as server:
            try:
                while not _answers(url):
                    if server.poll() is not None:
                        sys.exit("The Prefect server did not start.")
                    time.sleep(0.2)
                yield Path(folder)
            finally:
                server.terminate()


def _answers(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.HTTPError:
        return False


def corpus() -> Path:
    if not (folder := os.environ.get("TINYKILN_CORPUS")):
        sys.exit("Set TINYKILN_CORPUS to the corpus folder.")
    return Path(folder).resolve()


def dscnn_build(corpus: Path, out: Path) -> list[str | Path]:
    """The command that builds dscnn for the host and Cortex-M4."""
    return [
        *(*TINYKILN, "build", "--model", corpus / "onnx/dscnn.onnx", "--out", out),
        *("--data", corpus / "data/fashion_train_6000.npz"),
        *("--test-data", corpus / "data/fashion_test.npz"),
        *("--set", "preprocess=[{step: scale, divisor: 255}]"),
        *("--target", "host", "--target", "cortex-m4"),
    ]


def cached_stages(out: Path) -> list[bool]:
    """For each step of the run that wrote `out`, whether it was cached."""
    return [stage["cached"] for stage in json.loads((out / "run.json").read_bytes())["stages"]]
