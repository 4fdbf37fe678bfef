"""Which names can prefix the generated C."""

import re

from tinykiln.base.errors import InputError

# <name>.h and lib<name>.a would hide these from the compiler and the linker.
_TAKEN = re.compile(
    r"arm_acle|arm_mve|assert|ctype|errno|features|float|limits|math|std(arg|bool|def|int|io|lib)"
    r"|string|time|c|m|gcc|(tk|tinykiln)(_.*)?",
    re.IGNORECASE,
)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise InputError(
            f"{name!r} cannot prefix C names. Use up to 64 ASCII letters, digits and underscores, "
            "starting with a letter."
        )
    if _TAKEN.fullmatch(name):
        raise InputError(f'"{name}" would clash with a C header or library. Use "my_{name}".')
