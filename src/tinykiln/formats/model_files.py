"""The files that make up a model. Cheap enough to call before every cache look-up."""

from pathlib import Path

from tinykiln.base.errors import InputError
from tinykiln.formats.limits import check_model_bytes

# Every external ONNX tensor has an entry whose key, field 1, is the 8 bytes "location".
_EXTERNAL_DATA_KEY = b"\n\x08location"


def model_files(path: Path) -> list[Path]:
    """The model, then its external weight files by name. Each lies in the model's folder."""
    if not path.is_file():
        reason = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"The model {path} {reason}. Give the path of the model file.")
    check_model_bytes(path.name, path.stat().st_size)
    if path.suffix.lower() != ".onnx" or _EXTERNAL_DATA_KEY not in path.read_bytes():
        return [path]
    from tinykiln.formats.onnx.loading import parse_model, weight_files

    return [path, *weight_files(parse_model(path), path)]
