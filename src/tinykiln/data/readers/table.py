"""What text tables, Parquet files and 2-D arrays have in common."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from tinykiln.ir.tensor import Array


@dataclass(frozen=True, eq=False)
class Rows:
    """Consecutive rows of a table."""

    count: int
    numbers: Callable[[Sequence[int]], Array]
    """The given columns, as [rows, values]."""
    values: Callable[[int], Array]
    """One column as it is, which in a text file is text."""
    locate: Callable[[int], str]


@dataclass(frozen=True, eq=False)
class Table:
    names: list[str]
    """Columns with no header are named by their number, from 1."""
    is_numeric: list[bool]
    has_header: bool
    rows: Callable[[Collection[int]], Iterator[Rows]]
    """Takes the columns whose `values` will be asked for."""
    examples: Callable[[int], list[str]] = lambda _: []
    """The first few values of a column that is not numeric."""
