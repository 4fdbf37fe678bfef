"""Scenes with a mask for each object, in HDF5: CLEVR, Multi-dSprites, Tetrominoes and the like.

Each split has `imgs` [N, H, W, C], and may have `masks` [N, K, H, W, 1], whose entity 0 is the
background, and `factors` [N, ...].
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tinykiln.base.errors import InputError, listing
from tinykiln.base.notices import warn
from tinykiln.config.data import SPLITS, MultiObjectSpec, ObjectCountSpec, ReaderSpec
from tinykiln.data.blocks import Block, check_size
from tinykiln.data.notes import note
from tinykiln.data.readers.arrays import Stored, by_split, find_role, read_together
from tinykiln.data.readers.hdf5_files import datasets, open_source, stored_arrays
from tinykiln.ir.tensor import Array
from tinykiln.preprocess.stages import Grayscale, nearest_sources

MAX_ENTITIES = 127
_KEYS = {"imgs": ("imgs", "images", "image"), "masks": ("masks", "mask"), "factors": ("factors",)}


@dataclass(frozen=True)
class Preset:
    size: tuple[int, int]
    resolution: int
    crop: tuple[int, int, int, int] | None = None


PRESETS = {
    "clevr": Preset((240, 320), 96, (29, 221, 64, 256)),
    "multi_dsprites": Preset((64, 64), 64),
    "tetrominoes": Preset((35, 35), 35),
}


def has_masks(path: Path) -> bool:
    try:
        with open_source(path) as file:
            ranks = {key: data.ndim for key, data in datasets(file, path) if data is not None}
    except OSError:
        return False  # the plain reader says what is wrong with it
    masks = find_role(_KEYS["masks"], list(ranks))
    return bool(find_role(_KEYS["imgs"], list(ranks)) and masks) and ranks[masks[0]] == 5


def read_multi_object(path: Path, spec: ReaderSpec) -> Iterator[Block]:
    options = spec.multi_object or MultiObjectSpec()
    with open_source(path) as file:
        for split, part in by_split(stored_arrays(file, path), ()).items():
            found = {role: find_role(usual, list(part)) for role, usual in _KEYS.items()}
            keys = {role: keys[0] for role, keys in found.items() if keys}
            if others := [key for key in part if key not in keys.values()]:
                note("Ignored", f"the arrays {listing(others)}")
            note("Splits", f'the array "{keys.get("imgs")}" ({SPLITS[split]})')
            scenes = _Scenes({role: part[key] for role, key in keys.items()}, options, path)
            for span, read in read_together(part, list(keys.values()), path):
                arrays = {role: read[key] for role, key in keys.items()}
                if block := scenes.convert(arrays, np.arange(span.start, span.stop), split):
                    yield block


class _Scenes:
    def __init__(self, arrays: dict[str, Stored], spec: MultiObjectSpec, path: Path) -> None:
        self.spec = spec
        shape = arrays["imgs"].shape if "imgs" in arrays else ()
        if len(shape) != 4 or shape[3] not in (1, 3):
            raise InputError(f"{path} needs `imgs` as [N, height, width, 1 or 3] in each split.")
        height, width = shape[1:3]
        if "masks" in arrays:
            masks = arrays["masks"].shape
            if masks[2:] not in (shape[1:3], (*shape[1:3], 1)) or not 0 < masks[1] <= MAX_ENTITIES:
                raise InputError(
                    f"{path} has `masks` of shape {list(masks)}. For its images they must be "
                    f"[N, entities, {height}, {width}, 1], with at most {MAX_ENTITIES} entities."
                )
        elif spec.objects or spec.black_background or spec.masks:
            raise InputError(
                f"A split of {path} has no `masks`, which `objects`, `black_background` and "
                "`masks` need. Remove those from data.multi_object."
            )
        preset = PRESETS[spec.preset] if spec.preset else Preset((height, width), 0)
        crop = (spec.crop and preset.crop) if isinstance(spec.crop, bool) else spec.crop
        top, bottom, left, right = crop or (0, height, 0, width)
        if (spec.crop is True and crop and preset.size != (height, width)) or not (
            top < bottom <= height and left < right <= width
        ):
            raise InputError(
                f"The crop of rows {top}:{bottom} and columns {left}:{right} does not suit the "
                f"{height} x {width} images of {path}. Change data.multi_object.crop or .preset."
            )
        self.rows, self.columns = slice(top, bottom), slice(left, right)
        sides = {"preset": preset.resolution, "native": 0}
        side = spec.resolution if isinstance(spec.resolution, int) else sides[spec.resolution]
        check_size("At that resolution the data", (1, side, side, 3), 1)
        self.side = 0 if (side, side) == (bottom - top, right - left) else side
        if self.side and spec.resize is None:
            warn(
                "The scenes are resized bilinearly, and EMORL's loader resizes them bicubically. "
                "Set data.multi_object.resize to bicubic for a model trained on that, or to "
                "bilinear."
            )

    def convert(self, arrays: dict[str, Array], index: Array, split: int) -> Block | None:
        """None if the filter keeps no scene."""
        images = arrays["imgs"][:, self.rows, self.columns]
        extras = {"factors": arrays["factors"]} if "factors" in arrays else {}
        if "masks" in arrays:
            stored = arrays["masks"].reshape(arrays["masks"].shape[:4])
            masks: Any = stored[..., self.rows, self.columns] > (
                0.5 if stored.dtype.kind == "f" else 0
            )
            extras["object_count"] = masks[:, 1:].any(axis=(2, 3)).sum(axis=1)
            if self.spec.objects:
                kept = _passes(extras["object_count"], self.spec.objects)
                if not kept.any():
                    return None
                images, masks, index = images[kept], masks[kept], index[kept]
                extras = {name: extra[kept] for name, extra in extras.items()}
            if self.spec.black_background:
                images = images * masks[:, 1:].any(axis=1)[..., None]
            if self.side:
                for axis in (2, 3):
                    masks = masks.take(nearest_sources(masks.shape[axis], self.side), axis)
            extras["pixel_labels"], extras["overlap"] = _label_pixels(masks)
            if self.spec.masks:
                extras["masks"] = masks
        return Block(
            [self._finish(images)], index, None, None, extras, split, layout="channels_last"
        )

    def _finish(self, images: Array) -> Array:
        dtype = images.dtype
        if self.spec.grayscale and images.shape[3] == 3:
            gray = Grayscale().apply(np.moveaxis(images, 3, 1).astype(np.float32))
            images = np.moveaxis(gray if dtype.kind == "f" else gray.round().astype(dtype), 1, 3)
        if not self.side:
            return images
        if self.spec.resize == "bicubic" and dtype != np.uint8 and _are_bytes(images):
            # As EMORL does. Only in 8 bits is the overshoot at edges clipped.
            return self._finish(images.astype(np.uint8)).astype(np.float32)
        # Pillow resizes 8-bit colour in one go, and other types only a plane at a time.
        planes = (
            [images] if images.shape[3] == 3 and dtype == np.uint8 else np.moveaxis(images, 3, 0)
        )
        return np.concatenate([self._resized(plane) for plane in planes], axis=3)

    def _resized(self, images: Array) -> Array:
        images = images if images.dtype == np.uint8 else images.astype(np.float32)
        size, method = (
            (self.side, self.side),
            Image.Resampling[(self.spec.resize or "bilinear").upper()],
        )
        resized = [Image.fromarray(x).resize(size, method) for x in images]
        return np.stack([np.asarray(image) for image in resized]).reshape(len(images), *size, -1)


def _are_bytes(images: Array) -> bool:
    return bool(images.min() >= 0 and 1 < images.max() <= 255 and not (images % 1).any())


def _passes(counts: Array, spec: ObjectCountSpec) -> Array:
    kept = np.ones(len(counts), bool)
    for bound, test in (
        (spec.eq, np.equal),
        (spec.leq, np.less_equal),
        (spec.geq, np.greater_equal),
    ):
        if bound is not None:
            kept &= test(counts, bound)
    return kept


def _label_pixels(masks: Array) -> tuple[Array, Array]:
    """Each pixel's entity, or -1 where several claim it; and the map of those overlaps."""
    # Adding a plane at a time is many times faster than argmax across planes.
    planes = masks.view(np.int8)
    claims, labels = planes[:, 0].copy(), np.zeros_like(planes[:, 0])
    for entity in range(1, planes.shape[1]):
        claims += planes[:, entity]
        labels += planes[:, entity] * np.int8(entity)
    overlap = claims > 1
    labels |= -overlap.view(np.int8)
    return labels, overlap
