"""A Cortex-M33 without DSP instructions, and a Cortex-M55 with Helium or without."""

import re
import shutil
import subprocess

import pytest

from tests.requirements import need_module, need_programs
from tests.targets.models import build, classifier
from tinykiln import codegen
from tinykiln.base.errors import InputError
from tinykiln.config.targets import TargetSpec
from tinykiln.targets.toolchains import find_toolchain

DSP = r"\t(smlad|sxtb16|smmla|ssub8|sxtab16|smlabb)"
HELIUM = r"\tv\w+\S*\t.*\bq[0-7]\b"


def disassembly(built):
    command = ["arm-none-eabi-objdump", "-d", "-m", "armv8.1-m.main", built.folder / "libnet.a"]
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("core", "flags", "lacking"),
    [
        ("cortex-m33", ["-mcpu=cortex-m33+nodsp"], DSP),
        ("cortex-m55", ["-mcpu=cortex-m55+nomve"], HELIUM),
    ],
)
def test_the_error_names_a_target_that_works(core, flags, lacking, tmp_path):
    assert re.search(lacking, disassembly(build(classifier(), core, tmp_path / "whole")))
    with pytest.raises(InputError, match="#error") as raised:
        build(classifier(), {"name": core, "flags": flags}, tmp_path / "refused")
    way_out = re.search(r"build the target ([\w-]+)", str(raised.value))[1]
    built = build(classifier(), way_out, tmp_path / "plain")
    assert not re.search(lacking, disassembly(built))
    assert built.verify().vectors == 4


@pytest.mark.parametrize(
    ("target", "lacking"),
    [
        ({"name": "cortex-m33-nodsp", "flags": "-mcpu=cortex-m33+nodsp -mfloat-abi=hard"}, DSP),
        ({"name": "cortex-m55-nomve", "flags": "-mfloat-abi=soft"}, HELIUM),
        ({"name": "cortex-m33-nodsp", "compiler": shutil.which("clang")}, DSP),
        ({"name": "cortex-m55-nomve", "compiler": shutil.which("clang")}, HELIUM),
    ],
)
def test_they_take_the_other_float_abi_and_clang(target, lacking, tmp_path):
    need_programs("clang")
    built = build(classifier(), target, tmp_path)
    assert not re.search(lacking, disassembly(built))
    assert built.verify().vectors == 4


@pytest.mark.parametrize(
    ("core", "feature"), [("cortex-m33-nodsp", "DSP"), ("cortex-m55-nomve", "MVE")]
)
def test_the_ziglang_wheel_leaves_the_extension_out(core, feature, tmp_path):
    need_module("ziglang")
    (tmp_path / "a.c").write_text(f"#ifdef __ARM_FEATURE_{feature}\n#error\n#endif\nint a;")
    assert find_toolchain(TargetSpec(name=core, compiler="clang")).compile(tmp_path, "a.c") == "a.o"


def test_an_own_target_of_such_a_name_keeps_its_meaning():
    assert TargetSpec(name="cortex-m33-nodsp", core="cortex-m0plus").core_name == "cortex-m0plus"
    assert TargetSpec(name="cortex-m55-nomve", run="./flash {program}").core_name == "host"


def test_only_a_helium_header_asks_for_the_coprocessors():
    helium, dsp = (codegen.generate(classifier(), "net", isa).files for isa in ("helium", "dsp"))
    assert "CP10 and CP11" in helium["net.h"] and "RTOS" in helium["net.h"]
    assert "CP10" not in dsp["net.h"]
