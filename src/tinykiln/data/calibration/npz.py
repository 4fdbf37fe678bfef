"""One NPZ file with x (then x1, x2...), y and index."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from numpy.lib import format as npy

from tinykiln.data.dataset.canonical import Batch


def write_npz(batches: Callable[[], Iterator[Batch]], samples: int, folder: Path) -> None:
    """Streams each array in turn. np.savez would hold them all, and stamp the time."""
    with zipfile.ZipFile(folder / "calibration.npz", "w") as archive:
        for key, first in next(batches()).arrays().items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                header = {
                    "descr": first.dtype.str,
                    "fortran_order": False,
                    "shape": (samples, *first.shape[1:]),
                }
                npy.write_array_header_1_0(member, header)
                for batch in batches():
                    member.write(batch.arrays()[key].tobytes())
