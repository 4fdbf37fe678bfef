"""The stage of `build` that holds it against earlier bundles."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from tinykiln.base.filenames import FACTS_FILE
from tinykiln.base.notices import warn
from tinykiln.config.pipeline import Pipeline
from tinykiln.config.urls import Url
from tinykiln.flows.sources import fetch
from tinykiln.output.history import bundle_id
from tinykiln.preflight import host_of, is_baseline_uploaded
from tinykiln.remote.access import RefusedError
from tinykiln.remote.upload import archive_at, uploaded_id
from tinykiln.report.baseline import Baseline, UnreadableError, open_baseline
from tinykiln.report.setbacks import find_setbacks
from tinykiln.runtime.caching import Future
from tinykiln.runtime.publishing import output_folder
from tinykiln.runtime.uncached import run_with_retries
from tinykiln.scores import Comparison, Role, Scores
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
    if (place := pipeline.baseline) is None or pipeline.gates.max_regression is None:
        return None
    return _uploaded(place) if is_baseline_uploaded(pipeline) else fetch(place)


def compare(
    pipeline: Pipeline, baseline: Path | None, sources: dict[str, str], scored: Scored | None
) -> list[Comparison]:
    """Waits for the evaluation, if there is one, and if there is a bundle to compare with."""
    today, out, is_guarded = _Today(pipeline, sources, scored), output_folder(), _is_guarded.get()
    is_gated, standing = pipeline.gates.max_regression is not None, bundle_id(out)
    needs_baseline, found = is_gated and pipeline.baseline is None, []
    if baseline:
        with open_baseline(baseline, pipeline.baseline, "Correct `baseline`.") as earlier:
            found += today.beside(earlier, "baseline", is_baseline=True, is_guarded=False)
    # An upload is replaced too, and another folder or machine may have made it.
    other = None
    if pipeline.upload and (is_guarded or (needs_baseline and not standing)):
        other = _other_upload(pipeline.upload, standing)
    if other:
        found += today.beside_place(other, "uploaded", needs_baseline and not standing, is_guarded)
    if standing:
        also: list[Role] = [] if other else ["uploaded"]
        found += today.beside_place(out, "standing", needs_baseline, is_guarded, also)
    if is_gated and not ((standing or other) if needs_baseline else baseline):
        warn("There is no earlier bundle for gates.max_regression yet; this one sets the level.")
    return sorted(found, key=lambda comparison: comparison.role)


def _other_upload(place: Path | Url, standing: str | None) -> Path | None:
    try:
        there = run_with_retries("look-at-upload", "", lambda: uploaded_id(archive_at(place)))
        return None if there and there == standing else _uploaded(place)
    except RefusedError:
        warn("The bundle at `upload` may not be read, so this build is not held against it.")
        return None


def _uploaded(place: Path | Url) -> Path | None:
    """None before the first upload."""
    archive = archive_at(place)
    is_there = run_with_retries("look-at-upload", "", lambda: uploaded_id(archive)) is not None
    return fetch(archive) if is_there else None


@dataclass(frozen=True)
class _Today:
    pipeline: Pipeline
    sources: dict[str, str]
    scored: Scored | None

    def beside_place(
        self, path: Path, role: Role, is_baseline: bool, is_guarded: bool, also: Sequence[Role] = ()
    ) -> list[Comparison]:
        """A damaged bundle stands in the way only of a build that has to be held against it."""
        shown = path if role == "standing" else self.pipeline.upload
        try:
            with open_baseline(path, shown, "Run once with accept_regression.") as earlier:
                return self.beside(earlier, role, is_baseline, is_guarded, also)
        except UnreadableError:
            if (is_baseline or is_guarded) and not self.pipeline.accept_regression:
                raise
            return []

    def beside(
        self,
        earlier: Baseline,
        role: Role,
        is_baseline: bool,
        is_guarded: bool,
        also: Sequence[Role] = (),
    ) -> list[Comparison]:
        """If `earlier` is this very build, its own comparisons in that role, and in those of
        `also`, stand. So a run that changes nothing writes the same report."""
        scored, settings = self.scored, self.pipeline.settings()
        facts = scored.evaluation.result().read_json(FACTS_FILE) if scored else None
        scores = Scores(**facts["scores"]) if facts else None
        if earlier.is_built_like(self.sources, settings, scores):
            return [each for each in earlier.report.comparisons if each.role in (role, *also)]
        if not (is_baseline or is_guarded):
            return []
        recorded = earlier.report.scores
        had_labels = recorded and recorded.metric not in ("agreement", "sqnr")
        past = Comparison(
            id=earlier.id,
            role=role,
            is_baseline=is_baseline,
            is_guarded=is_guarded,
            is_accepted=self.pipeline.accept_regression,
            recorded_metric=recorded.metric if recorded and had_labels else None,
            may_have_seen=self._may_have_seen(earlier),
        )
        if not (scored and scored.dataset and scores) or scores.accuracy is None:
            return [past]
        with current_store().create() as draft:
            earlier.copy_to(draft.path)
        parts = scored.model, scored.on_host, scored.evaluation, scored.samples
        step = compare_with_baseline.submit(
            draft.artifact, *parts, host_of(self.pipeline), settings
        )
        past = Comparison(**past.model_dump() | step.result().read_json(FACTS_FILE))
        dataset = scored.dataset.result().read_json(FACTS_FILE)
        counts = zip(dataset["class_names"], dataset["class_counts"], strict=False)
        classes = {name for name, count in counts if count}
        setbacks = list(find_setbacks(earlier.report, scores, classes, past))
        return [past.model_copy(update={"setbacks": setbacks})]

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
