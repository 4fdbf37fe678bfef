"""The arguments of TI's neural network compiler, built as TI's own tools build them."""

from pathlib import Path

from tinykiln.config.targets import TiSpec
from tinykiln.targets.ti_devices import DEVICES

SCRIPT = "tinyml_tinyverse.references.common.compilation"
LIBRARY = "artifacts/mod.a"


def default_flags(task: str, quantized: bool, auto_quantization: bool = True) -> dict[str, bool]:
    """TI's matrix. Levels 1 and 2 share a column."""
    return {
        "skip_normalize": quantized and not (task == "regression" and auto_quantization),
        "output_int": quantized and task == "classification",
    }


def flags(spec: TiSpec, task: str) -> dict[str, bool]:
    """The matrix, with an explicit setting winning. Only the `ti-npu` target has these flags."""
    explicit = {"skip_normalize": spec.skip_normalize, "output_int": spec.output_int}
    if not any(words[0] == "ti-npu" for words in _target_parts(spec)):
        return dict.fromkeys(explicit, False)
    defaults = default_flags(task, spec.quantization > 0, spec.auto_quantization)
    return defaults | {name: value for name, value in explicit.items() if value is not None}


def target_string(spec: TiSpec, task: str) -> str:
    """The TVM target. It is parsed, so the flags and the downgrade reach a bare `ti-npu` too."""
    parts = _target_parts(spec)
    for words in parts:
        if words[0] == "ti-npu":
            options = {"type": DEVICES[spec.device].npu_for(task) or "soft"}
            options |= {key: value for key, _, value in (w.partition("=") for w in words[1:])}
            if spec.quantization != 2 and options["type"] == "hard":
                options["type"] = "soft"
            options |= {name: str(value).lower() for name, value in flags(spec, task).items()}
            words[1:] = [f"{key}={value}" if value else key for key, value in options.items()]
    return ", ".join(" ".join(words) for words in parts)


def _target_parts(spec: TiSpec) -> list[list[str]]:
    target = spec.target or ("c, ti-npu" if DEVICES[spec.device].npu else "c")
    return [part.split() for part in target.split(",") if part.strip()]


def cross_compiler_name(spec: TiSpec) -> str:
    return spec.cross_compiler or DEVICES[spec.device].compiler


def arguments(spec: TiSpec, task: str, model: Path, out: Path, cross_compiler: Path) -> list[str]:
    """The paths must be absolute: TI's script changes its working directory."""
    device = DEVICES[spec.device]
    options = device.options.format(include=cross_compiler.resolve().parents[1] / "include")
    return [
        *("--FILE", str(model), "--output_dir", str(out), "--config", "default"),
        *("--cross_compiler", str(cross_compiler), f"--cross_compiler_options={options}"),
        *("--target", target_string(spec, task), "--target_c_mcpu", device.core),
        "--keep_libc_files" if spec.keep_libc_files else "--no-keep_libc_files",
        # Its own log has times in it, and repeats what it prints, which is kept.
        *("--lis", str(out.parent / "compilation.lis"), "--generic-model", "True"),
    ]
