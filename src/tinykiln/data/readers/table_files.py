"""Open a table of any kind."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.base.notices import warn
from tinykiln.config.data import ReaderSpec
from tinykiln.data.readers.arrays import read_together
from tinykiln.data.readers.delimited import open_delimited
from tinykiln.data.readers.numpy_files import stored_npy
from tinykiln.data.readers.parquet import open_parquet
from tinykiln.data.readers.table import Rows, Table
from tinykiln.ir.tensor import Array

TEXT_SUFFIXES = {".csv", ".tsv", ".txt"}
SUFFIXES = {*TEXT_SUFFIXES, ".parquet", ".npy", ".pkl"}


@contextmanager
def open_table(path: Path, spec: ReaderSpec) -> Iterator[Table]:
    with path.open("rb") as file:
        signature = file.read(4)
    if signature[:1] == b"\x80":
        raise InputError(
            f"{path} is a pickle, and loading a DataFrame from one would run code. Convert it: "
            "pandas.read_pickle(path).to_csv(new_path, index=False)."
        )
    with ExitStack() as stack:
        if signature == b"\x93NUM":
            yield _npy_table(path, spec, stack)
        else:
            is_parquet = signature == b"PAR1"
            yield stack.enter_context(
                open_parquet(path) if is_parquet else open_delimited(path, spec)
            )


def _npy_table(path: Path, spec: ReaderSpec, stack: ExitStack) -> Table:
    """As in TI's tools, the first of several columns is the time."""
    stored = stored_npy(path, stack)
    if len(stored.shape) not in (1, 2) or stored.dtype.kind not in "biuf":
        raise InputError(
            f"{path} holds {list(stored.shape)} of {stored.dtype}, and a recording is numbers as "
            "[time steps, columns]. To use each file as one sample, stack them into one array."
        )
    width = stored.shape[1] if len(stored.shape) == 2 else 1
    headers = ["time" if width > 1 else "1", *map(str, range(2, width + 1))]

    def rows(start: int, array: Array) -> Rows:
        if width > 1 and not spec.inputs and 10 * (array[1:, 0] < array[:-1, 0]).sum() > len(array):
            warn(
                "The first column of a .npy recording is taken for the time, as in TI's tools, "
                "but it does not rise. To keep it, list the columns by number under data.inputs."
            )
        return Rows(
            len(array),
            lambda columns: array[:, list(columns)].astype(np.float64),
            lambda column: array[:, column],
            lambda place: f"{path}, row {start + place}",
        )

    blocks = read_together({"x": stored}, ["x"], path)
    parts = (rows(span.start, read["x"].reshape(-1, width)) for span, read in blocks)
    return Table(headers, [True] * width, False, lambda _: parts)
