"""The `prepare` flow, and the wiring of the data steps that other flows share."""

from dataclasses import dataclass
from pathlib import Path

from tinykiln.base.filenames import DATASET_FILE, REPORT_FILE, TRANSFORM_FILE
from tinykiln.config.pipeline import Pipeline
from tinykiln.config.preprocess import WindowStep, window_step
from tinykiln.config.urls import local
from tinykiln.data.source_files import companion_files
from tinykiln.flows.sources import with_local_data
from tinykiln.preflight import DEFAULT_OUT, check_data
from tinykiln.runtime.caching import Future
from tinykiln.runtime.publishing import Result, publish, step_warnings
from tinykiln.runtime.running import pipeline_flow
from tinykiln.store import Source, kinds
from tinykiln.tasks import data as tasks
from tinykiln.tasks.evaluation import DataParts
from tinykiln.tasks.training import Part


@dataclass(frozen=True)
class DataSteps:
    """None of these depends on the model."""

    dataset: Future[kinds.Dataset]
    split: Future[kinds.Split]
    transform: Future[kinds.Transform]
    calibration: Future[kinds.Calibration]
    sources: dict[str, Source]
    """The user's files, by role."""

    @property
    def parts(self) -> DataParts:
        return self.dataset, self.split, self.transform


def submit_data_steps(pipeline: Pipeline) -> DataSteps:
    data, seed = check_data(pipeline), pipeline.seed
    paths = {"data": data.path, "test_data": data.test_path}
    sources = {role: _source(local(path)) for role, path in paths.items() if path}
    window = window_step(pipeline.preprocess)
    if pipeline.transform:
        sources["transform"] = Source.of(local(pipeline.transform))
        stored = tasks.read_transform_window(sources["transform"]).read_json("window.json")
        window = stored and WindowStep.model_validate(stored)

    if data.random:
        dataset = tasks.draw_random_dataset.submit(data.random, seed)
    else:
        dataset = tasks.ingest_dataset.submit(
            sources["data"], sources.get("test_data"), data.reader(), pipeline.task
        )
    split = tasks.split_dataset.submit(dataset, pipeline.split, window, seed)
    if pipeline.transform:
        transform = tasks.pin_transform.submit(dataset, split, sources["transform"])
    else:
        transform = tasks.fit_transform.submit(dataset, split, pipeline.preprocess)
    spec = pipeline.calibration
    chosen = tasks.sample_calibration.submit(dataset, split, spec.samples, spec.weights, seed)
    calibration = tasks.generate_calibration.submit(dataset, split, transform, chosen)
    return DataSteps(dataset, split, transform, calibration, sources)


def _source(path: Path) -> Source:
    return Source.of(path, *companion_files(path))


@pipeline_flow(out=DEFAULT_OUT["prepare"])
def prepare(pipeline: Pipeline) -> Result:
    """Read, split and transform a dataset, and write it with its transform and calibration set."""
    pipeline = with_local_data(pipeline)
    steps = submit_data_steps(pipeline)
    parts = submit_prepared_folder(pipeline, steps)
    return publish({x.place: x.artifact / x.name for x in parts}, sources=steps.sources)


def submit_prepared_folder(pipeline: Pipeline, steps: DataSteps) -> list[Part]:
    """Waits for its steps."""
    dataset = tasks.write_dataset.submit(*steps.parts)
    subsets = {
        f"subsets/{spec.name}": tasks.write_subsets.submit(*steps.parts, spec, pipeline.seed)
        for spec in pipeline.subsets
    }
    files = tasks.export_calibration.submit(steps.calibration, pipeline.calibration.files())
    report = tasks.report_data.submit(*steps.parts, steps.calibration, step_warnings())
    return [
        Part(DATASET_FILE, dataset.result(), DATASET_FILE),
        Part(TRANSFORM_FILE, steps.transform.result(), TRANSFORM_FILE),
        Part("calibration", files.result(), "calibration"),
        Part(REPORT_FILE, report.result(), REPORT_FILE),
        *(Part(place, subset.result()) for place, subset in subsets.items()),
    ]
