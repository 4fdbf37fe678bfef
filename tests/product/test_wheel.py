"""The package as strangers get it."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.operations.project import whole
from tests.requirements import need_module, need_programs

ROOT = Path(__file__).parents[2]
FOLDERS = {"src/tinykiln": "tinykiln"} | {
    name: f"tinykiln/{name}" for name in ("flows", "tasks", "deployments")
}

FROM_GIT = """
import sys
from prefect import Flow, flow
from prefect.flows import load_flow_from_entrypoint
from prefect.runner.storage import GitRepository
import tinykiln

url, site, config = sys.argv[1:]
assert tinykiln.__file__.startswith(site)
for name in ("prepare", "build", "golden", "sweep"):
    for module in ("flows", f"flows.{name}", "deployments", "deployments.entrypoints"):
        loaded = load_flow_from_entrypoint(f"tinykiln.{module}.{name}")
        assert isinstance(loaded, Flow) and loaded.name == name
assert flow.from_source(GitRepository(url), "flows/build.py:build").name == "build"
flow.from_source(GitRepository(url), "deployments/entrypoints.py:prepare")(config)
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the files as they are now."""
    need_programs("git")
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
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        subprocess.run([*git, *words], cwd=source, check=True, capture_output=True)
    return source


@pytest.fixture(scope="module")
def wheel(source):
    """Built from the source distribution, so that both are checked."""
    need_module("build")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation"], cwd=source, check=True)
    return next(source.glob("dist/*.whl"))


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_package(wheel):
    wanted = {
        f"{installed}/{path.relative_to(ROOT / folder)}"
        for folder, installed in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if name.startswith("tinykiln/")} == wanted


@pytest.mark.slow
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


def test_it_installs_and_deploys_from_a_git_url(source, prefect_server, project, tmp_path):
    site, url = tmp_path / "site", source.as_uri()
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", *install, "-t", site, f"git+{url}"], check=True)
    script = [sys.executable, "-c", FROM_GIT, url, site, project]
    subprocess.run(script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert "dataset.h5" in whole(tmp_path / "prepared")["files"]
