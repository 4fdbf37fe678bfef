"""`@pipeline_flow`: what every flow does around its wiring."""

import functools
import logging
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from prefect import Flow, tags
from prefect.exceptions import CancelledRun
from prefect.runtime import flow_run
from prefect.states import Cancelled
from pydantic import BaseModel, ConfigDict

from tinykiln.base import notices
from tinykiln.config.pipeline import Pipeline
from tinykiln.output import Stage, discard_folder, publish_folder
from tinykiln.preflight import check_out
from tinykiln.runtime import internals, monitoring, server
from tinykiln.runtime.cluster import task_runner_for
from tinykiln.runtime.keys import versions
from tinykiln.runtime.retries import as_transient
from tinykiln.runtime.run import Run, current_run, running
from tinykiln.store import Artifact, Source, StaleInputError

log = logging.getLogger("tinykiln.flows")


class Result(BaseModel):
    """What a flow returns."""

    model_config = ConfigDict(frozen=True)

    out: Path
    """The output folder."""
    stages: tuple[Stage, ...]
    """The steps, as in run.json."""
    warnings: tuple[str, ...]
    """What the user should act on. A cached step repeats its warnings."""

    def __str__(self) -> str:
        cached = sum(stage.cached for stage in self.stages)
        return f"Wrote {self.out}; {cached} of {len(self.stages)} steps were cached."


@dataclass(frozen=True)
class _Job:
    flow: str
    pipeline: Pipeline
    out: Path
    run: Run
    warnings: list[str]


_job: ContextVar[_Job] = ContextVar("job")


def pipeline_flow(
    *, out: str, stop_on_failure: bool = True
) -> Callable[[Callable[[Pipeline], Result]], Flow[[Pipeline], Result]]:
    """Make a flow of a function that wires tasks for `pipeline` and returns `publish(...)`.

    `out` is the default output folder. With `stop_on_failure`, a failed step ends the others.
    """

    def decorate(wiring: Callable[[Pipeline], Result]) -> Flow[[Pipeline], Result]:
        @functools.wraps(wiring)
        def body(pipeline: Pipeline) -> Any:
            return _conduct(wiring, pipeline, out, stop_on_failure)

        return _PipelineFlow(body, flow_run_name=_run_name, persist_result=False)

    return decorate


def output_folder() -> Path:
    """Where the running flow will publish."""
    return _job.get().out


def run_warnings() -> tuple[str, ...]:
    """The warnings of the flow and of its steps so far, once those have ended."""
    job = _job.get()
    return tuple(dict.fromkeys([*(current_run() or job.run).warnings(), *job.warnings]))


def publish(
    contents: Mapping[str, Artifact | Path], *, sources: Mapping[str, Source] | None = None
) -> Result:
    """Wait for every step, then replace the output folder with `contents`.

    Keys are relative paths, and "." is the folder itself. `sources` are the inputs, by role.
    """
    job = _job.get()
    if (error := job.run.first_error()) and job.run.terms.stop_on_failure:
        raise error
    notices.check_stop()
    stages = _write(job, job.out, contents, sources or {}, archive=job.pipeline.zip)
    discard_folder(_failure_folder(job), job.flow)
    for warning in dict.fromkeys([*job.run.warnings(cached_only=True), *job.warnings]):
        log.warning("%s", warning)  # The other steps have logged their own.
    result = Result(out=job.out, stages=tuple(stages), warnings=run_warnings())
    log.info("%s", result)
    return result


def publish_failure(
    contents: Mapping[str, Artifact | Path], *, sources: Mapping[str, Source] | None = None
) -> Path:
    """Write a failed run's report beside the output folder. The next good run removes it."""
    job = _job.get()
    _write(job, _failure_folder(job), contents, sources or {}, archive=False)
    return _failure_folder(job)


def _failure_folder(job: _Job) -> Path:
    out = job.out.resolve()
    return out.with_name(f"{out.name}.failed")


def _write(
    job: _Job,
    out: Path,
    contents: Mapping[str, Artifact | Path],
    sources: Mapping[str, Source],
    archive: bool,
) -> list[Stage]:
    stages = []
    for step in job.run.steps:
        if (state := step.state()).is_completed():
            cached = state.name == "Cached"
            seconds = 0.0 if cached else state.result().seconds
            stages.append(Stage(name=step.name, cached=cached, seconds=seconds))
    facts = {
        "settings": job.pipeline.settings(),
        "versions": versions(),
        "sources": {role: source.digest for role, source in sources.items()},
    }
    publish_folder(out, job.flow, contents, facts=facts, stages=stages, archive=archive)
    return stages


class _PipelineFlow(internals.FlowWithLateSchema[[Pipeline], Result]):
    if not TYPE_CHECKING:  # Callers keep the precise signatures of `Flow`.

        def __call__(self, *args, **kwargs):
            with server.connected(), server.explaining_faults(), tags("tinykiln"):
                try:
                    return super().__call__(*args, **kwargs)
                except CancelledRun:
                    raise notices.StoppedError("The run was cancelled.") from None
                finally:
                    monitoring.wait_until_recorded()


def _run_name() -> str:
    pipeline = flow_run.parameters.get("pipeline")
    model = getattr(pipeline, "model", None)
    subject = model.stem if isinstance(model, Path) else getattr(pipeline, "name", "")
    return monitoring.run_name(str(flow_run.flow_name), subject)


def _conduct(
    wiring: Callable[[Pipeline], Result],
    pipeline: Pipeline,
    default_out: str,
    stop_on_failure: bool,
) -> Any:
    out = (pipeline.out or Path(default_out)).absolute()
    warnings: list[str] = []
    try:
        with (
            # A task with tags first asks the server for a slot, which doubles a cached run's time.
            internals.without_tag("tinykiln"),
            monitoring.notifying(pipeline.notify),
            as_transient(),
            notices.collecting_warnings() as warnings,
        ):
            check_out(wiring.__name__, pipeline, out)
            with task_runner_for(pipeline.dask):
                return _attempts(wiring, pipeline, out, stop_on_failure, warnings)
    except notices.StoppedError:
        return Cancelled(message="The run was cancelled.")
    except Exception:
        for warning in warnings:  # No result carries them now, and they may explain the failure.
            notices.warn(warning)
        raise


def _attempts(
    wiring: Callable[[Pipeline], Result],
    pipeline: Pipeline,
    out: Path,
    stop_on_failure: bool,
    warnings: list[str],
) -> Result:
    """Start over when an input changes under the run. Finished steps are cached by then."""
    delays = iter(pipeline.retries.delays())
    while True:
        with running(
            force=pipeline.force, retries=pipeline.retries, stop_on_failure=stop_on_failure
        ) as run:
            token = _job.set(_Job(wiring.__name__, pipeline, out, run, warnings))
            try:
                with monitoring.watching(run), notices.stopping_when(run.terms.stopped):
                    return _wire(wiring, pipeline, run)
            except StaleInputError as error:
                if (delay := next(delays, None)) is None:
                    raise
                warnings.clear()
                log.warning("Starting over in %g s: %s", delay, error)
            finally:
                _job.reset(token)
        time.sleep(delay)


def _wire(wiring: Callable[[Pipeline], Result], pipeline: Pipeline, run: Run) -> Result:
    try:
        return wiring(pipeline)
    except Exception:
        cancelled = run.terms.stopped()
        run.terms.stop()
        cause = run.first_error()
        for warning in run.warnings():
            notices.warn(warning)
        # Prefect tells only that some step did not finish; the user needs to hear why.
        if cause is not None and run.terms.stop_on_failure:
            raise cause from cause.__cause__
        if cancelled:
            raise notices.StoppedError("The run was cancelled.") from None
        raise
    except BaseException:
        run.terms.stop()
        raise
