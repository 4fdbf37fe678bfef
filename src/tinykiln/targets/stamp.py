"""Telling what a shipped lib<name>.a was made from."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tinykiln.base.errors import CheckError, check_version
from tinykiln.config.targets import TargetSpec
from tinykiln.targets.toolchains import Toolchain

STAMP_VERSION = 1


@dataclass(frozen=True)
class Stamp:
    """What a library was made from. It is the name of an unused member, which `ar t` shows."""

    core: str
    sources: str
    compiler: str

    @classmethod
    def of(cls, folder: Path, toolchain: Toolchain) -> Self:
        """The stamp that a build of the folder's C would get now."""
        sources = hashlib.sha256()
        for path in source_files(folder):
            sources.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
        compiler = hashlib.sha256(toolchain.version.encode())
        return cls(toolchain.spec.core_name, sources.hexdigest()[:24], compiler.hexdigest()[:8])

    @classmethod
    def read(cls, library: Path) -> Self:
        pattern = rb"tinykiln-v(\d+)_([a-z0-9-]+)_([0-9a-f]{24})_([0-9a-f]{8})\.o"
        found = re.search(pattern, library.read_bytes()) if library.is_file() else None
        if found is None:
            raise CheckError(f"{library} is missing or was not built by tinykiln. Build again.")
        check_version(library, int(found[1]), STAMP_VERSION)
        return cls(*(part.decode() for part in found.groups()[1:]))

    @property
    def file_name(self) -> str:
        return f"tinykiln-v{STAMP_VERSION}_{self.core}_{self.sources}_{self.compiler}.c"


def library_file(name: str) -> str:
    return f"lib{name}.a"


def source_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.[ch]") if path.is_file())


def check_core(folder: Path, name: str, spec: TargetSpec) -> None:
    built_for = Stamp.read(folder / library_file(name)).core
    if built_for != spec.core_name:
        raise CheckError(
            f"{folder / library_file(name)} was built for {built_for}, not for {spec.core_name}. "
            f"Build it for {spec.name}."
        )


def check_not_stale(folder: Path, name: str, toolchain: Toolchain) -> None:
    if Stamp.read(folder / library_file(name)).sources != Stamp.of(folder, toolchain).sources:
        raise CheckError(
            f"{folder / library_file(name)} was not built from the C files beside it. Build again."
        )
