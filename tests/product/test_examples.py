"""Each example runs as its README line says."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.requirements import need_programs

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(prefect_server, tmp_path):
    def run(name, *command):
        shutil.copytree(EXAMPLES / name, tmp_path, dirs_exist_ok=True)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_images_with_zca(run_example, tmp_path):
    run_example("images_zca", "python", "run.py")
    assert json.loads((tmp_path / "bundle/report.json").read_text())["scores"]["int8_value"] > 0.9


def test_sensor_files_become_firmware(run_example):
    need_programs("cmake", "arm-none-eabi-gcc", "qemu-system-arm")
    printed = run_example("sensor_firmware", "sh", "run.sh")
    assert "self-test passed" in printed
    assert "motor state: imbalance" in printed


def test_a_flow_of_ones_own(run_example, tmp_path):
    assert "16 golden vectors match" in run_example("own_flow", "python", "run.py")
    assert (tmp_path / "firmware/wine/libwine.a").is_file()


def test_nightly_training(run_example, tmp_path):
    printed = run_example("nightly", "sh", "-c", "python collect.py && tinykiln build nightly.yaml")
    assert "epoch 10: loss" in printed
    assert (tmp_path / "firmware/bundle.zip").is_file()
