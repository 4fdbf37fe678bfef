"""Which deployments a set of configs gets."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from tinykiln import __version__
from tinykiln.base.errors import InputError
from tinykiln.config.pipeline import Pipeline
from tinykiln.deployments import entrypoints
from tinykiln.deployments.schedules import check_fires, check_schedulable, prefect_schedules
from tinykiln.output import check_replaceable

_HOW = "Every run reads its config anew, and a field left empty keeps the config's value."


@dataclass(frozen=True)
class Planned:
    flow: str
    name: str
    config: Path
    pipeline: Pipeline
    out: Path
    """Where it writes, by the config as it is now."""

    @property
    def scheduled(self) -> bool:
        return self.flow == "build" and self.pipeline.schedule is not None

    def deployment(self) -> RunnerDeployment:
        parameters = {"config": str(self.config)}
        if self.pipeline.out not in (None, self.out):
            parameters["out"] = str(self.out)
        schedule = self.pipeline.schedule if self.scheduled else None
        return RunnerDeployment.from_flow(
            getattr(entrypoints, self.flow),
            name=self.name,
            description=f"{entrypoints.DESCRIPTIONS[self.flow]} {_HOW}",
            parameters=parameters,
            schedules=prefect_schedules(schedule) if schedule else [],
            concurrency_limit=1,
            tags=["tinykiln", self.name],
            version=__version__,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )


def plan(configs: Sequence[Path]) -> list[Planned]:
    """Check the configs, and list a deployment for each flow that each can run."""
    paths = list(dict.fromkeys(config.expanduser().absolute() for config in configs))
    planned = [
        each
        for path, name in zip(paths, _names(paths), strict=True)
        for each in _plan_one(path, name)
    ]
    writers: dict[Path, Planned] = {}
    for each in (each for each in planned if each.flow == "build"):
        other = writers.setdefault(each.out.resolve(), each)
        if other is not each:
            raise InputError(
                f'"{other.config}" and "{each.config}" would both write "{each.out}". '
                "Give each its own `out`."
            )
    return planned


def _names(paths: Sequence[Path]) -> list[str]:
    stems = Counter(path.stem for path in paths)
    names = [
        re.sub(r"[^\w.-]+", "-", p.stem if stems[p.stem] == 1 else f"{p.parent.name}-{p.stem}")
        for p in paths
    ]
    for path, name in zip(paths, names, strict=True):
        if names.count(name) > 1:
            raise InputError(f'Two configs would be deployed as "{name}". Rename "{path}".')
    return names


def _plan_one(config: Path, name: str) -> list[Planned]:
    pipeline = Pipeline.load(config)
    model = pipeline.model
    able = {
        "build": bool(pipeline.train or (model and model.suffix.lower() != ".pb")),
        "sweep": pipeline.sweep is not None,
        "prepare": pipeline.data is not None,
        "golden": pipeline.model is not None,
    }
    if pipeline.schedule is not None:
        if not able["build"]:
            raise InputError(f'"{config}" has a `schedule` but no `model` to build. Add one.')
        check_schedulable(pipeline, config)
        check_fires(pipeline.schedule, config)
    flows = [flow for flow in able if able[flow]]
    if not flows:
        raise InputError(f'"{config}" has nothing to run. Give it a `model` or `data`.')
    planned = []
    for flow in flows:
        # A folder belongs to one flow, so only the first can have the config's own.
        if pipeline.out is None:
            out = entrypoints.default_out(flow, config)
        else:
            out = pipeline.out if flow == flows[0] else Path(f"{pipeline.out}-{flow}")
        planned.append(Planned(flow, name, config, pipeline, out))
    if planned[0].scheduled:
        check_replaceable(planned[0].out, "build")
    return planned
