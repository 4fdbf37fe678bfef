"""Steps that ask the world, and so are retried but never cached."""

from collections.abc import Callable
from typing import TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE

from tinykiln.runtime.publishing import current_job
from tinykiln.runtime.retries import as_transient, can_heal
from tinykiln.runtime.steps import retry_options

Answer = TypeVar("Answer")


def run_with_retries(name: str, label: str, work: Callable[[], Answer]) -> Answer:
    """As a task run of the current flow. Prefect sees neither its arguments nor its answer."""
    answers = []

    def step() -> None:
        with as_transient():
            answers.append(work())

    Task(
        step,
        name=name,
        task_run_name=lambda: f"{name} {label}".strip(),
        cache_policy=NO_CACHE,
        persist_result=False,
        retry_condition_fn=can_heal,
        **retry_options(current_job.get().pipeline.retries),
    )()
    return answers[0]
