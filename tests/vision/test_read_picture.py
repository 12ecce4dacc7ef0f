"""Pictures as people save them."""

import traceback
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import rknnzero as rz
from rknnzero import vision
from support.pictures import QUARTERS

cv2 = pytest.importorskip("cv2")

RGB = QUARTERS.astype(np.uint8).repeat(16, 0).repeat(24, 1)
ORIENTATION = 0x0112


def assert_reads_as(path, expected):
    read, expected = vision.read_picture(path).to_array(), np.asarray(expected.convert("RGB"), int)
    assert read.shape == expected.shape
    assert np.abs(read - expected).mean() < (4 if path.suffix == ".jpg" else 1)


def turned(orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    return exif


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "RGB"), ("a.png", "RGBA")])
def test_it_is_upright(tmp_path, name, mode, orientation):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name, exif=turned(orientation))
    with Image.open(tmp_path / name) as stored:
        assert_reads_as(tmp_path / name, ImageOps.exif_transpose(stored))


@pytest.mark.parametrize(("name", "mode"), [("a.png", "P"), ("a.png", "1"), ("a.jpg", "CMYK"), ("a.tif", "CMYK")])
def test_other_modes(tmp_path, name, mode):
    (picture := Image.fromarray(RGB).convert(mode)).save(tmp_path / name)
    assert_reads_as(tmp_path / name, picture)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bits(tmp_path, suffix):
    cv2.imwrite(str(path := tmp_path / f"a{suffix}"), RGB[..., ::-1].astype(np.uint16) * 257)
    assert_reads_as(path, Image.fromarray(RGB))


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "RGBA"), ("a.png", "LA"), ("a.png", "P"), ("a.png", 16), ("a.webp", "RGBA"), ("a.tif", "RGBA")],
)
def test_transparency_becomes_white(tmp_path, name, mode):
    alpha = np.array([[0, 255], [90, 200]], np.uint8).repeat(16, 0).repeat(24, 1)
    picture = Image.fromarray(np.dstack([RGB, alpha]))
    if mode == 16:
        cv2.imwrite(str(tmp_path / name), np.dstack([RGB[..., ::-1], alpha]).astype(np.uint16) * 257)
    else:
        (picture := picture.convert(mode)).save(tmp_path / name, lossless=True)
    white = Image.new("RGBA", picture.size, "white")
    assert_reads_as(tmp_path / name, Image.alpha_composite(white, picture.convert("RGBA")))


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_tiff_may_be_both_transparent_and_turned(tmp_path, orientation):
    picture = Image.fromarray(np.dstack([RGB, RGB[..., 0]]))
    picture.save(tmp_path / "a.tif", exif=turned(orientation))
    flat = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    assert_reads_as(tmp_path / "a.tif", flat.rotate({3: 180, 6: 270}[orientation], expand=True))


@pytest.mark.parametrize("orientation", [3, 6])
def test_transparency_is_not_laid_over_a_turned_picture(tmp_path, orientation):
    Image.fromarray(np.dstack([RGB, RGB[..., 0]])).save(tmp_path / "a.png", exif=turned(orientation))
    with pytest.raises(rz.InputError, match="Save it upright"):
        vision.read_picture(tmp_path / "a.png")


@pytest.mark.parametrize("opener", [vision.read_picture, vision.Camera])
@pytest.mark.parametrize("address", ["http://admin:{}@127.0.0.1/a.jpg", "rtsp:/admin:{}@127.0.0.1"])
@pytest.mark.parametrize("kind", [str, Path, str.encode])
def test_a_url_in_the_wrong_place_keeps_its_password(opener, address, kind):
    secret = "hunter2"
    with pytest.raises(rz.InputError) as caught:
        opener(kind(address.format(secret)))
    assert secret not in "".join(traceback.format_exception(caught.type, caught.value, caught.tb))
