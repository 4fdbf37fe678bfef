"""The lines of a text file of any length."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.base.text import WINDOWS, decoded

MAX_LINE_CHARACTERS = 1 << 24
PIECE_BYTES = 1 << 16


def pieces(file: BinaryIO) -> Iterator[bytes]:
    """A file in parts that end between two characters."""
    while piece := file.read(PIECE_BYTES):
        while piece[-1] > 127 and len(piece) < 2 * PIECE_BYTES and (more := file.read(4)):
            piece += more
        yield piece


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[Iterator[str]]:
    """The lines with their endings, and without byte order marks."""
    if encoding is None:
        with path.open("rb") as raw:
            # The first accent may lie far down.
            text = decoded(min(pieces(raw), key=bytes.isascii, default=b""))
        encoding = text.encoding if text else "utf-8"
        if encoding == WINDOWS:
            warn("Some text is read as Windows-1252. data.encoding names another encoding.")
    try:
        file = path.open(encoding=encoding, errors="replace")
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
