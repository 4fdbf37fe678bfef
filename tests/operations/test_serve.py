"""`tinykiln serve` as a user runs it, with a server of its own. One story, for servers are dear."""

import json
import os
import re
import signal
import uuid

import httpx
import psutil
import pytest

from tests.operations import runs
from tests.operations.processes import PREFECT, TINYKILN, is_gone, started
from tests.operations.project import whole, write_data, write_project
from tests.prefect_server import wait_for
from tinykiln.runtime.server import is_healthy

# A stand-in for an NPU compiler, which notes its process and waits while the file `hold` exists.
SLOW_TOOL = 'echo $$ >> "$0/tools"; while [ -e "$0/hold" ]; do sleep 0.1; done; cp "$1" "$2/out"'


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.config = write_project(folder, schedule={"interval_seconds": 10})
        self.settings = {
            "PREFECT_API_URL": None,
            "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": 2,
            "PREFECT_HOME": folder / "prefect",
            "TINYKILN_HOME": folder / "home",
        }

    def command(self, *words):
        return started([*TINYKILN, *words], cwd=self.folder, **self.settings)

    def held_tool(self):
        """The parameters of a run that waits in an external tool."""
        (self.folder / "hold").touch()
        (self.folder / "tools").unlink(missing_ok=True)
        command = ["sh", "-c", SLOW_TOOL, str(self.folder), "{tflite}", "{out}"]
        compiler = {"name": f"slow-{uuid.uuid4().hex}", "command": command}
        return {"overrides": [f"external_compilers={json.dumps(compiler)}"]}

    def tool(self):
        tools = self.folder / "tools"
        return int(wait_for(lambda: tools.exists() and tools.read_text(), "the tool"))

    def cached(self):
        stages = json.loads((self.folder / "bundle/run.json").read_text())["stages"]
        return {stage["name"]: stage["cached"] for stage in stages}


@pytest.mark.slow
def test_serving(tmp_path):
    site = Site(tmp_path)
    with site.command("prepare", "tiny.yaml", "--out", "early") as early:
        assert early.finish() == 0 and "Traceback" not in early.output
    with site.command("serve", "tiny.yaml", "--port", "0") as serve:
        serve.wait_for_output("Ctrl-C stops")
        ui = re.search(r"Prefect UI: (http://127\.0\.0\.1:\d+)", serve.output)[1]
        url = f"{ui}/api"
        (server,) = [
            c for c in psutil.Process(serve.process.pid).children() if "uvicorn" in c.cmdline()
        ]
        listening = [c.laddr.ip for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
        assert listening == ["127.0.0.1"]
        assert "<html" in httpx.get(ui, trust_env=False, follow_redirects=True, timeout=120).text

        the_temporary_servers_run_is_complete(site, url)
        the_schedule_fires(site, url)
        ad_hoc_commands_find_the_server(site, url)
        runs_queue_and_survive_a_server_restart(site, url, server)
        cancelling_stops_child_processes(site, url, serve)
        ctrl_c_stops_everything(site, url, serve)


def the_temporary_servers_run_is_complete(site, url):
    (run,) = runs.flow_runs(url, "prepare")
    stages = json.loads((site.folder / "early/run.json").read_text())["stages"]
    recorded = runs.post(url, "task_runs/filter", flow_runs=runs.of_run(run["id"]))
    assert run["state_name"] == "Completed"
    assert all(each["tags"] == [] for each in recorded)
    assert sorted((each["name"], each["state_name"]) for each in recorded) == sorted(
        (stage["name"], "Completed") for stage in stages
    )


def the_schedule_fires(site, url):
    deployment = runs.get(url, "deployments/name/build/tiny")["id"]

    def begun():
        return [
            run for run in runs.of_deployment(url, deployment) if run["state_type"] != "SCHEDULED"
        ]

    first = wait_for(begun, "the schedule")[0]
    runs.post(url, f"deployments/{deployment}/pause_deployment")
    assert first["auto_scheduled"] and runs.ended(url, first["id"])["state_name"] == "Completed"
    assert "host/libmodel.a" in whole(site.folder / "bundle")["files"]
    for late in runs.of_deployment(url, deployment):
        if late["state_type"] == "SCHEDULED":
            runs.post(url, f"flow_runs/{late['id']}/set_state", state={"type": "CANCELLED"})
        runs.ended(url, late["id"])
    for schedule in runs.get(url, f"deployments/{deployment}/schedules"):
        runs.request("DELETE", url, f"deployments/{deployment}/schedules/{schedule['id']}")
    runs.post(url, f"deployments/{deployment}/resume_deployment")


def ad_hoc_commands_find_the_server(site, url):
    with site.command("build", "tiny.yaml") as build:
        assert build.finish() == 0
    assert all(site.cached().values())
    (run,) = runs.flow_runs(url, "build net")
    runs.logs(url, run["id"], "steps were cached")
    with site.command("serve", "tiny.yaml") as second:
        assert second.finish() == 2 and "already being served" in second.output


def runs_queue_and_survive_a_server_restart(site, url, server):
    before = whole(site.folder / "bundle")
    write_data(site.folder / "data.npz", 150)
    first = runs.start(url, "build/tiny", **site.held_tool())
    site.tool()
    words = ["deployment", "run", "build/tiny", "--param", 'overrides=["golden.samples=2"]']
    with started([*PREFECT, *words], PREFECT_API_URL=url) as command:
        assert command.finish() == 0
        second = re.search(r"UUID: (\S+)", command.output)[1]
    queued = "AwaitingConcurrencySlot"
    wait_for(lambda: runs.get(url, f"flow_runs/{second}")["state_name"] == queued, "the queue")

    server.kill()
    wait_for(lambda: is_gone(server.pid), "the server's end")
    (site.folder / "hold").unlink()
    wait_for(lambda: is_healthy(url), "the server's return")
    one, two = runs.ended(url, first), runs.ended(url, second)
    assert (one["state_name"], two["state_name"]) == ("Completed", "Completed")
    assert one["end_time"] <= two["start_time"]
    assert site.cached()["quantize-model"]
    assert whole(site.folder / "bundle")["sources"]["data"] != before["sources"]["data"]


def cancelling_stops_child_processes(site, url, serve):
    run = runs.start(url, "build/tiny", **site.held_tool())
    tool = site.tool()
    runs.post(url, f"flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    assert runs.ended(url, run)["state_name"] == "Cancelled"
    wait_for(lambda: is_gone(tool), "the tool's end")
    serve.wait_for_output(f"{runs.get(url, f'flow_runs/{run}')['name']}: Cancelled.")


def ctrl_c_stops_everything(site, url, serve):
    before = whole(site.folder / "bundle")
    runs.start(url, "build/tiny", **site.held_tool())
    site.tool()
    family = psutil.Process(serve.process.pid).children(recursive=True)
    os.killpg(serve.process.pid, signal.SIGINT)
    assert serve.finish() == 0
    wait_for(lambda: all(is_gone(each.pid) for each in family), "every process to end")
    assert "Traceback" not in serve.output and "Stopped" in serve.output
    assert whole(site.folder / "bundle") == before
    assert not (site.folder / "home/server.json").exists()
