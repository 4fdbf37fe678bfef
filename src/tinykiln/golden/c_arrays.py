"""Golden values as C arrays."""

from collections.abc import Sequence
from pathlib import Path

from tinykiln.base.errors import InputError
from tinykiln.codegen.c_text import C_TYPES, literals
from tinykiln.ir import Array

C_FOLDER = Path(__file__).parent / "c"
CHECKSUM_HEADER = C_FOLDER / "tinykiln_checksum.h"
MAX_VALUES = 1 << 25


def check_count(format_name: str, count: int) -> None:
    if count > MAX_VALUES:
        raise InputError(
            f'The golden format "{format_name}" would print {count:,} values as C, and the limit '
            f"is {MAX_VALUES:,}. Lower `golden.samples`, or remove it from `golden.formats`."
        )


def c_type(values: Array) -> str:
    return C_TYPES[values.dtype.name]


def braces(items: Sequence[str], indent: str = "") -> str:
    per_line = max(1, 96 // (2 + max(map(len, items[:64]), default=0)))
    lines = (", ".join(items[at : at + per_line]) for at in range(0, len(items), per_line))
    return "{\n" + "".join(f"{indent}    {line},\n" for line in lines) + indent + "}"


def rows(batch: Array) -> str:
    """The initializer of a two-dimensional array with one row for each sample."""
    return "{\n" + "".join(f"    {braces(literals(row), '    ')},\n" for row in batch) + "}"
