"""The flows as deployments run them: from a config's path, which every run reads anew."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from prefect import Flow, State, runtime
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.utilities.urls import url_for
from pydantic import Field, ValidationError

from tinykiln import flows
from tinykiln.base.errors import InputError, TinykilnError
from tinykiln.config.document import read_document
from tinykiln.config.operations import NotifySpec
from tinykiln.config.overrides import parse_assignment
from tinykiln.config.pipeline import Pipeline
from tinykiln.deployments.schedules import check_schedulable
from tinykiln.deployments.watching import ON_CHANGE_TAG
from tinykiln.flows.baselines import guarding
from tinykiln.preflight import DEFAULT_OUT
from tinykiln.runtime import monitoring
from tinykiln.runtime.publishing import Result

DEFAULT_HISTORY = 10


def default_out(flow: str, config: Path) -> Path:
    """Beside the config, for a worker's own directory is a temporary one."""
    return config.parent / DEFAULT_OUT[flow]


def _deployed(name: str) -> Flow[..., Any]:
    def run(
        config: str,
        model: str = "",
        data: str = "",
        test_data: str = "",
        targets: Sequence[str] = (),
        calibration_samples: Annotated[int, Field(ge=1)] | None = None,
        seed: Annotated[int, Field(ge=0)] | None = None,
        out: str = "",
        force: bool = False,
        overrides: Sequence[str] = (),
        accept_regression: bool = False,
    ) -> Any:
        """Run a config file. A field left empty keeps the config's value.

        Args:
            config: The config file's absolute path. The other paths start at its folder.
            model: The model file.
            data: The dataset.
            test_data: A separate test set.
            targets: The cores to build for, such as host and cortex-m4.
            calibration_samples: How many samples quantization learns from.
            seed: Seeds every random choice.
            out: The output folder.
            force: Run every step again, cached or not.
            overrides: Any other settings, each as key.path=value.
            accept_regression: Publish even if the score has fallen, and so set a new level.
        """
        fields = {
            "model": model,
            "data.path": data,
            "data.test_path": test_data,
            "calibration.samples": calibration_samples,
            "seed": seed,
            "out": out,
            "force": force or None,
            "accept_regression": accept_regression or None,
        }
        given = {key: value for key, value in fields.items() if value not in (None, "")}
        path = Path(config).expanduser().absolute()
        return _run(name, lambda: _load(name, path, given, overrides, targets))

    run.__name__ = run.__qualname__ = name
    return Flow(run, flow_run_name=_run_name, persist_result=False, on_crashed=[_report_crash])


def _run_name() -> str:
    config = Path(runtime.flow_run.parameters["config"])
    return monitoring.run_name(str(runtime.flow_run.flow_name), config.stem)


def _run(flow: str, load: Callable[[], Pipeline]) -> Any:
    try:
        pipeline = load()
        # The wiring runs as part of this run, so that the UI shows one run and not two.
        with guarding():
            result = getattr(flows, flow).fn(pipeline)
    except TinykilnError as error:
        print(f"{runtime.flow_run.name}: Failed. {error}", flush=True)
        raise
    outcome = result if isinstance(result, Result) else "Cancelled."
    print(f"{runtime.flow_run.name}: {outcome}", flush=True)
    return result


def _load(
    flow: str,
    config: Path,
    given: dict[str, Any],
    assignments: Sequence[str],
    targets: Sequence[str],
) -> Pipeline:
    try:
        overrides = dict(map(parse_assignment, assignments)) | given
        pipeline = Pipeline.load(config, overrides)
        if targets:
            own = {spec.name: spec for spec in pipeline.targets}
            overrides["targets"] = [own.get(name, name) for name in targets]
            pipeline = Pipeline.load(config, overrides)
        run = (context := FlowRunContext.get()) and context.flow_run
        if run and (run.auto_scheduled or ON_CHANGE_TAG in run.tags) and flow != "prepare":
            check_schedulable(pipeline, config)
    except InputError:
        with monitoring.notifying(_notify_spec(config)):
            raise
    kept = DEFAULT_HISTORY if pipeline.history is None else pipeline.history
    out = pipeline.out or default_out(flow, config)
    return pipeline.model_copy(update={"out": out, "history": kept})


def _notify_spec(config: Path) -> NotifySpec | None:
    """Whom to tell, even if the rest of the config is wrong."""
    try:
        return NotifySpec.model_validate(read_document(config).values["notify"])
    except (InputError, ValidationError, KeyError, TypeError):
        return None


def _report_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Runs in the process that started the run, so it also covers one that was killed."""
    config = Path(flow_run.parameters["config"]).expanduser()
    name = f"{flow.name} {config.stem}"  # This process knows only the run's first, random name.
    print(f"{name}: Crashed. {state.message}", flush=True)
    if spec := _notify_spec(config):
        with suppress(InputError):
            notifier = monitoring.load_notifier(spec)
            monitoring.notify(notifier, name, str(state.message), url_for(flow_run))


prepare = _deployed("prepare")
build = _deployed("build")
golden = _deployed("golden")
sweep = _deployed("sweep")
