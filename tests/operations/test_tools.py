"""External programs."""

import logging
import sys

import psutil
import pytest

from tests.operations.processes import is_gone, started
from tests.prefect_server import wait_for
from tinykiln import InputError, TransientError
from tinykiln.base import notices
from tinykiln.base.tools import run_tool


def with_child(path):
    return ["sh", "-c", 'echo begun; sleep 1000 & echo $! > "$0.new"; mv "$0.new" "$0"; wait', path]


def test_both_streams_and_the_status_come_back():
    done = run_tool(["sh", "-c", r"echo one; printf '\377' >&2; exit 4"])
    assert (done.returncode, done.stdout) == (4, "one\n\ufffd")


def test_a_missing_tool_is_bad_input_and_a_killed_one_can_heal():
    with pytest.raises(InputError, match="no-such-tool"):
        run_tool(["no-such-tool"])
    with pytest.raises(TransientError, match="signal 9"):
        run_tool(["sh", "-c", "kill -9 $$"])


def test_a_timeout_can_heal_and_keeps_the_output(caplog):
    caplog.set_level(logging.INFO, "tinykiln")
    with pytest.raises(TransientError, match="no answer in 2 s"):
        run_tool(["sh", "-c", "echo begun; sleep 1000"], timeout_seconds=2)
    assert "begun" in caplog.messages


def test_a_stop_ends_the_tool_and_its_children(tmp_path):
    pid = tmp_path / "pid"
    with notices.stopping_when(pid.exists), pytest.raises(notices.StoppedError):
        run_tool(with_child(pid))
    wait_for(lambda: is_gone(int(pid.read_text())), "the child's end")


def test_kill_9_of_the_caller_ends_them_too(tmp_path):
    pid = tmp_path / "pid"
    call = "import sys, tinykiln.base.tools as t; t.run_tool(sys.argv[1:])"
    with started([sys.executable, "-c", call, *with_child(pid)]) as caller:
        wait_for(pid.exists, "the tool")
        wait_for(lambda: len(psutil.Process(caller.process.pid).children()) == 2, "the watchdog")
        caller.process.kill()
        wait_for(lambda: is_gone(int(pid.read_text())), "the child's end")
