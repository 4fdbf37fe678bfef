"""No depth, transparency or orientation is lost in silence."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.data.steps import made, run
from tinykiln.base.errors import InputError

THERMAL = 29_500 + np.arange(48, dtype=np.uint16).reshape(6, 8)


def folder(tmp_path, *images, suffix="png", **options):
    for number, image in enumerate(images):
        Image.fromarray(image).save(made(tmp_path / "set/a") / f"{number}.{suffix}", **options)
    return tmp_path / "set"


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_every_level_of_a_deep_image_stays_apart(tmp_path, suffix):
    root = folder(tmp_path, THERMAL, suffix=suffix)
    prepared = run(root)
    assert_allclose(prepared["x"][0, 0] * 257, THERMAL, atol=0.01)
    assert prepared.warned("data.image_depth")
    assert_array_equal(run(root, {"image_depth": "full"})["x"][0, 0], THERMAL)
    assert_array_equal(run(root, {"image_depth": 8})["x"][0, 0], (THERMAL / 257).round())


def test_temperatures_as_floats_need_the_key_and_one_scale(tmp_path):
    root = folder(tmp_path, np.float32(THERMAL / 100 - 300), suffix="tif")
    with pytest.raises(InputError, match="image_depth: full"):
        run(root)
    assert run(root, {"image_depth": "full"})["x"].min() == -5
    with pytest.raises(InputError, match="different scales"):
        run(folder(tmp_path, THERMAL.astype(np.uint8)), {"image_depth": "full"})


def test_deep_colour_is_cut_aloud(tmp_path):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    parts = map(chunk, (header, b"IDAT" + zlib.compress(bytes(range(7))), b"IEND"))
    (made(tmp_path / "png/a") / "1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    (made(tmp_path / "ppm/a") / "1.ppm").write_bytes(b"P6 1 1 65535\n" + bytes(range(6)))
    for kind in ("png", "ppm"):
        assert run(tmp_path / kind).warned("cut to 8 bits. Set data.image_depth")


def test_a_drawing_that_only_its_transparency_shows(tmp_path):
    alpha = np.eye(8, dtype=np.uint8) * 255
    root = folder(tmp_path, np.dstack([alpha * 0, alpha]))
    assert run(root).warned("data.image_alpha")
    assert not run(root, {"image_alpha": "drop"}).warned("data.image_alpha")
    assert_array_equal(run(root, {"image_alpha": "white"})["x"][0], [255 - alpha])
    assert_array_equal(run(root, {"image_alpha": "keep"})["x"][0], [alpha * 0, alpha])
    assert run(folder(tmp_path, alpha, transparency=0)).warned("data.image_alpha")
    assert not run(folder(tmp_path, np.dstack([alpha, alpha | 255]))).warned("data.image_alpha")


def test_turned_sideways_and_further_frames_are_said(tmp_path):
    image, exif = THERMAL.astype(np.uint8), Image.Exif()
    exif[0x0112] = 3
    assert "EXIF" in run(folder(tmp_path, image, exif=exif)).facts.understood["Read"]
    assert run(folder(tmp_path, image, image.T), {"image_size": 6}).warned("lie sideways")
    more = {"save_all": True, "append_images": [Image.fromarray(image + 1)]}
    assert run(folder(tmp_path, image, suffix="tif", **more)).warned("several frames")
