"""scripts/demo reads pictures as people have them, and says where it ran."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from support import driver

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "digits"
prepare = runpy.run_path(str(ROOT / "scripts" / "_digit_picture.py"))["prepare"]


def demo(*arguments, backend="mock"):
    command = [sys.executable, ROOT / "scripts" / "demo", *arguments]
    return subprocess.run(command, env={**os.environ, "RKNNZERO_BACKEND": backend}, capture_output=True, text=True)


@pytest.mark.parametrize(("arguments", "digit"), [([EXAMPLE / "two.png"], 2), ([EXAMPLE / "four.jpg"], 4)])
def test_classifies_on_the_mock(arguments, digit):
    result = demo(*arguments)
    assert result.returncode == 0, result.stderr
    assert "on the mock" in result.stdout
    assert f" is {digit} (score" in result.stdout


def test_boxes_every_shape_of_the_clip_and_then_reads_a_digit(tmp_path):
    pytest.importorskip("av")
    result = demo("--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("Ran shapes.rknn on the mock")
    assert "250 of the clip's 250 shapes have a box" in result.stdout
    assert "there are 0 other boxes" in result.stdout
    assert " is 7 (score" in result.stdout
    with Image.open(tmp_path / "boxes.jpg") as drawn:
        below_the_blue_circle = np.asarray(drawn)[156:169, 104:112].mean(1)
    assert below_the_blue_circle[:, 1].max() > 150  # its box is green, and the backdrop dark


@pytest.mark.npu
def test_gives_boxes_only_if_the_npu_computes(tmp_path):
    pytest.importorskip("av")
    pytest.importorskip("cv2")
    result = demo(ROOT / "examples" / "shapes" / "clip.mp4", "--out", tmp_path, backend="")
    assert result.returncode == 0, result.stderr
    assert ("there is no answer" if driver.EMULATED else "of the clip's 250 shapes") in result.stdout
    assert (tmp_path / "boxes.mp4").exists() != driver.EMULATED


@pytest.mark.npu
def test_finds_the_npu_and_answers_only_if_it_computes():
    result = demo(EXAMPLE / "seven.png", backend="")
    assert result.returncode == 0, result.stderr
    if driver.EMULATED:
        assert "on the emulated board" in result.stdout
        assert "The digit" not in result.stdout
    else:
        assert "on the NPU" in result.stdout
        assert "The digit in seven.png is 7 " in result.stdout


@pytest.mark.parametrize(
    ("name", "reason"),
    [("missing", "No such file"), ("text", "not a picture"), ("cut", "truncated"), ("blank.png", "blank")],
)
def test_a_bad_picture_gets_one_line(name, reason, tmp_path):
    (tmp_path / "text").write_text("7")
    (tmp_path / "cut").write_bytes((EXAMPLE / "two.png").read_bytes()[:300])
    Image.new("RGB", (20, 20), "white").save(tmp_path / "blank.png")
    result = demo(tmp_path / name)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert reason in line.partition(f"{tmp_path / name}: ")[2]


def on_transparent(picture, shade):
    return Image.merge("LA", [Image.new("L", picture.size, shade), ImageOps.invert(picture)])


def turned_by_exif(picture):
    turned = picture.rotate(90)
    turned.getexif()[0x0112] = 6
    return turned


FORMS = {
    "light on dark": ImageOps.invert,
    "colour": lambda picture: ImageOps.colorize(picture, "red", "yellow"),
    "palette": lambda picture: picture.convert("P"),
    "CMYK": lambda picture: picture.convert("CMYK"),
    "16 bits": lambda picture: Image.fromarray(np.asarray(picture).astype(np.uint16) * 200 + 1000),
    "float": lambda picture: Image.fromarray(np.asarray(picture, np.float32) / 255),
    "black on transparent": lambda picture: on_transparent(picture, 0),
    "white on transparent": lambda picture: on_transparent(picture, 255),
    "large and off centre": lambda picture: ImageOps.expand(picture.resize((480, 480)), (700, 9, 0, 200), 255),
    "turned by EXIF": turned_by_exif,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_picture_gives_the_same_input(form):
    with Image.open(EXAMPLE / "two.png") as picture:
        expected, actual = prepare(picture), prepare(FORMS[form](picture))
    assert (actual.shape, actual.dtype) == ((32, 32), np.uint8)
    assert np.abs(actual.astype(int) - expected).mean() < 0.1 * expected.mean()
