import json
import re
import sys
from pathlib import Path
from typing import get_args

import pytest
import tflite
from pydantic import ValidationError

from tests.requirements import need_module
from tests.targets.models import classifier
from tinykiln import targets
from tinykiln.base.errors import InputError, TransientError
from tinykiln.config.targets import ExternalCompilerSpec, TiDevice, TiSpec
from tinykiln.formats.tflite import write_tflite
from tinykiln.targets import ti
from tinykiln.targets.ti_devices import DEVICES


@pytest.fixture
def models(tmp_path):
    (tmp_path / "exported.tflite").write_bytes(write_tflite(classifier()))
    (tmp_path / "exported.onnx").write_bytes(b"exported")
    return {kind: tmp_path / f"exported.{kind}" for kind in ("tflite", "onnx")}


def script(code, **settings):
    command = (sys.executable, "-c", code, "{onnx}", "{out}")
    return ExternalCompilerSpec(name="mine", command=command, **settings)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_vela_puts_the_exported_model_on_the_npu_reproducibly(models, tmp_path):
    need_module("ethosu")
    spec = ExternalCompilerSpec(name="vela", arguments=("--accelerator-config", "ethos-u55-64"))
    for folder in ("first", "second"):
        targets.compile_external(spec, models, "classification", tmp_path / folder)
    files = contents(tmp_path / "first")
    assert files == contents(tmp_path / "second")
    model = tflite.Model.GetRootAs(files["model_vela.tflite"])
    assert model.Subgraphs(0).OperatorsLength() == 1
    assert model.OperatorCodes(0).CustomCode() == b"ethos-u"
    assert b"Ethos_U55_64" in files["compile.log"]
    assert sys.prefix.encode() not in b"".join(files.values())


def test_a_command_gets_the_model_and_its_log_is_kept_without_paths(models, tmp_path):
    code = "import os, shutil, sys; shutil.copy(*sys.argv[1:]); print('in', os.getcwd())"
    targets.compile_external(script(code), models, "classification", tmp_path / "out")
    assert contents(tmp_path / "out") == {"model.onnx": b"exported", "compile.log": b"in .\n"}


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("raise SystemExit('bad operator')", InputError, "(?s)exit status 1.*bad operator"),
        ("pass", InputError, "no output files"),
        ("raise SystemExit(75)", TransientError, "not ready"),
        ("import os; os.kill(os.getpid(), 9)", TransientError, "killed"),
    ],
)
def test_only_faults_that_can_heal_are_transient(code, error, message, models, tmp_path):
    with pytest.raises(error, match=message):
        targets.compile_external(script(code), models, "classification", tmp_path / "out")


def test_a_missing_model_never_falls_back_on_another(models, tmp_path):
    with pytest.raises(InputError, match="there is no model"):
        spec = script("pass", model=tmp_path / "absent.onnx")
        targets.compile_external(spec, models, "classification", tmp_path / "out")
    with pytest.raises(InputError, match="a float build does not have"):
        targets.compile_external(script("pass"), {}, "classification", tmp_path / "out")


@pytest.mark.parametrize(
    "settings", ["velo", "ti", {"name": "mine", "command": ["npuc", "{onnx}"]}]
)
def test_incomplete_settings_are_refused(settings):
    with pytest.raises(ValidationError, match=r"needs a `command`|go together|\{out\}"):
        ExternalCompilerSpec.model_validate(settings)


@pytest.mark.parametrize(
    ("task", "settings", "options"),
    [
        ("classification", {"quantization": 0}, "soft false false"),
        ("classification", {"quantization": 1}, "soft true true"),
        ("classification", {"quantization": 2}, "hard true true"),
        ("classification", {"quantization": 2, "device": "F28003"}, "soft true true"),
        ("classification", {"output_int": False}, "soft true false"),
        ("regression", {"quantization": 0, "auto_quantization": False}, "soft false false"),
        ("regression", {"quantization": 2}, "hard false false"),
        ("regression", {"auto_quantization": False}, "soft true false"),
        ("regression", {"output_int": True}, "soft false true"),
        ("forecasting", {"quantization": 0}, "soft false false"),
        ("forecasting", {"quantization": 1}, "soft true false"),
        ("anomaly", {"quantization": 2}, "hard true false"),
        ("forecasting", {"quantization": 2}, "soft true false"),
        ("forecasting", {"quantization": 2, "target": "c, ti-npu type=hard"}, "hard true false"),
        ("classification", {"quantization": 2, "device": "AM13E2"}, "hard true true"),
        ("regression", {"quantization": 2, "device": "AM13E2"}, "soft false false"),
        ("anomaly", {"quantization": 2, "device": "AM13E2"}, "soft true false"),
        ("forecasting", {"quantization": 2, "device": "MSPM33C34"}, "soft true false"),
        ("classification", {"quantization": 1, "device": "CC2755"}, "m33cde true true"),
        ("anomaly", {"skip_normalize": False}, "soft false false"),
        ("classification", {"target": "c,ti-npu"}, "soft true true"),
        ("anomaly", {"target": "c, ti-npu type=hard"}, "soft true false"),
    ],
)
def test_the_ti_matrix(task, settings, options):
    spec = TiSpec.model_validate({"device": "F28P55"} | settings)
    wanted = "c, ti-npu type={} skip_normalize={} output_int={}".format(*options.split())
    assert ti.target_string(spec, task) == wanted


def test_other_ti_options_and_targets_pass_through():
    spec = TiSpec(device="am13e2", target="c -mcpu=x, ti-npu opt_for_space=true output_int=false")
    assert ti.target_string(spec, "classification") == (
        "c -mcpu=x, ti-npu type=soft opt_for_space=true output_int=true skip_normalize=true"
    )


@pytest.mark.parametrize("settings", [{"device": "AM263P"}, {"device": "F28P55", "target": "c"}])
def test_plain_c_takes_and_gives_floats(settings):
    spec = TiSpec.model_validate(settings)
    assert ti.target_string(spec, "classification") == "c"
    assert ti.flags(spec, "classification") == {"skip_normalize": False, "output_int": False}


def test_every_ti_device_is_known_and_documented():
    manual = (Path(__file__).parents[2] / "docs/targets.md").read_text()
    documented = re.findall(r"\b(?:am|cc|f2|mspm)\w+\d\w*", manual.partition("### TI")[2].lower())
    assert set(get_args(TiDevice)) == set(DEVICES) == set(documented)


RECORD_TI_ARGUMENTS = """
import argparse, json, pathlib
parser = argparse.ArgumentParser()
for name in "FILE output_dir config cross_compiler cross_compiler_options".split():
    parser.add_argument("--" + name, required=True)
for name in "target target_c_mcpu lis generic-model".split():
    parser.add_argument("--" + name, required=True)
parser.add_argument("--keep_libc_files", action=argparse.BooleanOptionalAction, required=True)
given = parser.parse_args()
given.FILE = pathlib.Path(given.FILE).read_text()
folder = pathlib.Path(given.output_dir, "artifacts")
folder.mkdir()
(folder / "mod.a").write_text(json.dumps(vars(given)))
"""


@pytest.mark.parametrize(
    ("device", "core", "option", "keep"),
    [
        ("MSPM0G5187", "cortex-m0plus", "-march=thumbv6m", True),
        ("F28P55", "c28", "/include", False),
        ("F28P65", "c28", "--float_support=fpu64", False),
        ("F29H85", "c29", "-ffast-math", False),
    ],
)
def test_the_ti_preset_passes_tis_arguments(device, core, option, keep, models, tmp_path):
    """A stand-in reads the arguments: TI's compiler cannot be installed from PyPI."""
    spec = ExternalCompilerSpec(
        name="ti",
        command=(sys.executable, "-c", RECORD_TI_ARGUMENTS),
        ti=TiSpec(device=device, cross_compiler=sys.executable, keep_libc_files=keep),
    )
    targets.compile_external(spec, models, "forecasting", tmp_path / "out")
    given = json.loads((tmp_path / "out/artifacts/mod.a").read_text())
    assert (given["FILE"], given["generic_model"]) == ("exported", "True")
    assert (given["target_c_mcpu"], given["keep_libc_files"]) == (core, keep)
    assert given["target"] == "c, ti-npu type=soft skip_normalize=true output_int=false"
    assert option in given["cross_compiler_options"]


def test_ti_is_not_taken_at_its_exit_status_and_says_where_to_get_it(models, tmp_path):
    settings = TiSpec(device="am263", cross_compiler=sys.executable)
    silent = ExternalCompilerSpec(name="ti", command=(sys.executable, "-c", "pass"), ti=settings)
    with pytest.raises(InputError, match="no output files"):
        targets.compile_external(silent, models, "classification", tmp_path / "out")
    with pytest.raises(InputError, match="not on PyPI"):
        targets.check_external(ExternalCompilerSpec(name="ti", ti=settings))
