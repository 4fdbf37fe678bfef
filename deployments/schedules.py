"""Which configs may run unattended, and when."""

from datetime import timedelta
from pathlib import Path

from prefect.schedules import Cron, Interval, Schedule

from tinykiln.base.errors import InputError
from tinykiln.config.operations import ScheduleSpec
from tinykiln.config.pipeline import Pipeline
from tinykiln.runtime import internals


def check_schedulable(pipeline: Pipeline, config: Path) -> None:
    """Refuse a config whose transform would be fitted anew whenever the data grows."""
    if fitted := pipeline.fitted_steps():
        raise InputError(
            f'"{config}" cannot run on a schedule: each run would fit {" and ".join(fitted)} to '
            "the newest data, while the model's weights still expect the transform that they were "
            "trained on. Pin it: replace `preprocess` with `transform: prepared/transform.h5`, the "
            "file that `tinykiln prepare` wrote for the training. Or retrain in each run, with "
            "`train`."
        )


def check_fires(spec: ScheduleSpec, config: Path) -> None:
    if spec.cron and not internals.ever_fires(spec.cron):
        raise InputError(
            f'"{config}": Prefect finds no date for the cron expression "{spec.cron}". Check its '
            "day and month."
        )


def prefect_schedules(spec: ScheduleSpec) -> list[Schedule]:
    if spec.interval_seconds is not None:
        return [Interval(timedelta(seconds=spec.interval_seconds), timezone=spec.timezone)]
    return [Cron(spec.cron, timezone=spec.timezone)] if spec.cron else []
