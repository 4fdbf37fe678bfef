"""The flows as deployments run them: from a config's path, which every run reads anew."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from prefect import Flow, State, runtime
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.utilities.urls import url_for
from pydantic import (
    MISSING,
    BeforeValidator,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    WithJsonSchema,
)

from tinykiln import flows
from tinykiln.base.errors import InputError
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
from tinykiln.runtime.running import with_verdict

DESCRIPTIONS = {
    "prepare": "Splits and transforms the dataset, and draws its calibration set.",
    "build": "Quantizes the model, compiles and verifies it for each target, and writes a bundle.",
    "golden": "Runs the model as it is, and writes its golden vectors.",
    "sweep": "Builds every variant in the config's grid, and compares them.",
}
# With None as its type or default, the form shows a number as 'type "None"' or refuses it empty.
# A plain integer with no default in the schema is an empty box, and the server still takes null.
_EMPTY: Any = MISSING
_OrEmpty = BeforeValidator(lambda value: None if value is _EMPTY else value)
_Count = Annotated[PositiveInt | None, _OrEmpty, WithJsonSchema({"type": "integer", "minimum": 1})]
_Seed = Annotated[
    NonNegativeInt | None, _OrEmpty, WithJsonSchema({"type": "integer", "minimum": 0})
]
_FIELD_OF_FLAG = {
    "--model": "model", "--data": "data", "--test-data": "test_data", "--target": "targets",
    "--out": "out", "--force": "force", "--set": "overrides",
}  # fmt: skip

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
        calibration_samples: _Count = _EMPTY,
        seed: _Seed = _EMPTY,
        out: str = "",
        force: bool = False,
        overrides: Sequence[str] = (),
        accept_regression: bool = False,
    ) -> Result:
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
            "model": model.strip(),
            "data.path": data.strip(),
            "data.test_path": test_data.strip(),
            "calibration.samples": calibration_samples,
            "seed": seed,
            "out": out.strip(),
            "force": force or None,
            "accept_regression": accept_regression or None,
        }
        given = {key: value for key, value in fields.items() if value not in (None, "", _EMPTY)}
        return _run(
            name, lambda: _load(name, _path(config), given, _filled(overrides), _filled(targets))
        )

    run.__name__ = run.__qualname__ = name
    return Flow(
        with_verdict(run),
        description=DESCRIPTIONS[name],
        flow_run_name=_run_name,
        persist_result=False,
        on_crashed=[_report_crash],
    )


def _path(typed: str) -> Path:
    return Path(typed.strip()).expanduser().absolute()


def _filled(rows: Sequence[str]) -> list[str]:
    """The form's lists keep a row that was added and left empty."""
    return [row.strip() for row in rows if row.strip()]


def _run_name() -> str:
    config = _path(runtime.flow_run.parameters["config"])
    return monitoring.run_name(str(runtime.flow_run.flow_name), config.stem)


def _run(flow: str, load: Callable[[], Pipeline]) -> Result:
    try:
        # The wiring runs as part of this run, so that the UI shows one run and not two.
        with guarding():
            result: Result = getattr(flows, flow).fn(load())
    except BaseException as error:  # A runner cancels with a signal.
        if isinstance(error, InputError):
            error.args = (_in_the_forms_words(str(error)),)
        if monitoring.is_cancelled():
            said = [str(error), *getattr(error, "__notes__", ())]
            _say(" ".join(["Cancelled.", *(each for each in said if "too late" in each)]))
        elif isinstance(error, Exception):
            _say(str(error) if str(error).startswith("Failed") else f"Failed. {error}")
        raise
    cached = sum(stage.cached for stage in result.stages)
    _say(f"{result.verdict} ({cached} of {len(result.stages)} steps were cached)")
    return result


def _say(outcome: str) -> None:
    print(f"{runtime.flow_run.name}: {outcome}", flush=True)


def _in_the_forms_words(message: str) -> str:
    """The library's advice names the command line's flags."""
    flags = "|".join(_FIELD_OF_FLAG)
    pattern = rf"(?<=with )({flags})(?![\w-])"
    return re.sub(pattern, lambda flag: f"the parameter `{_FIELD_OF_FLAG[flag[0]]}`", message)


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
    config = _path(flow_run.parameters["config"])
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
