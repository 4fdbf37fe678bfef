"""Text files in the encodings that people save them in."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.data.blocks import BLOCK_BYTES

MAX_LINE_CHARACTERS = 1 << 24

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b]")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def marked_encoding(head: bytes) -> str | None:
    """By the byte order mark, or by the zeros that UTF-16 puts beside every digit."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def control_lines(head: bytes) -> list[int]:
    """For each character that no text holds, its line, from 1."""
    text = head.decode(marked_encoding(head) or "latin-1", errors="ignore").rstrip("\0\x1a")
    return [text.count("\n", 0, found.start()) + 1 for found in _CONTROL.finditer(text)]


def _detect(path: Path) -> str:
    with path.open("rb") as file:
        if encoding := marked_encoding(file.read(4096)):
            return encoding
        file.seek(0)
        try:
            for _ in codecs.iterdecode(iter(lambda: file.read(BLOCK_BYTES), b""), "utf-8"):
                pass
        except UnicodeDecodeError:
            warn("Text that is not UTF-8 is read as Windows-1252. data.encoding names another.")
            return "cp1252"
    return "utf-8"


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[Iterator[str]]:
    """The lines with their endings, and without byte order marks."""
    encoding = encoding or _detect(path)
    try:
        file = path.open(encoding=encoding, errors="replace", newline="")
    except LookupError as error:
        raise InputError(f'data.encoding is "{encoding}", which is no text encoding.') from error
    with file:
        yield _lines(file, path, encoding)


def _lines(file: TextIO, path: Path, encoding: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), start=1):
        if len(line) == MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}, line {number}, has over {MAX_LINE_CHARACTERS:,} characters, which is the "
                "limit. Save samples this large as NPZ."
            )
        if "\ufffd" in line:
            raise InputError(
                f"{path}, line {number}, is not {encoding} text. Save it as UTF-8, or name its "
                "encoding under data.encoding."
            )
        yield line.lstrip("\ufeff").rstrip("\0\x1a")
