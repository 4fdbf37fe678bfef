"""Handing the exported model to a vendor's NPU compiler."""

import hashlib
import json
import shutil
import sys
import tempfile
from collections.abc import Collection, Mapping
from importlib import metadata
from pathlib import Path

from tinykiln.base.errors import InputError, TransientError
from tinykiln.base.tools import run_tool
from tinykiln.config.targets import PLACEHOLDER, ExternalCompilerSpec
from tinykiln.config.urls import local
from tinykiln.targets import ti
from tinykiln.targets.commands import TRY_AGAIN_STATUS, fill, find_program, named_file_digests, tail

LOG_FILE = "compile.log"
_OUT = "out"
_MODULES = {
    "vela": ("ethosu.vela", "ethos-u-vela", "Install it with `pip install ethos-u-vela`."),
    "ti": (
        ti.SCRIPT,
        "tinyml_tinyverse",
        "It is not on PyPI: install TI's tinyml-tensorlab, and set `command` to "
        f"[<its python>, -m, {ti.SCRIPT}].",
    ),
}


def check_external(spec: ExternalCompilerSpec) -> None:
    """Raise `InputError`, saying how to install it, unless the compiler can be started."""
    _program(spec)
    if spec.ti:
        find_program(ti.cross_compiler_name(spec.ti), _title(spec))
    if isinstance(spec.model, Path) and not spec.model.is_file():
        raise InputError(f"{_title(spec)}: there is no model {spec.model}. Correct its `model`.")


def check_has_model(spec: ExternalCompilerSpec, exported: Collection[str]) -> None:
    """`exported` names the kinds of int8 file that the build has."""
    words = (*(spec.command or ()), *spec.arguments)
    needed = {kind for word in words for kind in PLACEHOLDER.findall(word)} & {"tflite", "onnx"}
    if spec.preset_name and not spec.model:
        needed.add("onnx" if spec.ti else "tflite")
    if missing := needed - set(exported):
        raise InputError(
            f"{_title(spec)} needs the int8 {min(missing)} file, which a float build does "
            "not have. Set `quantization.mode: int8`, or name a file in its `model`."
        )


def external_fingerprint(spec: ExternalCompilerSpec) -> str:
    """Changes with the compiler, and with any file that its arguments name by path."""
    words = [*spec.arguments]
    if spec.ti:
        words.append(find_program(ti.cross_compiler_name(spec.ti), _title(spec)))
    if spec.command:
        found = named_file_digests([*_program(spec), *words])
    else:
        found = [metadata.version(_MODULES[str(spec.preset_name)][1]), *named_file_digests(words)]
    return hashlib.sha256(json.dumps(found).encode()).hexdigest()


def compile_external(
    spec: ExternalCompilerSpec, models: Mapping[str, Path], task: str, folder: Path
) -> None:
    """Leave in `folder` what the compiler wrote, and what it printed as compile.log.

    `models` holds the exported files that there are, under "tflite" and "onnx".
    """
    check_external(spec)
    check_has_model(spec, models)
    with tempfile.TemporaryDirectory(prefix="tinykiln-") as scratch:
        work = Path(scratch).resolve()
        (work / _OUT).mkdir()
        # Fixed relative names keep paths out of the results, and the originals out of reach.
        files = {kind: f"model.{kind}" for kind in models}
        for kind, path in models.items():
            shutil.copyfile(path, work / files[kind])
        if spec.model:
            files["model"] = f"given{spec.model.suffix}"
            shutil.copyfile(local(spec.model), work / files["model"])
        command = _command(spec, files, task, work)
        done = run_tool(command, cwd=work, timeout_seconds=spec.timeout_seconds)
        if done.returncode == TRY_AGAIN_STATUS:
            raise TransientError(f"{_title(spec)} is not ready.{tail(done.stdout)}")
        # TI's script exits with 0 even when it gives up.
        made = (work / _OUT).glob(ti.LIBRARY if spec.ti else "*")
        if done.returncode != 0 or not any(made):
            outcome = f"exit status {done.returncode}" if done.returncode else "no output files"
            raise InputError(f"{_title(spec)} ended with {outcome}.{tail(done.stdout)}")
        shutil.copytree(work / _OUT, folder, dirs_exist_ok=True)
        with (folder / LOG_FILE).open("a", encoding="utf-8") as log:
            log.write(done.stdout.replace(str(work), ".").replace(f"{sys.prefix}/", ".../"))


def _title(spec: ExternalCompilerSpec) -> str:
    return f'External compiler "{spec.name}"'


def _program(spec: ExternalCompilerSpec) -> list[str]:
    if spec.command:
        first, *rest = spec.command
        return [find_program(first, _title(spec)), *rest]
    module, package, way_forward = _MODULES[str(spec.preset_name)]
    try:
        metadata.version(package)
    except metadata.PackageNotFoundError:
        raise InputError(f"{_title(spec)} needs {package}. {way_forward}") from None
    return [sys.executable, "-m", module]


def _command(
    spec: ExternalCompilerSpec, files: Mapping[str, str], task: str, work: Path
) -> list[str]:
    values = {**files, "out": _OUT}
    preset = []
    if spec.preset_name == "vela":
        preset = [files.get("model") or files["tflite"], "--output-dir", _OUT]
    elif spec.ti:
        model = work / (files.get("model") or files["onnx"])
        compiler = find_program(ti.cross_compiler_name(spec.ti), _title(spec))
        preset = ti.arguments(spec.ti, task, model, work / _OUT, Path(compiler))
    return [*fill(_program(spec), values), *preset, *fill(spec.arguments, values)]
