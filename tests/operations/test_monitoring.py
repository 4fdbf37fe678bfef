"""What the UI shows, cancelling and notifications."""

import signal
import socket
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest
from markdown_it import MarkdownIt
from prefect import flow
from prefect.settings import PREFECT_API_URL, temporary_settings

from tests.operations import runs
from tests.operations.processes import TINYKILN, is_gone, started
from tests.operations.project import write_project
from tests.operations.toy import toy, toy_command, toy_pipeline
from tests.operations.toy_steps import count_aloud, visits
from tests.prefect_server import wait_for
from tinykiln import InputError, TransientError
from tinykiln.base import notices
from tinykiln.deployments import build
from tinykiln.runtime import artifacts, display
from tinykiln.runtime.caching import cached_task

AWKWARD = "a|b <img src=x> [c](d) *e* `f` &amp; \\ _g_ ~~h~~ ![i](j)"


def test_text_in_a_table_stays_text():
    table = display.markdown_table([{AWKWARD: AWKWARD + "\nmore", "count": 1234}])
    tokens = MarkdownIt("js-default", {"html": True}).parse(table)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [
        [("text", text)] for text in (AWKWARD, "count", AWKWARD + " more", "1,234")
    ]


@pytest.mark.parametrize("in_a_child", [True, False])
def test_what_a_step_says_reaches_the_server(prefect_server, monkeypatch, in_a_child):
    monkeypatch.setattr(artifacts, "_PROGRESS_SECONDS", 0)
    step, heard = count_aloud if in_a_child else cached_task(count_aloud.function), []
    with notices.reporting_progress(lambda *news: heard.append(news)):
        state = flow(lambda: step.submit().result())(return_state=True)
    assert ("Adding", 3, 4) in heard and state.result().warnings == ("Few cats.",)
    by_type = runs.heard_counting(prefect_server, state.state_details.flow_run_id)
    progress = by_type["progress"]
    assert (progress["key"], progress["data"]) == ("progress-count-aloud", 100)


def test_only_a_failure_notifies(tmp_path, inbox):
    block, messages = inbox
    toy(toy_pipeline(tmp_path, notify=block))
    assert messages == []
    with pytest.raises(InputError):
        toy(toy_pipeline(tmp_path, "bad", notify=block))
    (message,) = messages
    assert "toy model" in message["subject"] and "The model is bad." in message["body"]


def test_a_broken_config_notifies_too(tmp_path, inbox):
    block, messages = inbox
    (tmp_path / "nightly.yaml").write_text(f"notify: {block}\nmodle: net.onnx\n")
    with pytest.raises(InputError):
        build(str(tmp_path / "nightly.yaml"))
    assert "modle" in messages[0]["body"]


@pytest.mark.parametrize("block", ["custom-webhook/absent", "no-such-type/absent"])
def test_an_unknown_block_is_refused_before_any_work(tmp_path, store, prefect_server, block):
    with pytest.raises(InputError, match="no usable block"):
        toy(toy_pipeline(tmp_path, notify=block))
    assert visits(store, "read") == []


@pytest.mark.parametrize("how", ["cancel", signal.SIGINT, signal.SIGTERM])
def test_ending_a_run_ends_its_child_processes(tmp_path, store, prefect_server, how):
    command, word = toy_command(tmp_path, "tool")
    with started(command) as run:
        (child,) = wait_for(lambda: visits(store, "tool"), "the tool")
        (flow_run,) = runs.flow_runs(prefect_server, word)
        if how == "cancel":
            route = f"flow_runs/{flow_run['id']}/set_state"
            runs.post(prefect_server, route, state={"type": "CANCELLING"})
        else:
            run.process.send_signal(how)
        assert run.finish() != 0
        wait_for(lambda: is_gone(child), "the tool's end")
    (flow_run,) = runs.flow_runs(prefect_server, word)
    assert flow_run["state_name"] == ("Cancelled" if how == "cancel" else "Crashed")
    assert "tinykiln" in flow_run["tags"] and not (tmp_path / "out").exists()


def test_a_server_that_does_not_answer_is_named(tmp_path, store):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/api"
        with temporary_settings({PREFECT_API_URL: url}), pytest.raises(TransientError, match=url):
            toy(toy_pipeline(tmp_path))


@contextmanager
def answering(status):
    """A server's address, and the requests to which it has answered `status`."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            seen.append(self.requestline)
            self.send_error(status)

        do_GET = do_POST = do_PATCH = do_CONNECT = answer  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as ours:
        threading.Thread(target=ours.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{ours.server_port}", seen
        ours.shutdown()


@pytest.mark.parametrize(
    ("status", "error", "advice"),
    [(401, InputError, "PREFECT_API_AUTH_STRING"), (404, TransientError, "ends in /api")],
)
def test_a_server_that_refuses_is_not_called_unreachable(tmp_path, store, status, error, advice):
    with (
        answering(status) as (url, _),
        temporary_settings({PREFECT_API_URL: f"{url}/api"}),
        pytest.raises(error, match=f"answered {status} .*{advice}"),
    ):
        toy(toy_pipeline(tmp_path))


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
def test_our_server_is_not_asked_through_a_proxy(tmp_path, prefect_server, variable):
    command, word = toy_command(tmp_path, "ab")
    with answering(403) as (proxy, seen):
        behind = {variable: proxy, "no_proxy": None, "NO_PROXY": "example.invalid"}
        with started(command, **behind) as run:
            assert run.finish() == 0
    assert seen == []
    runs.task_states(prefect_server, runs.flow_runs(prefect_server, word)[0]["id"], 3)


@pytest.mark.usefixtures("warm_store")
def test_a_served_run_that_is_killed_notifies(tmp_path, inbox, prefect_server):
    block, messages = inbox
    pids = tmp_path / "pids"
    tool = ["sh", "-c", 'echo $PPID > "$0"; sleep 1000', str(pids), "{out}"]
    compiler = {"name": "endless", "command": tool, "model": "net.onnx"}
    config = write_project(tmp_path, notify=block, external_compilers=[compiler])
    config = config.rename(tmp_path / f"{uuid.uuid4().hex}.yaml")
    with started([*TINYKILN, "serve", config]) as serve:
        serve.wait_for_output(f"Prefect UI: {prefect_server.removesuffix('/api')}")
        run = runs.start(prefect_server, f"build/{config.stem}")
        step = int(wait_for(lambda: pids.exists() and pids.read_text(), "the tool"))
        psutil.Process(step).parent().parent().kill()  # The run, which owns the fork server.
        assert runs.ended(prefect_server, run)["state_name"] == "Crashed"
        (message,) = wait_for(lambda: messages, "the notification")
    assert config.stem in message["subject"] and "SIGKILL" in message["body"]
