"""Folders of images, one folder for each class."""

import re
import struct
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tinykiln.base.errors import InputError
from tinykiln.base.notices import track, warn
from tinykiln.config.base import Task
from tinykiln.config.data import ReaderSpec
from tinykiln.data.blocks import Block, check_size, check_unpacked_size
from tinykiln.data.notes import note
from tinykiln.data.readers.entries import count_classes, list_entries, names_to_suggest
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


class _Look(NamedTuple):
    size: tuple[int, int]
    """The upright height and width."""
    is_gray: bool
    is_deep: bool


def read_images(folder: Path, spec: ReaderSpec, task: Task) -> Iterator[Block]:
    """Pixels run from 0 to 255, with fractions if a file has more than 8 bits."""
    entries = list_entries(folder, SUFFIXES, spec, task)
    if not entries:
        return
    pattern = names_to_suggest(entries, spec, task, has_labels=count_classes(entries) > 1)
    paths = (folder / entry.name for entry in entries)
    looks = Counter(map(_look, track("Sizing up the images", paths, len(entries))))
    mode = spec.image_mode or ("gray" if all(look.is_gray for look in looks) else "rgb")
    size = spec.image_size or _commonest_size(looks)
    is_deep = _review(looks, spec, folder)
    height, width = (size * 2)[:2]
    channels = (1 if mode == "gray" else 3) + (spec.image_alpha == "keep")
    row_bytes = check_size(
        str(folder), (len(entries), height, width, channels), 4 if is_deep else 1
    )
    if spec.image_size is None:
        packed = sum((folder / entry.name).stat().st_size for entry in entries)
        check_unpacked_size(str(folder), packed, row_bytes * len(entries))

    def samples() -> Iterator[Sample]:
        for entry in track("Reading the images", entries, len(entries)):
            path = folder / entry.name
            pixels = _pixels(path, (width, height), "L" if mode == "gray" else "RGB", spec)
            pixels = pixels.astype(np.float32) if is_deep else pixels
            yield Sample([pixels], entry.label, str(path), entry.split, entry.group)

    settled = {"image_size": (height, width), "image_mode": mode}
    yield from stack_samples(
        samples(),
        layout="channels_last",
        labels_are_names=entries[0].is_in_class_folder,
        settled=settled,
        suggested_names=pattern,
    )


def _review(looks: Counter[_Look], spec: ReaderSpec, folder: Path) -> bool:
    """Say what needs the user's eye. Returns whether the pixels need more than 8 bits."""
    depths = {look.is_deep for look in looks}
    if spec.image_depth == "full" and len(depths) > 1:
        raise InputError(
            f"{folder} holds images of 8 bits and deeper ones, whose values are on different "
            "scales. Remove data.image_depth, or convert the files."
        )
    if True in depths and spec.image_depth is None:
        warn(
            "Some images have more than 8 bits. Their full range becomes 0 to 255, with fractions. "
            "Set data.image_depth: full for the values as they are stored, or 8 to round them."
        )
    if {-1, 1} <= {np.sign(look.size[0] - look.size[1]) for look in looks}:
        warn(
            "Some images are upright and some lie sideways, and all are stretched to one size. If "
            "they should stand alike, turn them or give them an EXIF orientation."
        )
    return True in depths and spec.image_depth != 8


def _commonest_size(looks: Counter[_Look]) -> tuple[int, ...]:
    sizes: Counter[tuple[int, int]] = Counter()
    for look, count in looks.items():
        sizes[look.size] += count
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


def _look(path: Path) -> _Look:
    with _opened(path) as image:
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        # Pillow reports a TIFF's size as it is once upright.
        is_turned &= image.format != "TIFF"
        if image.mode == "P":
            colours = np.reshape(image.getpalette() or [], (-1, 3))
            is_gray = bool((colours == colours[:, :1]).all())
        else:
            is_gray = Image.getmodebase(image.mode) == "L"
        size = image.size if is_turned else (image.height, image.width)
        return _Look(size, is_gray, image.mode[0] in "IF")


def _pixels(path: Path, size: tuple[int, int], mode: str, spec: ReaderSpec) -> Array:
    with _opened(path) as image:
        _warn_of_losses(image, spec)
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            note("Read", "some images turned upright by their EXIF tag")
        ImageOps.exif_transpose(image, in_place=True)
        alpha = Image.new("L", image.size, 255) if spec.image_alpha == "keep" else None
        if image.mode[0] in "IF":
            layers = [_deep(image, spec)] * len(mode)
        elif image.has_transparency_data and spec.image_alpha != "drop":
            layers, alpha = (
                [_flat(rgba := image.convert("RGBA"), spec).convert(mode)],
                alpha and rgba.getchannel("A"),
            )
        else:
            layers = [image.convert(mode)]
        resized = (
            each.resize(size, Image.Resampling.BILINEAR) for each in (*layers, alpha) if each
        )
        return np.dstack([np.asarray(each) for each in resized])


def _warn_of_losses(image: Image.Image, spec: ReaderSpec) -> None:
    """Pillow gives only the first frame, and only 8 bits of a colour."""
    if image.mode[0] not in "IF" and spec.image_depth != 8 and _has_deep_colour(image):
        if spec.image_depth:
            raise ValueError("its 16-bit colours can only be read as 8 bits; save the data as NPZ")
        warn(
            "Some images have 16-bit colour or transparency, which is cut to 8 bits. Set "
            "data.image_depth: 8 to say so, or save the data as NPZ to keep every bit."
        )
    if getattr(image, "is_animated", False) and image.format != "MPO":
        warn("Some image files hold several frames, and only the first is read. Save each apart.")


def _has_deep_colour(image: Image.Image) -> bool:
    arguments = [tile.args for tile in getattr(image, "tile", ())[:1]]
    if image.format == "PPM":
        return any(isinstance(each, tuple) and each[-1] > 255 for each in arguments)
    return bool(re.search(";16[BLN]", str(arguments)))


def _flat(rgba: Image.Image, spec: ReaderSpec) -> Image.Image:
    """The colours, on the background that data.image_alpha names."""
    if spec.image_alpha in ("white", "black"):
        return Image.alpha_composite(Image.new("RGBA", rgba.size, spec.image_alpha), rgba)
    if spec.image_alpha is None and np.min(rgba.getchannel("A").getextrema()) < 255:
        warn(
            "Some images are partly transparent. That is dropped, which lays bare the colours "
            "beneath and loses what only the transparency shows. Set data.image_alpha to white or "
            "black for a background, to keep for a channel, or to drop."
        )
    return rgba


def _deep(image: Image.Image, spec: ReaderSpec) -> Image.Image:
    """Pillow's own conversion clips deep images at 255 instead of scaling them."""
    values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
    if spec.image_depth == "full":
        return Image.fromarray(values)
    if not ((values >= 0) & (values <= white)).all():
        raise ValueError(
            f"its values do not lie between 0 and {white}, so it needs data.image_depth: full"
        )
    values = values * (255 / white)
    return Image.fromarray(values.round().astype(np.uint8) if spec.image_depth else values)
