"""Which files a dataset consists of. Cheap to import, since flows ask before every run."""

from pathlib import Path

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SIGNATURE_OFFSETS = (0, 512, 1024, 2048, 4096)


def companion_files(path: Path) -> list[Path]:
    """The files that an HDF5 file's virtual datasets and external links take data from."""
    try:
        if not path.is_file():
            return []
        with path.open("rb") as file:
            head = file.read(_SIGNATURE_OFFSETS[-1] + len(_HDF5_SIGNATURE))
    except PermissionError:
        return []  # whoever reads it next says so
    if not any(head.startswith(_HDF5_SIGNATURE, offset) for offset in _SIGNATURE_OFFSETS):
        return []
    from tinykiln.data.readers.hdf5_files import linked_files

    return linked_files(path)
