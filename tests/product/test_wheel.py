"""The package as strangers get it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.requirements import need_module, need_programs

ROOT = Path(__file__).parents[2]
FOLDERS = {"src/tinykiln": "tinykiln"} | {
    name: f"tinykiln/{name}" for name in ("flows", "tasks", "deployments")
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that both are checked."""
    need_module("build")
    source = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder,
            source / folder,
            symlinks=True,
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True)
    return next(source.glob("dist/*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    wanted = {
        f"{installed}/{path.relative_to(ROOT / folder)}"
        for folder, installed in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("tinykiln/")} == wanted


def test_the_demo_runs_from_the_wheel_with_no_server(wheel, store, tmp_path):
    need_programs("arm-none-eabi-gcc", "qemu-system-arm")
    site = tmp_path / "site"
    install = ["install", "--quiet", "--no-deps", "--no-index", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    environment = os.environ | {"PYTHONPATH": str(site), "PREFECT_HOME": str(tmp_path / "prefect")}

    def run(*command):
        done = subprocess.run(
            [sys.executable, *command],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done

    where = "import importlib.util as u; print(u.find_spec('tinykiln.flows').origin)"
    assert run("-c", where).stdout.startswith(str(site))
    demo = run(site / "bin/tinykiln", "demo", "--json")
    report = json.loads(demo.stdout)["report"]
    assert demo.stderr == ""
    assert report["scores"]["int8_value"] > 0.95
    assert [target["name"] for target in report["targets"]] == ["host", "cortex-m4"]
