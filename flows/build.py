"""The `build` flow, and the wiring of one model's steps that `sweep` shares."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from prefect.futures import PrefectFuture

from tinykiln.base.errors import CheckError, InputError
from tinykiln.base.filenames import PAGE_FILE, REPORT_FILE, TRANSFORM_FILE
from tinykiln.base.notices import warn
from tinykiln.config.golden import GoldenSpec
from tinykiln.config.pipeline import Pipeline
from tinykiln.flows.golden import GoldenSteps, submit_golden_steps
from tinykiln.flows.prepare import DataSteps, Pending, submit_data_steps
from tinykiln.preflight import DEFAULT_OUT, check_buildable, host_of
from tinykiln.runtime.display import publish_markdown
from tinykiln.runtime.running import Result, pipeline_flow, publish, publish_failure
from tinykiln.store import Artifact, Source
from tinykiln.tasks import compilation, data, evaluation, model, report, suitability


@dataclass(frozen=True)
class ModelSteps:
    imported: Artifact
    data: DataSteps | None
    calibration: PrefectFuture[Artifact] | None
    exported: PrefectFuture[Artifact] | None
    golden: GoldenSteps
    compiled: dict[str, PrefectFuture[Artifact]]
    """By target name."""
    report: PrefectFuture[Artifact]
    sources: dict[str, Source]


@pipeline_flow(out=DEFAULT_OUT["build"])
def build(pipeline: Pipeline) -> Result:
    """Quantize a model, compile it for each target, verify it there, and write the bundle."""
    steps = submit_model_steps(pipeline)
    exported: Pending = steps.exported
    calibration: Pending = steps.calibration
    external = {
        spec.name: compilation.run_external_compiler.submit(exported, spec, pipeline.task)
        for spec in pipeline.external_compilers
    }
    calibration_files = calibration and data.export_calibration.submit(
        calibration, pipeline.calibration.files(), model.inputs_of(steps.imported)
    )

    findings = steps.report.result()
    publish_markdown("report", (findings / report.UI_FILE).read_text("utf-8"))
    contents: dict[str, Artifact | Path] = {
        name: findings / name for name in (REPORT_FILE, PAGE_FILE)
    }
    found = findings.read_json(REPORT_FILE)
    if failed := [gate for gate in found["gates"] if not gate["passed"]]:
        folder = publish_failure(contents, sources=steps.sources)
        reasons = "".join(f"  {gate['name']}: {gate['sentence']}\n" for gate in failed)
        raise CheckError(
            f"The build failed its gates, so no bundle was written or replaced.\n{reasons}"
            f"{found['verdict']}\nSee why in {folder / PAGE_FILE}"
        )

    contents |= steps.golden.contents()
    contents |= {f"external/{name}": step.result() for name, step in external.items()}
    for name, compiled in steps.compiled.items():
        contents[name] = compiled.result() / compilation.LIBRARY_FOLDER
    if exported:
        contents["."] = exported.result()
    if calibration_files:
        contents["calibration"] = calibration_files.result() / "calibration"
    if steps.data:
        contents[TRANSFORM_FILE] = steps.data.transform.result() / TRANSFORM_FILE
    return publish(contents, sources=steps.sources)


def submit_model_steps(
    pipeline: Pipeline, evaluate_on: Literal["test", "val"] = "test"
) -> ModelSteps:
    """Submit every step up to the report. Waits only for the import, which decides the wiring."""
    source = Source.of(*check_buildable(pipeline))
    importing = model.import_model.submit(source, pipeline.input_shapes, pipeline.outputs)
    prepared = submit_data_steps(pipeline) if pipeline.data else None
    sources = {"model": source, **(prepared.sources if prepared else {})}
    imported = importing.result()
    came_quantized, wants_int8 = model.is_quantized(imported), pipeline.quantization.mode == "int8"
    if came_quantized and not wants_int8:
        raise InputError(
            f"{source.path.name} is already int8, so it cannot give float C. Remove "
            "`quantization.mode: float`, or give the float model."
        )
    quantizes = wants_int8 and not came_quantized

    calibration: Pending = prepared.calibration if prepared else None
    if quantizes and not prepared:
        calibration = data.draw_random_calibration.submit(
            model.inputs_of(imported), pipeline.calibration.samples, pipeline.seed
        )
    final: Pending = imported
    if quantizes:
        checked = _submit_check(pipeline, imported, calibration, prepared)
        after: Pending = {"wait_for": [checked]}
        final = model.quantize_model.submit(imported, calibration, pipeline.quantization, **after)
    overflow: Pending = model.check_overflow.submit(final) if wants_int8 else None
    exported = model.export_model.submit(final) if wants_int8 else None
    shipped = final
    if pipeline.task == "anomaly":
        normal = pipeline.data.normal if pipeline.data else None
        shipped = model.add_anomaly_score.submit(final, calibration, normal)
    golden = submit_golden_steps(pipeline, shipped, prepared, exported)

    name, host = pipeline.name, host_of(pipeline)
    parts: Pending = prepared and (prepared.dataset, prepared.split, prepared.transform)
    raw: Pending = (parts[0], parts[2]) if pipeline.raw_input else ()
    compiled: dict[str, Pending] = {
        spec.name: compilation.compile_model.submit(shipped, spec, name, *raw)
        for spec in pipeline.targets
    }
    vectors: Pending = golden.vectors
    self_test: Pending = golden.formats.get("c")
    verified: dict[str, Pending] = {
        spec.name: compilation.verify_target.submit(
            compiled[spec.name], vectors, spec, name, self_test
        )
        for spec in pipeline.targets
    }

    scores: Pending = None
    diagnosis: Pending = None
    if calibration:
        samples = evaluation.Samples(calibration, parts, evaluate_on)
        on_host: Pending = compiled.get("host")
        on_host = on_host or compilation.compile_model.submit(shipped, host, name, *raw)
        scores = evaluation.evaluate_model.submit(
            imported,
            shipped,
            on_host,
            samples,
            pipeline.task,
            name,
            host,
            pipeline.head,
            pipeline.class_axis,
        )
        diagnosis = evaluation.diagnose_model.submit(final, samples) if quantizes else None

    findings = report.Findings(
        model=final,
        targets=[(spec, compiled[spec.name], verified[spec.name]) for spec in pipeline.targets],
        evaluation=scores,
        diagnosis=diagnosis,
        overflow=overflow,
        split=parts and parts[1],
        calibration=calibration,
    )
    chosen = prepared.chosen if prepared else None
    speakers: list[Pending] = [imported, *(parts or ()), chosen, calibration, final, shipped]
    speakers += [
        vectors,
        *golden.formats.values(),
        *compiled.values(),
        *verified.values(),
        scores,
        diagnosis,
    ]
    reported = report.create_report.submit(
        findings,
        pipeline.gates,
        pipeline.settings(),
        {role: each.digest for role, each in sources.items()},
        [*filter(None, speakers), *_refit_notice(pipeline)],
    )
    return ModelSteps(
        imported, prepared, calibration, exported, golden, compiled, reported, sources
    )


def _submit_check(
    pipeline: Pipeline, imported: Artifact, calibration: Pending, prepared: DataSteps | None
) -> PrefectFuture[Artifact]:
    golden = GoldenSpec(samples=pipeline.golden.samples, formats=pipeline.golden.formats)
    normal = pipeline.data.normal if pipeline.data else None
    raw: Pending = ()
    if pipeline.raw_input and prepared:
        raw = (pipeline.targets, prepared.dataset, prepared.transform)
    return suitability.check_settings.submit(
        imported, calibration, golden, pipeline.task, normal, *raw
    )


def _refit_notice(pipeline: Pipeline) -> list[str]:
    if not (fitted := pipeline.fitted_steps()):
        return []
    notice = (
        f"This build fitted {' and '.join(fitted)} on its own training split. That suits the "
        "model only if it was trained after `prepare` with the same data, split and seed; to be "
        "sure, set `transform` to the transform.h5 that `prepare` wrote."
    )
    warn(notice)
    return [notice]
