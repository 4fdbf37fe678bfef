"""The data steps. Each artifact has a facts.json, which tinykiln.data.facts describes."""

from typing import TYPE_CHECKING

from tinykiln.base.filenames import FACTS_FILE, REPORT_FILE
from tinykiln.config.base import Task
from tinykiln.config.data import (
    CalibrationFilesSpec,
    ClassWeights,
    ModelInputs,
    RandomDataSpec,
    ReaderSpec,
    SplitSpec,
    SubsetsSpec,
)
from tinykiln.config.preprocess import Step, WindowStep
from tinykiln.runtime.caching import cached_task
from tinykiln.runtime.display import markdown_image, publish_markdown, publish_table
from tinykiln.store import Artifact, Source, current_store, kinds

if TYPE_CHECKING:
    from tinykiln.data.facts import DrawFacts, TransformFacts


@cached_task
def ingest_dataset(
    source: Source, test_source: Source | None, spec: ReaderSpec, task: Task
) -> Artifact[kinds.Dataset]:
    """Read a dataset of any format into the canonical HDF5 file."""
    from tinykiln.data.dataset.ingest import ingest

    with current_store().create() as draft:
        facts = ingest(
            source.path, test_source.path if test_source else None, spec, task, draft.path
        )
    rows = [{**dict(values), "shape": str(list(values.shape))} for values in facts.inputs]
    publish_table("dataset-inputs", rows, f"{facts.rows:,} rows, channels first")
    return draft.artifact


@cached_task
def draw_random_dataset(spec: RandomDataSpec, seed: int) -> Artifact[kinds.Dataset]:
    """Make a canonical dataset of seeded random samples, which have no labels."""
    from tinykiln.data.dataset.ingest import ingest_random

    with current_store().create() as draft:
        ingest_random(spec, seed, draft.path)
    return draft.artifact


@cached_task
def split_dataset(
    dataset: Artifact[kinds.Dataset], spec: SplitSpec, window: WindowStep | None, seed: int
) -> Artifact[kinds.Split]:
    """Divide the dataset into train, val and test, and place the windows within each."""
    from tinykiln.data.splits import split

    with current_store().create() as draft:
        facts = split.split_dataset(dataset.path, spec, window, seed, draft.path)
    rows = [
        {"class": name, **{split: counts[number] for split, counts in facts.class_counts.items()}}
        for number, name in enumerate(facts.class_names)
    ]
    total = {"class": "(all)", **{str(split): count for split, count in facts.counts.items()}}
    lines = [{"topic": topic, "understood": line} for topic, line in facts.understood.items()]
    publish_table("data-understood", lines, "How the data was read")
    publish_table("split-counts", [total, *rows], f"Samples in each split, by {facts.by}")
    return draft.artifact


@cached_task
def fit_transform(
    dataset: Artifact[kinds.Dataset], split: Artifact[kinds.Split], steps: tuple[Step, ...]
) -> Artifact[kinds.Transform]:
    """Fit the preprocessing on the training split. The artifact holds transform.h5."""
    from tinykiln.data.transforms import fit_on_train

    with current_store().create() as draft:
        facts = fit_on_train(dataset.path, split.path, steps, draft.path)
    _show_whitening(facts)
    return draft.artifact


@cached_task
def read_transform_window(source: Source) -> Artifact[kinds.Files]:
    """Put a transform file's window step, which the split needs, into window.json."""
    from tinykiln.preprocess import load_transform

    return current_store().put_json("window.json", load_transform(source.path).window)


@cached_task
def pin_transform(
    dataset: Artifact[kinds.Dataset], split: Artifact[kinds.Split], source: Source
) -> Artifact[kinds.Transform]:
    """Take a transform.h5 as it is, instead of fitting one."""
    from tinykiln.data import transforms

    with current_store().create() as draft:
        facts = transforms.pin_transform(dataset.path, split.path, source.path, draft.path)
    _show_whitening(facts)
    return draft.artifact


@cached_task
def sample_calibration(
    dataset: Artifact[kinds.Dataset],
    split: Artifact[kinds.Split],
    samples: int,
    weights: ClassWeights,
    seed: int,
) -> Artifact[kinds.Chosen]:
    """Choose the calibration samples from the training split, by class weights."""
    from tinykiln.data.calibration.generate import choose_samples

    with current_store().create() as draft:
        facts = choose_samples(dataset.path, split.path, samples, weights, seed, draft.path)
    _show_classes(facts)
    return draft.artifact


@cached_task
def generate_calibration(
    dataset: Artifact[kinds.Dataset],
    split: Artifact[kinds.Split],
    transform: Artifact[kinds.Transform],
    chosen: Artifact[kinds.Chosen],
) -> Artifact[kinds.Calibration]:
    """Transform the chosen samples into the calibration set that quantization reads."""
    from tinykiln.data.calibration.generate import store_chosen

    with current_store().create() as draft:
        store_chosen(dataset.path, split.path, transform.path, chosen.path, draft.path)
    return draft.artifact


@cached_task
def draw_random_calibration(
    model: ModelInputs, samples: int, seed: int
) -> Artifact[kinds.Calibration]:
    """Make a calibration set of seeded random inputs, for a model that comes with no data."""
    from tinykiln.data.calibration.generate import store_random

    with current_store().create() as draft:
        store_random(model, samples, seed, draft.path)
    return draft.artifact


@cached_task
def export_calibration(
    calibration: Artifact[kinds.Calibration],
    spec: CalibrationFilesSpec,
    model: ModelInputs | None = None,
) -> Artifact[kinds.Files]:
    """Write the calibration set for other tools, into the artifact's folder "calibration"."""
    from tinykiln.data.calibration import export

    with current_store().create() as draft:
        export.export_calibration(calibration.path, spec, model, draft.path / "calibration")
    return draft.artifact


@cached_task
def write_dataset(
    dataset: Artifact[kinds.Dataset],
    split: Artifact[kinds.Split],
    transform: Artifact[kinds.Transform],
) -> Artifact[kinds.Files]:
    """Write dataset.h5: every split, transformed."""
    from tinykiln.data.training.prepared import write_prepared

    with current_store().create() as draft:
        write_prepared(dataset.path, split.path, transform.path, draft.path)
    return draft.artifact


@cached_task(label="{spec.name}")
def write_subsets(
    dataset: Artifact[kinds.Dataset],
    split: Artifact[kinds.Split],
    transform: Artifact[kinds.Transform],
    spec: SubsetsSpec,
    seed: int,
) -> Artifact[kinds.Files]:
    """Write a label-skewed subset for each participant, and subsets.json."""
    from tinykiln.data.training import prepared

    with current_store().create() as draft:
        prepared.write_subsets(dataset.path, split.path, transform.path, spec, seed, draft.path)
    return draft.artifact


@cached_task
def report_data(
    dataset: Artifact[kinds.Dataset],
    split: Artifact[kinds.Split],
    transform: Artifact[kinds.Transform],
    calibration: Artifact[kinds.Calibration],
    warnings: tuple[str, ...],
) -> Artifact[kinds.Report]:
    """Join the data steps' facts into report.json."""
    from tinykiln.data.facts import DataReport

    steps = {"dataset": dataset, "split": split, "transform": transform, "calibration": calibration}
    facts = {name: artifact.read_json(FACTS_FILE) for name, artifact in steps.items()}
    report = DataReport.model_validate(
        {**facts, "understood": facts["split"]["understood"], "warnings": warnings}
    )
    return current_store().put_json(REPORT_FILE, report)


def _show_whitening(facts: "TransformFacts") -> None:
    if facts.spectra:
        from tinykiln.data.picture import whitening_picture

        title = "The ZCA spectrum, and samples before and after"
        publish_markdown("zca", markdown_image(whitening_picture(facts), title), title)


def _show_classes(facts: "DrawFacts") -> None:
    wanted = {shortfall.name: shortfall.wanted for shortfall in facts.shortfalls}
    rows = [
        {"class": name, "samples": count, "short by": wanted.get(name, count) - count or None}
        for name, count in zip(facts.class_names, facts.class_counts, strict=True)
    ]
    if rows:
        publish_table("calibration-classes", rows, f"{facts.samples:,} calibration samples")
