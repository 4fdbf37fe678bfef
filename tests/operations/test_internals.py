"""The contracts of runtime/internals.py with Prefect. A failure names what an upgrade moved."""

import asyncio
import inspect
import logging
import pkgutil
import re
import signal
import sys
from pathlib import Path

import httpx
import pytest
from prefect import Flow, flow, tags, task
from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext, TaskRunContext
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.utilities.names import generate_slug
from prefect.utilities.services import critical_service_loop

import tinykiln
from tests.operations import runs
from tests.operations.processes import started
from tinykiln import Pipeline
from tinykiln.flows import build
from tinykiln.runtime import internals

SIGNALLED = """
import asyncio
from prefect.runner import Runner
from tinykiln.runtime import internals

runner = Runner(query_seconds=0.1)

async def main():
    serving = asyncio.create_task(internals.run_until_signalled(runner))
    while not runner.started:
        await asyncio.sleep(0.05)
    print("serving", flush=True)
    await serving

asyncio.run(main())
"""


def test_a_late_schema_is_the_one_that_prefect_derives():
    assert "parameters" not in vars(internals.FlowWithLateSchema(build.fn))
    assert isinstance(build, Flow) and build.parameters == Flow(build.fn).parameters
    assert inspect.signature(build).parameters["pipeline"].annotation is Pipeline
    assert isinstance(build.validate_parameters({"pipeline": {"seed": 3}})["pipeline"], Pipeline)


@pytest.mark.parametrize(
    "pipeline",
    [
        Pipeline(model="módel.onnx", targets=["host", "cortex-m4"], seed=3),
        Pipeline(seed=3).model_copy(update={"name": object()}),
        {"seed": 3},
    ],
    ids=["pipeline", "not JSON", "dict"],
)
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_a_run_records_the_parameters_that_prefect_would(pipeline):
    given = {"pipeline": pipeline}
    assert build.serialize_parameters(given) == Flow(build.fn).serialize_parameters(given)


@pytest.mark.slow
def test_the_server_is_where_we_start_it_from():
    assert callable(pkgutil.resolve_name(internals.SERVER_FACTORY))
    assert pkgutil.resolve_name(internals.LEASES_ON_DISK).ConcurrencyLeaseStorage
    source = inspect.getsource(pkgutil.resolve_name(internals.SERVER_FACTORY.partition(":")[0]))
    for name in internals.SERVER_VARIABLES | internals.TEMPORARY_SERVER_VARIABLES:
        assert f'"{name}"' in source


@pytest.mark.parametrize(("cron", "fires"), [("0 2 29 2 *", True), ("0 2 30 2 *", False)])
def test_we_ask_the_cron_library_that_the_scheduler_uses(cron, fires):
    from prefect.server.schemas import schedules

    assert schedules.croniter is internals.croniter and internals.ever_fires(cron) == fires


def test_we_know_the_names_that_prefect_makes_up(prefect_server):
    assert all(internals.is_random_name(generate_slug(2)) for _ in range(500))
    assert internals.is_random_name(flow(lambda: FlowRunContext.get().flow_run.name)())
    assert not any(map(internals.is_random_name, ["release-candidate", "new-data", "otter", ""]))


def test_a_log_line_finds_its_task_run_and_a_flush_sends_it(prefect_server):
    log = logging.Logger("outside prefect")
    log.addHandler(internals.RunLogHandler())
    log.warning("With no run under way, this goes nowhere.")
    speak = task(lambda: log.warning("From a task.") or TaskRunContext.get().task_run.id)
    state = flow(lambda: speak())(return_state=True)
    internals.flush()
    only = {"flow_run_id": {"any_": [str(state.state_details.flow_run_id)]}}
    lines = runs.post(prefect_server, "logs/filter", logs=only)
    (line,) = [each for each in lines if each["name"] == log.name]
    assert (line["message"], line["task_run_id"]) == ("From a task.", str(state.result()))


def test_a_call_stays_synchronous_in_an_event_loop(prefect_server):
    @flow
    async def asynchronous():
        return internals.synchronously(create_markdown_artifact, "text")

    assert runs.get(prefect_server, f"artifacts/{asyncio.run(asynchronous())}")["data"] == "text"


def test_a_flow_can_change_its_task_runner_and_keep_its_tag_to_itself(prefect_server):
    class Counting(ThreadPoolTaskRunner):
        count = 0

        def submit(self, *args, **kwargs):
            self.count += 1
            return super().submit(*args, **kwargs)

    own_tags = task(lambda: list(TaskRunContext.get().task_run.tags))

    @flow
    def swapping():
        with Counting() as runner, internals.submitting_to(runner), internals.without_tag("ours"):
            assert own_tags.submit().result() == ["theirs"]
        own_tags.submit().result()
        return runner.count, sorted(FlowRunContext.get().flow_run.tags)

    with tags("ours", "theirs"):
        assert swapping() == (1, ["ours", "theirs"])


def test_ctrl_c_stops_a_runner_in_order(prefect_server):
    with started([sys.executable, "-c", SIGNALLED]) as run:
        run.wait_for_output("serving")
        run.process.send_signal(signal.SIGINT)
        assert run.finish() == 0 and "Traceback" not in run.output


def test_an_outage_prints_no_traceback_and_hides_nothing_else(capsys):
    async def poll():
        raise httpx.ConnectError("All connection attempts failed")

    def outage():
        with pytest.raises(RuntimeError, match="error threshold"):
            asyncio.run(critical_service_loop(poll, interval=0))

    outage()
    assert "Traceback" in capsys.readouterr().out
    with internals.without_outage_reports():
        print("before")
        outage()
        print("Traceback of a run")
    assert capsys.readouterr().out == "before\nTraceback of a run\n"


def test_no_other_module_reaches_into_prefect():
    package = Path(tinykiln.__file__).parent
    private = r"_sync=|_vendor|wrapped_future|drain_all|__signature__|__class__ =|prefect\.server\b"
    folders = ("runtime", "flows", "tasks", "deployments", "cli")
    sources = [path for folder in folders for path in (package / folder).rglob("*.py")]
    reaching = [path.name for path in sources if re.search(private, path.read_text())]
    assert reaching == ["internals.py"]
