"""HDF5 with any key names. HDF5 makes up zeros for data that is missing, so that is checked."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import cast, get_args

import h5py
import numpy as np

from tinykiln.base import hdf5
from tinykiln.base.errors import InputError
from tinykiln.base.filenames import DATASET_FILE
from tinykiln.config.data import ReaderSpec, SourceLayout
from tinykiln.data.blocks import MAX_SAMPLE_BYTES, Block, check_unpacked_size
from tinykiln.data.dataset.canonical import input_key
from tinykiln.data.readers.arrays import Stored, read_arrays
from tinykiln.data.readers.matlab import as_in_matlab
from tinykiln.ir.tensor import Array

MAX_ENTRIES = 10_000
MAX_DEPTH = 8
MAX_CHUNK_BYTES = 1 << 30


@contextmanager
def open_source(path: Path) -> Iterator[h5py.File]:
    """Damage is an OSError with no errno, whichever way h5py reports it."""
    try:
        with h5py.File(path, "r", rdcc_nbytes=0) as file:
            yield file
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        raise OSError(str(error)) from error


def read_hdf5(path: Path, spec: ReaderSpec) -> Iterator[Block]:
    path = path / DATASET_FILE if path.is_dir() else path
    with open_source(path) as file:
        layout, class_names, inputs = None, [], {}
        if "tinykiln" in file.attrs:
            hdf5.check_version(file, path)
            class_names = hdf5.read_texts(file, "class_names")
            inputs = {input_key(n): x for n, x in enumerate(hdf5.read_texts(file, "input_names"))}
        if (stated := hdf5.as_text(file.attrs.get("layout"))) in get_args(SourceLayout):
            layout = cast(SourceLayout, stated)
        arrays = as_in_matlab(
            stored_arrays(file, path),
            file,
            path,
            spec,
            lambda key, axis: _open_rows(file[key], f'"{key}" in {path}', axis),
        )
        yield from read_arrays(arrays, path, spec, layout, class_names, inputs)


def is_keras_model(path: Path) -> bool:
    with open_source(path) as file:
        marks = {"model_config", "keras_version", "layer_names"}
        return bool(marks & set(file.attrs)) or {"layers", "vars"} <= set(file)


def stored_arrays(file: h5py.File, path: Path) -> dict[str, Stored]:
    arrays = {}
    for key, dataset in datasets(file, path):
        if dataset is None:
            raise InputError(f'"{key}" in {path} links to data that is gone. Restore that file.')
        opener = partial(_open_rows, dataset, f'"{key}" in {path}')
        fill = dataset.fillvalue if dataset.dtype.kind in "biuf" else None
        arrays[key] = Stored(dataset.shape or (), dataset.dtype, opener, fill)
    return arrays


def datasets(file: h5py.File, path: Path) -> Iterator[tuple[str, h5py.Dataset | None]]:
    """Every dataset by its key, through links too. One that a link does not reach is None."""
    pending, seen, entries = [("", file["/"])], set(), 0
    while pending:
        prefix, group = pending.pop(0)
        if group.id in seen:
            continue
        seen.add(group.id)
        if (entries := entries + len(group)) > MAX_ENTRIES:
            raise InputError(
                f"{path} has over {MAX_ENTRIES:,} entries, which is the limit. Stack the samples "
                "into one array."
            )
        for name in group:
            try:
                node = group.get(name)
            except RuntimeError:  # a loop of links
                node = None
            if isinstance(node, h5py.Group):
                pending.append((f"{prefix}{hdf5.as_text(name)}/", node))
            elif node is None or isinstance(node, h5py.Dataset):
                yield prefix + hdf5.as_text(name), node


def linked_files(path: Path) -> list[Path]:
    """The other files that an HDF5 file takes data from, which belong in its cache key."""
    found = [path]
    for each in found:
        try:
            with open_source(each) as file:
                for _, dataset in datasets(file, each):
                    if dataset is not None:
                        sources = dataset.virtual_sources() if dataset.is_virtual else []
                        files = [_resolve(dataset, source.file_name) for source in sources]
                        files.append(Path(dataset.file.filename))
                        found += [f for f in dict.fromkeys(files) if f not in found and f.is_file()]
        except OSError:
            continue  # the reader says what is wrong with it
    return found[1:]


def _resolve(dataset: h5py.Dataset, name: str) -> Path:
    """A virtual source's file, looked for as HDF5 does."""
    own = Path(dataset.file.filename)
    places = [own] if name == "." else [own.parent / name, own.parent / Path(name).name, Path(name)]
    return next((place.resolve() for place in places if place.is_file()), places[0])


def _open_rows(dataset: h5py.Dataset, what: str, axis: int = 0) -> Callable[[slice], Array]:
    """The rows run along `axis`, which they are given with in front."""
    if dataset.size:
        _check_stored(dataset, what, MAX_DEPTH)
    row_bytes = max(dataset.nbytes // max(dataset.shape[axis], 1), 1)
    # A compressed chunk is unpacked whole at every touch, so whole bands of chunks are read.
    is_filtered = dataset.chunks and dataset.id.get_create_plist().get_nfilters()
    band = min(dataset.chunks[axis], max(MAX_SAMPLE_BYTES // row_bytes, 1)) if is_filtered else 1
    held = np.empty((0, *dataset.shape[:axis], *dataset.shape[axis + 1 :]), dataset.dtype)

    def read(span: slice) -> Array:
        nonlocal held
        head, wanted = held[: span.stop - span.start], span.stop - span.start
        if len(head) == wanted:
            held = held[wanted:]
            return head.copy()
        head, held = head.copy(), head[:0].copy()
        try:
            rows = slice(span.start + len(head), -(-span.stop // band) * band)
            more = np.moveaxis(dataset[(*[slice(None)] * axis, rows)], axis, 0)
        except OSError as error:
            if error.errno:
                raise
            raise InputError(
                f"Cannot read rows {span.start:,} to {span.stop - 1:,} of {what}: {error}. Save "
                "the file again, with gzip or no compression."
            ) from error
        rest, held = np.split(more, [wanted - len(head)])
        return np.concatenate([head, rest]) if len(head) else rest

    return read


def _check_stored(dataset: h5py.Dataset, what: str, depth: int) -> None:
    if dataset.is_virtual:
        return _check_virtual(dataset, what, depth)
    if dataset.external:
        raise InputError(f"{what} is kept in raw files outside it. Repack it with h5repack.")
    if dataset.chunks is None:
        if not dataset.id.get_storage_size():
            raise _missing(what, 0, len(dataset), "were never written")
        return None
    grid = [-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
    if dataset.id.get_num_chunks() < math.prod(grid):
        raise _missing(what, *_first_gap(dataset, math.prod(grid[1:])), "were never written")
    if (chunk_bytes := math.prod(dataset.chunks) * dataset.dtype.itemsize) > MAX_CHUNK_BYTES:
        raise InputError(
            f"{what} has chunks of {chunk_bytes:,} bytes, and the limit is {MAX_CHUNK_BYTES:,}. "
            "Repack it with smaller chunks."
        )
    # Against the whole file, since masks beside their images pack almost as well as zeros.
    return check_unpacked_size(what, dataset.file.id.get_filesize(), dataset.nbytes)


def _first_gap(dataset: h5py.Dataset, chunks_per_band: int) -> tuple[int, int]:
    """The first run of rows that lack a chunk, end excluded."""
    starts: list[int] = []
    dataset.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset[0]))
    bands, counts = np.unique(starts, return_counts=True)
    whole = bands[counts == chunks_per_band].tolist()
    return _uncovered([(at, at + dataset.chunks[0]) for at in whole], len(dataset))


def _uncovered(ranges: list[tuple[int, int]], rows: int) -> tuple[int, int]:
    reached = 0
    for start, end in sorted(ranges):
        if start > reached:
            return reached, start
        reached = max(reached, end)
    return min(reached, rows), rows


def _check_virtual(dataset: h5py.Dataset, what: str, depth: int) -> None:
    covered, values = [], 0
    for source in dataset.virtual_sources():
        low, high = source.vspace.get_select_bounds()
        rows, path = (low[0], high[0] + 1), _resolve(dataset, source.file_name)
        gone = _missing(what, *rows, f'come from "{source.dset_name}" in {path}, which is gone')
        if not depth or not path.is_file():
            raise gone
        with open_source(path) as file:
            if not isinstance(origin := file.get(source.dset_name), h5py.Dataset):
                raise gone
            if source.src_space.get_select_type() == h5py.h5s.SEL_HYPERSLABS:
                is_short = source.src_space.get_select_bounds()[1][0] >= len(origin)
            else:
                is_short = origin.size < source.vspace.get_select_npoints()
            if is_short:
                raise _missing(what, *rows, f"come from {path}, which has too few rows")
            _check_stored(origin, f'"{source.dset_name}" in {path}', depth - 1)
        covered.append(rows)
        values += source.vspace.get_select_npoints()
    if values < dataset.size:
        start, end = _uncovered(covered, len(dataset))
        raise _missing(what, *((start, end) if start < end else (0, end)), "have no whole source")


def _missing(what: str, start: int, end: int, cause: str) -> InputError:
    return InputError(
        f"Rows {start:,} to {end - 1:,} of {what} {cause}, and HDF5 would supply zeros for them. "
        "Restore that data, or write the file again."
    )
