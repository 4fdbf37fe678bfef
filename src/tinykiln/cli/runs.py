"""The commands that run a flow."""

import functools
import gc
import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from tinykiln.base import notices
from tinykiln.base.errors import InputError
from tinykiln.cli import options, summaries, terminal

if TYPE_CHECKING:
    from tinykiln.config.pipeline import Pipeline
    from tinykiln.flows import Result


def prepare(
    config: options.Config = None,
    /,
    *,
    data: options.Data = None,
    test_data: options.TestData = None,
    out: options.Out = None,
    settings: options.Settings = None,
    force: options.Force = False,
    json: terminal.JsonFlag = False,
) -> None:
    """Split a dataset, fit its preprocessing and draw a calibration set."""
    flags = {"data.path": data, "data.test_path": test_data, "out": out, "force": force}
    _run_and_show("prepare", options.load_pipeline(config, flags, settings), json)


def build(
    config: options.Config = None,
    /,
    *,
    model: options.Model = None,
    data: options.Data = None,
    test_data: options.TestData = None,
    targets: options.Targets = None,
    out: options.Out = None,
    settings: options.Settings = None,
    force: options.Force = False,
    json: terminal.JsonFlag = False,
) -> None:
    """Quantize a model, compile it to C, and verify it on each target."""
    flags = {
        "model": model,
        "data.path": data,
        "data.test_path": test_data,
        "out": out,
        "force": force,
    }
    _run_and_show("build", options.load_pipeline(config, flags, settings, targets), json)


def golden(
    config: options.Config = None,
    /,
    *,
    model: options.Model = None,
    out: options.Out = None,
    settings: options.Settings = None,
    force: options.Force = False,
    json: terminal.JsonFlag = False,
) -> None:
    """Write golden vectors for a model as it is: ONNX, TFLite or a frozen TensorFlow graph."""
    flags = {"model": model, "out": out, "force": force}
    _run_and_show("golden", options.load_pipeline(config, flags, settings), json)


def sweep(
    config: options.Config,
    /,
    *,
    out: options.Out = None,
    settings: options.Settings = None,
    force: options.Force = False,
    json: terminal.JsonFlag = False,
) -> None:
    """Build every variant in the config's grid, and compare accuracy with cost."""
    flags = {"out": out, "force": force}
    _run_and_show("sweep", options.load_pipeline(config, flags, settings), json)


def run_flow(name: str, pipeline: "Pipeline") -> "Result":
    """Run a flow with progress on the terminal, and pass on its warnings."""
    from tinykiln.preflight import check_run

    if not pipeline.notify:  # Otherwise somebody is waiting to hear of a refusal from the flow.
        check_run(name, pipeline)
    with terminal.showing_progress(f"tinykiln {name}"), terminal.showing_training():
        result: Result = getattr(_import_flows(), name)(pipeline)
    for message in result.warnings:
        notices.warn(message)
    return result


@functools.cache
def _import_flows() -> ModuleType:
    """Prefect makes many lasting objects, which the garbage collector would scan in vain."""
    gc.disable()
    try:
        from tinykiln.runtime.logs import drop_misleading_lines

        drop_misleading_lines()
        return importlib.import_module("tinykiln.flows")
    finally:
        gc.freeze()
        gc.enable()


def _run_and_show(name: str, pipeline: "Pipeline", as_json: bool) -> None:
    if (
        not (pipeline.model or pipeline.data or pipeline.sweep or pipeline.train)
        and options.USUAL_CONFIG.is_file()
    ):
        raise InputError(
            f"There is no model and no dataset. To use the config in this folder, name it: "
            f"tinykiln {name} {options.USUAL_CONFIG}"
        )
    result = run_flow(name, pipeline)
    if as_json:
        terminal.show_json(summaries.as_json(result))
    else:
        summaries.show_result(name, result)
