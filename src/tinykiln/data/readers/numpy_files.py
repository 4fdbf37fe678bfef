"""NPZ files, NPY files, and folders of NPY files such as x.npy and y.npy."""

import math
import shutil
import tempfile
import tokenize
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tinykiln.base.errors import InputError
from tinykiln.config.data import ReaderSpec
from tinykiln.data.blocks import Block, check_unpacked_size
from tinykiln.data.readers import folders
from tinykiln.data.readers.arrays import Stored, read_arrays
from tinykiln.data.readers.pickles import Unpickler, open_unpickler
from tinykiln.ir.tensor import Array

Opener = Callable[[], IO[bytes]]


def read_numpy(path: Path, spec: ReaderSpec) -> Iterator[Block]:
    with ExitStack() as stack:
        if path.is_dir():
            files = [name for name in folders.walk(path) if folders.suffix(name) == ".npy"]
            arrays = {name[:-4]: stored_npy(path / name, stack) for name in files}
        elif _is_npy(path):
            arrays = {"x": stored_npy(path, stack)}
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            arrays = {
                info.filename[:-4]: _stored(
                    partial(archive.open, info),
                    f'"{info.filename[:-4]}" in {path}',
                    info.file_size,
                    info.compress_size,
                    stack,
                )
                for info in checked_members(archive, path)
                if info.filename.endswith(".npy") and not folders.is_stray(info.filename)
            }
        yield from read_arrays(arrays, path, spec)


def _is_npy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


def checked_members(archive: zipfile.ZipFile, path: Path) -> list[zipfile.ZipInfo]:
    """The members, once it is known that reading them is bounded in time and memory."""
    members = archive.infolist()
    check_unpacked_size(str(path), path.stat().st_size, sum(info.file_size for info in members))
    for info in members:
        # zipfile unpacks the other methods with no bound on a single read.
        if (
            info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            or info.flag_bits & 1
        ):
            raise InputError(
                f'"{info.filename}" in {path} is encrypted or compressed in an unusual way. Save '
                "the data again with NumPy or torch."
            )
    return members


def stored_npy(path: Path, stack: ExitStack) -> Stored:
    size = path.stat().st_size
    return _stored(lambda: path.open("rb"), str(path), size, size, stack)


def _stored(opener: Opener, what: str, size: int, packed: int, stack: ExitStack) -> Stored:
    with opener() as file:
        try:
            is_short = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
            shape, is_fortran, dtype = read_header(file)
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
            raise InputError(f"{what} is not a NumPy array: {error}. Save it again.") from error
        start = file.tell()
    row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def open_rows() -> Callable[[slice], Array]:
        file = stack.enter_context(opener())
        file.read(start)
        if dtype.hasobject:
            texts = _read_objects(stack.enter_context(open_unpickler(what, packed)), file, shape)
            return texts.__getitem__
        if min(shape) < 0 or not row_bytes or size - start < shape[0] * row_bytes:
            raise InputError(
                f"{what} should hold {list(shape)} of {dtype}, and has {size - start:,} bytes: "
                f"row {(size - start) // max(row_bytes, 1):,} is incomplete. Save it again."
            )
        if is_fortran and len(shape) > 1:
            # A row's values lie all over the file, which a compressed member cannot seek in.
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(file, copy)
            copy.flush()
            return lambda span: np.array(
                np.memmap(copy, dtype, "r", 0, shape, "F")[span], order="C"
            )

        def read(span: slice) -> Array:
            wanted = (span.stop - span.start) * row_bytes
            if len(data := file.read(wanted)) < wanted:
                raise EOFError(f"{what} ends within row {span.start + len(data) // row_bytes:,}")
            return np.frombuffer(data, dtype).reshape(-1, *shape[1:])

        return read

    return Stored(shape, dtype, open_rows)


def _read_objects(unpickler: Unpickler, file: IO[bytes], shape: tuple[int, ...]) -> Array:
    """Labels taken from a pandas column are pickled strings."""
    items = getattr(unpickler.load(file), "items", None)
    if not isinstance(items, list) or len(items) != math.prod(shape):
        raise unpickler.refusal("it is not an array")
    if not all(isinstance(item, str | int | float) for item in items):
        raise unpickler.refusal("it holds Python objects, such as arrays of unequal length")
    has_text = any(isinstance(item, str) for item in items)
    if has_text:
        items = ["" if item != item else str(item) for item in items]
    return np.array(items, object if has_text else np.float64).reshape(shape)
