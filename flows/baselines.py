"""The stage of `build` that holds it against earlier bundles."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from tinykiln.base.errors import InputError
from tinykiln.base.filenames import FACTS_FILE
from tinykiln.base.notices import warn
from tinykiln.config.pipeline import Pipeline
from tinykiln.flows.sources import fetch
from tinykiln.output import read_manifest
from tinykiln.preflight import host_of
from tinykiln.remote.access import MissingError
from tinykiln.report.baseline import Baseline, open_baseline
from tinykiln.runtime.caching import Future
from tinykiln.runtime.publishing import output_folder
from tinykiln.scores import Comparison, Scores
from tinykiln.store import Artifact, current_store, kinds
from tinykiln.tasks.baselines import compare_with_baseline
from tinykiln.tasks.evaluation import Samples

_is_guarded: ContextVar[bool] = ContextVar("is_guarded", default=False)
_SHUFFLED_ANEW = ("class", "random", "group")


@contextmanager
def guarding() -> Iterator[None]:
    """Builds in the block fail if they score clearly below the bundle that they would replace."""
    token = _is_guarded.set(True)
    try:
        yield
    finally:
        _is_guarded.reset(token)


@dataclass(frozen=True)
class Scored:
    model: Artifact[kinds.Model]
    on_host: Artifact[kinds.Library]
    evaluation: Future[kinds.Evaluation]
    samples: Samples
    dataset: Future[kinds.Dataset] | None


def find_baseline(pipeline: Pipeline) -> Path | None:
    """The config's own `baseline`, on this machine."""
    if pipeline.baseline is None or pipeline.gates.max_regression is None:
        return None
    may_be_missing = pipeline.baseline == pipeline.upload  # until the first upload
    with suppress(*[MissingError] * may_be_missing):
        path = fetch(pipeline.baseline)
        is_empty = not path.exists() or (path.is_dir() and not any(path.iterdir()))
        return None if is_empty and may_be_missing else path
    return None


def compare(
    pipeline: Pipeline, baseline: Path | None, sources: dict[str, str], scored: Scored | None
) -> list[Comparison]:
    """Waits for the evaluation, if there is one, and if there is a bundle to compare with."""
    today, out = _Today(pipeline, sources, scored), output_folder()
    is_gated, found = pipeline.gates.max_regression is not None, []
    if baseline:
        with open_baseline(baseline, pipeline.baseline, "Correct `baseline`.") as earlier:
            found += today.beside(earlier, is_standing=False, is_baseline=True, is_guarded=False)
    is_baseline, is_guarded = is_gated and pipeline.baseline is None, _is_guarded.get()
    if has_standing := read_manifest(out) is not None:
        is_needed = (is_baseline or is_guarded) and not pipeline.accept_regression
        with (
            suppress(*[InputError] * (not is_needed)),
            open_baseline(out, out, "Run once with accept_regression to replace it.") as earlier,
        ):
            found += today.beside(earlier, True, is_baseline, is_guarded)
    if is_gated and not (has_standing if is_baseline else baseline):
        warn("There is no earlier bundle for gates.max_regression yet; this one sets the level.")
    return found


@dataclass(frozen=True)
class _Today:
    pipeline: Pipeline
    sources: dict[str, str]
    scored: Scored | None

    def beside(
        self, earlier: Baseline, is_standing: bool, is_baseline: bool, is_guarded: bool
    ) -> list[Comparison]:
        scored, settings = self.scored, self.pipeline.settings()
        facts = scored.evaluation.result().read_json(FACTS_FILE) if scored else None
        scores = Scores(**facts["scores"]) if facts else None
        if earlier.is_built_like(self.sources, settings, scores):
            # It is this very build. Its own comparison stands, so that its report stays the same.
            return [each for each in earlier.report.comparisons if each.is_standing == is_standing]
        if not (is_baseline or is_guarded):
            return []
        found = {}
        if scored and scores and scores.accuracy is not None:
            with current_store().create() as draft:
                earlier.copy_to(draft.path)
            parts = scored.model, scored.on_host, scored.evaluation, scored.samples
            host = host_of(self.pipeline)
            step = compare_with_baseline.submit(draft.artifact, *parts, host, settings)
            found = step.result().read_json(FACTS_FILE)
        recorded = earlier.report.scores
        had_labels = recorded and recorded.metric not in ("agreement", "sqnr")
        comparison = Comparison(
            id=earlier.id,
            is_standing=is_standing,
            is_baseline=is_baseline,
            is_guarded=is_guarded,
            is_accepted=self.pipeline.accept_regression,
            recorded_metric=recorded.metric if recorded and had_labels else None,
            may_have_seen=self._may_have_seen(earlier),
            **found,
        )
        return [comparison]

    def _may_have_seen(self, earlier: Baseline) -> bool:
        """Whether rows may have moved from its training split to today's test split."""
        if self.scored is None or self.scored.dataset is None:
            return False
        dataset, split = self.scored.dataset.result().read_json(FACTS_FILE), self.pipeline.split
        if dataset["separate_test"] or (dataset["own_splits"].get("test") and not split.pool):
            return False
        then, now = earlier.report.provenance, self.pipeline.settings()
        if any(then.settings.get(key) != now[key] for key in ("split", "seed")):
            return True
        return split.by in _SHUFFLED_ANEW and then.sources.get("data") != self.sources.get("data")
