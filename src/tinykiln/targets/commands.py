"""Commands from the config: argument lists with placeholders, never a shell."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from tinykiln.base.errors import InputError
from tinykiln.config.targets import PLACEHOLDER
from tinykiln.store.digests import file_digest

TRY_AGAIN_STATUS = 75
"""EX_TEMPFAIL: how a user's command asks to be retried."""
_TAIL_CHARACTERS = 3000
_FIX_PATH = "Put it on PATH, or give its path in the config."


def fill(command: Iterable[str], values: Mapping[str, str | Path]) -> list[str]:
    """Replace each {placeholder}, in one pass, so that braces in a value stay as they are."""
    return [PLACEHOLDER.sub(lambda found: str(values[found[1]]), word) for word in command]


def find_program(name: str, needed_by: str, way_forward: str = _FIX_PATH) -> str:
    found = shutil.which(name)
    if found is None:
        raise InputError(f'{needed_by} needs "{name}", which cannot be found. {way_forward}')
    return str(Path(found).absolute())


def named_file_digests(words: Iterable[str]) -> list[str]:
    """The contents of the scripts and other files that a command names by path."""
    paths = (Path(word) for word in words if word.startswith("/"))
    return [file_digest(path) for path in paths if path.is_file()]


def tail(printed: str) -> str:
    """The end of what a tool printed, ready to follow a sentence."""
    text = printed.strip()[-_TAIL_CHARACTERS:]
    return f" It printed:\n{text}" if text else ""
