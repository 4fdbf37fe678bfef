"""Prefect tasks: thin, cached and retried adapters over the library, for any flow to use."""

from tinykiln.runtime.caching import cached_task
from tinykiln.store import Artifact, Source, current_store
from tinykiln.tasks.compilation import compile_model, run_external_compiler, verify_target
from tinykiln.tasks.data import (
    draw_random_dataset,
    export_calibration,
    fit_transform,
    generate_calibration,
    ingest_dataset,
    pin_transform,
    sample_calibration,
    split_dataset,
    write_dataset,
    write_subsets,
)
from tinykiln.tasks.evaluation import Samples, diagnose_model, evaluate_model
from tinykiln.tasks.golden import (
    add_raw_vectors,
    create_golden_vectors,
    record_golden_vectors,
    write_golden_format,
)
from tinykiln.tasks.model import (
    add_anomaly_score,
    check_overflow,
    export_model,
    import_model,
    quantize_model,
)

__all__ = [
    "Artifact",
    "Samples",
    "Source",
    "add_anomaly_score",
    "add_raw_vectors",
    "cached_task",
    "check_overflow",
    "compile_model",
    "create_golden_vectors",
    "current_store",
    "diagnose_model",
    "draw_random_dataset",
    "evaluate_model",
    "export_calibration",
    "export_model",
    "fit_transform",
    "generate_calibration",
    "import_model",
    "ingest_dataset",
    "pin_transform",
    "quantize_model",
    "record_golden_vectors",
    "run_external_compiler",
    "sample_calibration",
    "split_dataset",
    "verify_target",
    "write_dataset",
    "write_golden_format",
    "write_subsets",
]
