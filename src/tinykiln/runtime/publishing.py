"""How a flow ends: its result, and the writing of its output folder."""

import logging
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tinykiln.base import notices
from tinykiln.base.errors import TinykilnError
from tinykiln.config.pipeline import Pipeline
from tinykiln.output import Stage, discard_folder, publish_folder
from tinykiln.runtime.artifacts import send_first
from tinykiln.runtime.display import escape, publish_markdown
from tinykiln.runtime.keys import versions
from tinykiln.runtime.monitoring import is_cancelled, is_deployed
from tinykiln.runtime.retries import as_transient
from tinykiln.runtime.run import Run, current_run
from tinykiln.store import Artifact, Source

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
    verdict: str = ""
    """The outcome in a few sentences, which is also the run's state message."""

    def __str__(self) -> str:
        cached = sum(stage.cached for stage in self.stages)
        return f"Wrote {self.out}; {cached} of {len(self.stages)} steps were cached."


@dataclass(frozen=True)
class Job:
    flow: str
    pipeline: Pipeline
    out: Path
    run: Run
    warnings: list[str]
    origins: dict[str, str] = field(default_factory=dict)
    """The URL of each source that was fetched, by its path in the store."""
    written: list[Path] = field(default_factory=list)

    def cancellation(self) -> str:
        late = f", too late to keep it from writing {self.written[0]}" if self.written else ""
        return f"The run was cancelled{late}."

    def check_not_cancelled(self) -> None:
        if is_cancelled():
            raise notices.StoppedError(self.cancellation())

    def name_origins(self, error: BaseException) -> None:
        """Users know their file by its URL, and cannot mend the copy."""
        for path, url in self.origins.items() if isinstance(error, TinykilnError) else ():
            error.args = (str(error).replace(path, url),)


current_job: ContextVar[Job] = ContextVar("job")


def output_folder() -> Path:
    """Where the running flow will publish."""
    return current_job.get().out


def step_warnings() -> tuple[str, ...]:
    """Wait for the steps so far, and gather the warnings on their results. Raises if one failed."""
    run = current_run() or current_job.get().run
    if error := run.first_error():
        raise error
    notices.check_stop()
    return tuple(dict.fromkeys(run.warnings()))


def run_warnings() -> tuple[str, ...]:
    """The warnings of the steps so far, once those have ended, and of the flow itself."""
    job = current_job.get()
    return tuple(dict.fromkeys([*job.run.warnings(), *job.warnings]))


def publish(
    contents: Mapping[str, Artifact | Path],
    *,
    sources: Mapping[str, Source] | None = None,
    verdict: str = "",
    details: str = "",
    deliver: Callable[[], None] = lambda: None,
) -> Result:
    """Wait for every step, replace the output folder with `contents`, and tell the UI.

    Keys are relative paths, and "." is the folder itself. `sources` are the inputs, by role.
    `verdict` becomes the run's state message, and `details` is markdown to show under it.
    `deliver` is called once the folder is written, and before the UI hears of a success.
    """
    job = current_job.get()
    if (error := job.run.first_error()) and job.run.terms.stop_on_failure:
        raise error
    notices.check_stop()
    stages = _write(job, job.out, contents, sources or {}, archive=job.pipeline.zip)
    discard_folder(_failure_folder(job), job.flow)
    deliver()
    for warning in dict.fromkeys([*job.run.warnings(cached_only=True), *job.warnings]):
        log.warning("%s", warning)  # The other steps have logged their own.
    verdict = verdict or f"Wrote {job.out}"
    result = Result(out=job.out, stages=tuple(stages), warnings=run_warnings(), verdict=verdict)
    log.info("%s", result)
    _show(job, verdict, details)
    return result


def publish_failure(
    contents: Mapping[str, Artifact | Path],
    *,
    sources: Mapping[str, Source],
    verdict: str,
    details: str,
) -> Path:
    """Write a failed run's report beside the output folder. The next good run removes it."""
    job = current_job.get()
    _write(job, _failure_folder(job), contents, sources, archive=False)
    _show(job, verdict, details)
    return _failure_folder(job)


def _show(job: Job, verdict: str, details: str) -> None:
    job.check_not_cancelled()
    warnings = "\n".join(f"- {escape(warning)}" for warning in run_warnings())
    parts = [f"**{escape(verdict)}**", warnings and f"## Warnings\n\n{warnings}", details]
    key = "report" if job.flow == "build" else job.flow
    # Coming first can take a second, which a fully cached command should not wait for.
    hurried = not is_deployed() and len(job.run.results(cached_only=True)) == len(job.run.steps)
    (publish_markdown if hurried else send_first)(key, "\n\n".join(filter(None, parts)), verdict)


def _failure_folder(job: Job) -> Path:
    out = job.out.resolve()
    return out.with_name(f"{out.name}.failed")


def _write(
    job: Job,
    out: Path,
    contents: Mapping[str, Artifact | Path],
    sources: Mapping[str, Source],
    archive: bool,
) -> list[Stage]:
    job.run.wait_until_shown()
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
    kept = (job.pipeline.history or 0) if (job.flow, out) == ("build", job.out) else 0
    with as_transient(writing=out):
        publish_folder(
            out,
            job.flow,
            contents,
            facts=facts,
            stages=stages,
            archive=archive,
            kept=kept,
            last_check=job.check_not_cancelled,
        )
    job.written.append(out)
    return stages
