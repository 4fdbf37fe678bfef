"""Folders of images, one folder for each class."""

import struct
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tinykiln.base.errors import InputError
from tinykiln.base.notices import track, warn
from tinykiln.config.data import ReaderSpec
from tinykiln.data.blocks import Block, check_size, check_unpacked_size
from tinykiln.data.readers.folders import list_entries
from tinykiln.data.readers.samples import Sample, stack_samples
from tinykiln.ir.tensor import Array

SUFFIXES = {
    ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp",
    ".ppm", ".pgm", ".pbm",
}  # fmt: skip
# Pillow would hand some other formats, such as EPS, to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_QUARTER_TURNS = (5, 6, 7, 8)
MAX_PIXELS = 120_000_000


def read_images(folder: Path, spec: ReaderSpec) -> Iterator[Block]:
    """Pixels are 8-bit whatever the files' depth. Transparency is dropped."""
    entries = list_entries(folder, SUFFIXES, labelled=spec.label is not False)
    if not entries:
        return
    size, mode = spec.image_size, spec.image_mode
    if size is None or mode is None:
        paths = (folder / entry.name for entry in entries)
        looks = Counter(map(_look, track("Sizing up the images", paths, len(entries))))
        mode = mode or ("gray" if all(is_gray for _, is_gray in looks) else "rgb")
        size = size or _commonest_size(looks)
    height, width = (size * 2)[:2]
    row_bytes = check_size(
        str(folder), (len(entries), height, width, 1 if mode == "gray" else 3), 1
    )
    if spec.image_size is None:
        packed = sum((folder / entry.name).stat().st_size for entry in entries)
        check_unpacked_size(str(folder), packed, row_bytes * len(entries))

    def samples() -> Iterator[Sample]:
        for entry in track("Reading the images", entries, len(entries)):
            path = folder / entry.name
            pixels = _pixels(path, (width, height), "L" if mode == "gray" else "RGB")
            yield Sample([pixels], entry.label, str(path), entry.split)

    settled = {"image_size": (height, width), "image_mode": mode}
    yield from stack_samples(
        samples(), layout="channels_last", labels_are_names=True, settled=settled
    )


def _commonest_size(looks: Counter[tuple[tuple[int, int], bool]]) -> tuple[int, ...]:
    sizes: Counter[tuple[int, int]] = Counter()
    for (size, _), count in looks.items():
        sizes[size] += count
    best = min(sizes, key=lambda size: (-sizes[size], size[0] * size[1], size))
    if len(sizes) > 1:
        warn(
            f"The images come in {len(sizes):,} sizes, and are resized to the commonest, {best[0]} "
            f"high and {best[1]} wide. data.image_size chooses another."
        )
    return best


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has over {MAX_PIXELS:,} pixels, which is the limit")
            yield image
    except (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def _look(path: Path) -> tuple[tuple[int, int], bool]:
    """The upright height and width, and whether the image is gray."""
    with _opened(path) as image:
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        # Pillow reports a TIFF's size as it is once upright.
        is_turned &= image.format != "TIFF"
        if image.mode == "P":
            colours = np.reshape(image.getpalette() or [], (-1, 3))
            is_gray = bool((colours == colours[:, :1]).all())
        else:
            is_gray = Image.getmodebase(image.mode) == "L"
        return (image.size if is_turned else (image.height, image.width)), is_gray


def _pixels(path: Path, size: tuple[int, int], mode: str) -> Array:
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] in "IF":
            image = _eight_bit(image)
        resized = image.convert(mode).resize(size, Image.Resampling.BILINEAR)
        return np.asarray(resized).reshape(size[1], size[0], -1)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images at 255 instead of scaling them."""
    values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
    if not ((values >= 0) & (values <= white)).all():
        raise ValueError(f"its values do not lie between 0 and {white}")
    return Image.fromarray((values * (255 / white)).round().astype(np.uint8))
