"""How much flash an ELF file takes."""

from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile


def stored_bytes(path: Path) -> int:
    """Code, constants and initial values. For a file that is not ELF, its size: an upper bound."""
    with path.open("rb") as file:
        try:
            return sum(
                section["sh_size"]
                for section in ELFFile(file).iter_sections()
                if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOBITS"
            )
        except ELFError:
            return path.stat().st_size
