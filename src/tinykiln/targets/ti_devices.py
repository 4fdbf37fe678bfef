"""TI's chips, as tinyml-tensorlab sets its compiler up for each."""

from dataclasses import dataclass, field, replace

from tinykiln.config.targets import TiDevice


@dataclass(frozen=True)
class Device:
    core: str
    compiler: str
    options: str
    """For the C compiler. {include} is that compiler's own folder of headers."""
    npu: str | None = "soft"
    """The type of the `ti-npu` target. None if the chip gets plain C."""
    soft_tasks: frozenset[str] = field(default_factory=frozenset)
    """The tasks that TI keeps off this chip's NPU."""

    def npu_for(self, task: str) -> str | None:
        return "soft" if task in self.soft_tasks else self.npu


def _c28(fpu: str) -> Device:
    options = "--abi=eabi -O3 --opt_for_speed=5 --c99 -v28 -ml -mt --gen_func_subsections"
    return Device("c28", "cl2000", f"{options} --float_support={fpu} -I{{include}} -I.")


def _arm(core: str, fpu: str, options: str) -> Device:
    common = f"-DARM_CPU_INTRINSICS_EXIST -mcpu={core} -mfloat-abi=hard -mfpu={fpu}"
    return Device(core, "tiarmclang", f"{common} {options}")


def _with_npu(device: Device, *soft_tasks: str) -> Device:
    return replace(device, npu="hard", soft_tasks=frozenset(soft_tasks))


_USUAL = "-mlittle-endian -O3 -I. -Wno-return-type"
_C28 = _c28("fpu32")
_C29 = Device("c29", "c29clang", "-O3 -ffast-math -I{include} -I.")
_M0 = Device(
    "cortex-m0plus",
    "tiarmclang",
    "-Os -mcpu=cortex-m0plus -march=thumbv6m -mtune=cortex-m0plus -mthumb -mfloat-abi=soft -I. "
    "-Wno-return-type",
)
_M4 = _arm(
    "cortex-m4", "fpv4-sp-d16", "-O3 -Wl,-u,_c_int00 -Wno-return-type -march=armv7e-m -mthumb"
)
_M33 = _arm("cortex-m33", "fpv5-sp-d16", f"{_USUAL} -march=armv8-m.main")
_M33_CDE = _arm("cortex-m33", "fpv5-sp-d16", f"{_USUAL} -march=thumbv8.1-m.main+cdecp0")
_WIRELESS_CDE = replace(
    _M33_CDE, options=f"{_M33_CDE.options} -Wno-incompatible-pointer-types", npu="m33cde"
)
_R5 = _arm("cortex-r5", "vfpv3-d16", _USUAL)
_BUT_CLASSIFICATION = ("regression", "anomaly", "forecasting")

DEVICES: dict[TiDevice, Device] = {
    "am13e2": _with_npu(_M33_CDE, *_BUT_CLASSIFICATION),
    "am261": replace(_R5, npu=None),
    "am263": _R5,
    "am263p": replace(_R5, npu=None),
    "cc1312": _M4,
    "cc1314": _M33,
    "cc1352": _M4,
    "cc1354": _M33,
    "cc2745": _WIRELESS_CDE,
    "cc2755": _WIRELESS_CDE,
    "cc35x1": _WIRELESS_CDE,
    "f280013": _C28,
    "f280015": _C28,
    "f28002x": _C28,
    "f28003": _C28,
    "f28004": _C28,
    "f2807x": _C28,
    "f2837": _C28,
    "f2837xs": _C28,
    "f2838x": _C28,
    "f28e12": _C28,
    "f28p55": _with_npu(_C28, "forecasting"),
    "f28p551x": _C28,
    "f28p65": _c28("fpu64"),
    "f29h85": _C29,
    "f29p32": _C29,
    "f29p58": _C29,
    "mspm0g3507": _M0,
    "mspm0g3519": _M0,
    "mspm0g5187": _with_npu(_M0),
    "mspm33c32": _M33_CDE,
    "mspm33c34": _with_npu(_M33_CDE, *_BUT_CLASSIFICATION),
}
