"""`@pipeline_flow`: what every flow does around its wiring."""

import functools
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

from prefect import Flow, tags
from prefect.context import FlowRunContext
from prefect.exceptions import CancelledRun, UnfinishedRun
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed
from pydantic_core import PydanticSerializationError

from tinykiln.base import notices
from tinykiln.base.errors import TinykilnError
from tinykiln.config.pipeline import Pipeline
from tinykiln.preflight import check_out
from tinykiln.runtime import internals, logs, monitoring, server
from tinykiln.runtime.cluster import task_runner_for
from tinykiln.runtime.publishing import Job, Result, current_job
from tinykiln.runtime.retries import as_transient
from tinykiln.runtime.run import Run, running
from tinykiln.store import StaleInputError

log = logging.getLogger("tinykiln.flows")
P = ParamSpec("P")


def pipeline_flow(
    *, out: str, stop_on_failure: bool = True
) -> Callable[[Callable[[Pipeline], Result]], Flow[[Pipeline], Result]]:
    """Make a flow of a function that wires tasks for `pipeline` and returns `publish(...)`.

    `out` is the default output folder. With `stop_on_failure`, a failed step ends the others.
    """

    def decorate(wiring: Callable[[Pipeline], Result]) -> Flow[[Pipeline], Result]:
        @functools.wraps(wiring)
        def body(pipeline: Pipeline) -> Result:
            return _conduct(wiring, pipeline, out, stop_on_failure)

        return _PipelineFlow(
            with_verdict(body),
            flow_run_name=_run_name,
            persist_result=False,
            on_cancellation=[monitoring.finish_cancelling],
        )

    return decorate


def with_verdict(function: Callable[P, Result]) -> Callable[P, Any]:
    """As a flow's function, it ends in a state whose message is the outcome and no more.

    Callers still get the result or the error, also those of `flow.fn`.
    """

    @functools.wraps(function)
    def concluding(*args: P.args, **kwargs: P.kwargs) -> Any:
        context = FlowRunContext.get()
        if context is None or context.flow is None or context.flow.fn is not concluding:
            return function(*args, **kwargs)
        try:
            result = function(*args, **kwargs)
        except notices.StoppedError as error:
            return Cancelled(message=str(error))
        except TinykilnError as error:
            return Failed(message=str(error), data=error)
        return Completed(message=result.verdict, data=result)

    return concluding


class _PipelineFlow(internals.FlowWithLateSchema[[Pipeline], Result]):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        # Prefect would import FastAPI for the same result, which is slow beside a cached run.
        if isinstance(pipeline := parameters.get("pipeline"), Pipeline):
            with suppress(PydanticSerializationError):
                return {"pipeline": pipeline.model_dump(mode="json", by_alias=True)}
        return super().serialize_parameters(parameters)

    if not TYPE_CHECKING:  # Callers keep the precise signatures of `Flow`.

        def __call__(self, *args, **kwargs):
            with server.connected(), server.explaining_faults(), tags("tinykiln"):
                try:
                    return super().__call__(*args, **kwargs)
                except CancelledRun as error:
                    raise notices.StoppedError(str(error)) from None
                except UnfinishedRun:
                    raise notices.StoppedError(monitoring.CANCELLED_AT_THE_END) from None
                finally:
                    monitoring.wait_until_recorded()


def _run_name() -> str:
    pipeline = flow_run.parameters.get("pipeline")
    model = getattr(pipeline, "model", None)
    subject = model.stem if model else getattr(pipeline, "name", "")
    return monitoring.run_name(str(flow_run.flow_name), subject)


def _conduct(
    wiring: Callable[[Pipeline], Result],
    pipeline: Pipeline,
    default_out: str,
    stop_on_failure: bool,
) -> Result:
    out = (pipeline.out or Path(default_out)).absolute()
    warnings: list[str] = []
    try:
        with (
            # A task with tags first asks the server for a slot, which doubles a cached run's time.
            internals.without_tag("tinykiln"),
            monitoring.notifying(pipeline.notify),
            as_transient(),
            monitoring.closing_if_killed(),
            logs.without_unstarted_steps(),
            notices.collecting_warnings() as warnings,
        ):
            with as_transient(writing=out):
                check_out(wiring.__name__, pipeline, out)
            with task_runner_for(pipeline.dask):
                return _attempts(wiring, pipeline, out, stop_on_failure, warnings)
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
            token = current_job.set(Job(wiring.__name__, pipeline, out, run, warnings))
            try:
                with monitoring.watching(run), notices.stopping_when(run.terms.stopped):
                    return _wire(wiring, pipeline, run)
            except StaleInputError as error:
                if (delay := next(delays, None)) is None:
                    raise
                warnings.clear()
                log.warning("Starting over in %g s: %s", delay, error)
            finally:
                current_job.reset(token)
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
            current_job.get().name_origins(cause)
            raise cause from cause.__cause__
        if cancelled:
            raise notices.StoppedError(current_job.get().cancellation()) from None
        raise
    except BaseException as error:  # A deployment's runner cancels with a signal.
        run.terms.stop()
        if current_job.get().written:
            error.add_note(current_job.get().cancellation())
        raise
