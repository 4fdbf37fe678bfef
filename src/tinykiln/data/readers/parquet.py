"""Parquet files. A column of equally long lists gives that many values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tinykiln.base.errors import InputError
from tinykiln.data.blocks import check_size, check_unpacked_size, rows_per_block
from tinykiln.data.readers.table import Rows, Table
from tinykiln.ir.tensor import Array


@contextmanager
def open_parquet(path: Path) -> Iterator[Table]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            about = file.metadata
            groups = [about.row_group(number) for number in range(about.num_row_groups)]
            values = sum(g.column(n).num_values for g in groups for n in range(g.num_columns))
            unpacked = max(4 * values, sum(group.total_byte_size for group in groups))
            check_unpacked_size(str(path), path.stat().st_size, unpacked)
            row_bytes = check_size(str(path), (about.num_rows, values // max(about.num_rows, 1)), 8)
            batches = file.iter_batches(rows_per_block(row_bytes), use_threads=False)
            kinds = [_is_numeric(field.type) for field in file.schema_arrow]
            names = file.schema_arrow.names

            def examples(column: int) -> list[str]:
                first = islice(file.iter_batches(30, columns=[names[column]]), 1)
                return [str(value) for batch in first for value in batch.column(0).to_pylist()]

            yield Table(names, kinds, True, lambda _: _blocks(batches, path), examples)
    except (pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}. Save it again.") from error


def _is_list(kind: Any) -> bool:
    from pyarrow import types

    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _is_numeric(kind: Any) -> bool:
    from pyarrow import types

    if _is_list(kind):
        return _is_numeric(kind.value_type)
    tests = (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal)
    return any(test(kind) for test in tests)


def _blocks(batches: Iterator[Any], path: Path) -> Iterator[Rows]:
    start = 0
    for batch in batches:
        yield _rows(batch, start, path)
        start += batch.num_rows


def _rows(batch: Any, start: int, path: Path) -> Rows:
    def locate(place: int) -> str:
        return f"{path}, row {start + place}"

    def values(number: int) -> Array:
        column, shape = batch.column(number), [batch.num_rows]
        while True:
            faults = np.asarray(column.is_null())
            if _is_list(column.type) and not faults.any():
                lengths = np.asarray(column.value_lengths())
                faults = (lengths != lengths[0]) | (lengths == 0)
            if faults.any():
                row = int(faults.argmax()) * batch.num_rows // len(faults)
                raise InputError(
                    f'{locate(row)}, column "{batch.schema.names[number]}", is empty or not as '
                    "long as the others. Correct it or remove the row."
                )
            if not _is_list(column.type):
                array: Array = column.to_numpy(zero_copy_only=False).reshape(shape)
                return array
            column, shape = column.flatten(), [*shape, int(lengths[0])]

    def numbers(columns: Sequence[int]) -> Array:
        if text := [n for n in columns if not _is_numeric(batch.column(n).type)]:
            raise InputError(
                f'The column "{batch.schema.names[text[0]]}" of {path} does not hold numbers. '
                "Check data.inputs, data.label and `task`."
            )
        arrays = [values(column).astype(np.float64) for column in columns]
        if len(arrays) == 1 and arrays[0].ndim > 1:
            return arrays[0]
        return np.hstack([array.reshape(batch.num_rows, -1) for array in arrays])

    return Rows(batch.num_rows, numbers, values, locate)
