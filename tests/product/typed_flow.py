"""`make lint` runs mypy on this. An ignore that is not needed is an error, so each is a test."""

from tinykiln import Pipeline, tasks


def wiring(pipeline: Pipeline, source: tasks.Source, own: tasks.Artifact) -> None:
    assert pipeline.data
    host = pipeline.targets[0]
    dataset = tasks.ingest_dataset.submit(source, None, pipeline.data, pipeline.task)
    split = tasks.split_dataset.submit(dataset, pipeline.split, None, 0)
    transform = tasks.fit_transform.submit(dataset, split, ())
    chosen = tasks.sample_calibration(dataset, split, 8, "balanced", 0)
    calibration = tasks.generate_calibration.submit(dataset, split, transform, chosen)
    imported = tasks.import_model.submit(source)
    model = tasks.quantize_model.after(split).submit(imported, calibration, pipeline.quantization)
    library = tasks.compile_model.submit(model, host)
    samples = tasks.Samples(calibration, (dataset, split, transform))
    tasks.evaluate_model.submit(imported, model, library, samples)
    tasks.compile_model(own, host)  # An artifact of no stated kind passes for any.
    library.result().read_json("facts.json")

    tasks.fit_transform.submit(split, dataset, ())  # type: ignore[arg-type]
    tasks.quantize_model(calibration, imported, pipeline.quantization)  # type: ignore[arg-type]
    tasks.evaluate_model.submit(model, imported, library, samples)  # type: ignore[arg-type]
    tasks.Samples(calibration, (dataset, transform, split))  # type: ignore[arg-type]
    tasks.compile_model.submit(model)  # type: ignore[call-arg]
    library.read_json("facts.json")  # type: ignore[misc]
