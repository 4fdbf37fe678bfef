"""Targets that the config defines with commands of its own."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.targets.models import build, classifier, vectors_of, with_weights
from tests.targets.probe import ask, in_c
from tinykiln import targets
from tinykiln.base.errors import CheckError, InputError, TransientError
from tinykiln.config.targets import TargetSpec


def serial_board():
    flags = ["-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-nostartfiles"]
    settings = {
        "name": "serial-board",
        "core": "cortex-m4",
        "port": "uart_port.c",
        "link": ["arm-none-eabi-gcc", *flags, "-T", "./memory.ld", "{objects}", "-o", "{program}"],
        "run": [sys.executable, "./talk.py", "{program}", "{request}", "{reply}"],
        "timeout_seconds": 120,
    }
    return TargetSpec.model_validate(settings, context={"folder": Path(__file__).parent / "board"})


def python_target(code):
    return {"name": "script", "run": [sys.executable, "-c", code, "{program}", "{reply}"]}


def test_a_board_on_a_serial_line_is_verified_like_any_target(tmp_path):
    built = build(classifier(), serial_board(), tmp_path)
    targets.check_tools(built.spec)
    result = built.verify()
    assert "net_self_test" in result.functions
    assert result.instructions is None
    other = with_weights(classifier(), 0, bias=np.full(8, 9999, np.int32))
    with pytest.raises(CheckError, match=r'"serial-board" .* layer 0 \("layer0"\)'):
        replace(built, vectors=vectors_of(other)).verify()


def test_own_compile_link_and_run_commands_take_no_shell(tmp_path):
    target = {
        "name": "simulator",
        "compile": ["cc", "-O1", '-DNOTE="a; b $(c)"', "-c", "{source}", "-o", "{object}"],
        "link": ["cc", "{objects}", "-o", "{program}"],
        "run": ["{program}"],
    }
    assert build(classifier(), target, tmp_path).verify().vectors == 4
    (answer,) = ask(
        in_c("for (int i = 0; i < 4; i++) arena[16 + i] = NOTE[i + 3];"), target, tmp_path / "probe"
    )
    assert answer.data == b"b $("


def test_another_simulator_runs_the_built_in_program(tmp_path):
    qemu = "qemu-system-arm -M mps2-an386 -display none -nic none -semihosting -kernel"
    target = {"name": "other", "core": "cortex-m4", "run": [*qemu.split(), "{program}"]}
    result = build(classifier(), target, tmp_path).verify()
    assert result.instructions is None
    assert result.stack_bytes > 0


def test_a_board_that_still_runs_an_older_program_is_refused(tmp_path):
    ask(in_c("arena[16] = 1;"), "host", tmp_path / "old")
    older = shutil.copy(tmp_path / "old/work/program.elf", tmp_path)
    target = python_target(f"import subprocess; subprocess.run({older!r})")
    with pytest.raises(CheckError, match="another build's program answered"):
        ask(in_c("arena[16] = 2;"), target, tmp_path / "new")


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("pass", CheckError, r"no answer came \(exit status 0\)"),
        ("raise SystemExit('no probe found')", CheckError, "no probe found"),
        ("raise SystemExit(75)", TransientError, "not ready"),
        (
            "import subprocess, sys; subprocess.run(sys.argv[1]); sys.exit(4)",
            CheckError,
            "status 4",
        ),
    ],
)
def test_a_run_command_that_fails_never_passes(code, error, message, tmp_path):
    with pytest.raises(error, match=message):
        ask(in_c(""), python_target(code), tmp_path)


def test_a_missing_run_program_is_found_before_any_work():
    with pytest.raises(InputError, match='"no-such-flasher", which cannot be found'):
        targets.check_tools(TargetSpec(name="board", run=("no-such-flasher", "{program}")))
