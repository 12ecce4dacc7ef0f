"""Frames: what they accept, what they show, and when they go back."""

import os
import pickle

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory, vision
from rknnzero.vision import _recent
from rknnzero.vision._frame import read
from support import pictures, process
from support.pictures import GREY_QUARTERS, QUARTERS, assert_shows

SMALL = {"width": 32, "height": 16, "format": "nv12"}


@pytest.fixture
def buffer():
    with pictures.fill("nv12", 32, 16) as buffer:
        yield buffer


@pytest.mark.parametrize("format", pictures.FORMATS)
@pytest.mark.parametrize("size", [(48, 32), (47, 33)])
def test_padding_and_offset_are_skipped(format, size):
    width, height = size[0] + size[0] % 2 * (format in ("yuyv", "uyvy")), size[1]
    with pictures.frame(format, width, height, 202, 41, offset=7) as frame:
        assert (frame.width, frame.height, frame.format) == (width, height, format)
        assert_shows(frame.to_array(), (0, 0, width, height), GREY_QUARTERS if format == "gray" else QUARTERS)
        assert_shows(frame.to_array("gray")[:, :, None], (0, 0, width, height), GREY_QUARTERS)


@pytest.mark.parametrize("format", pictures.FORMATS)
def test_arrays_have_opencvs_shapes(format):
    planes = pictures.planes(format, 48, 32)
    array = np.concatenate([plane.ravel() for plane in planes])
    array = array.reshape(32, 48, -1) if len(planes) == 1 else array.reshape(-1, 48)
    shown = vision.Frame.from_array(array, format).to_array("bgr")
    assert_shows(shown[..., ::-1], (0, 0, 48, 32), GREY_QUARTERS if format == "gray" else QUARTERS)


@pytest.mark.parametrize("format", ["nv12", "nv21", "i420", "uyvy"])
@pytest.mark.parametrize("colorspace", pictures.LUMA)
@pytest.mark.parametrize("full_range", [False, True])
def test_colour_spaces(format, colorspace, full_range):
    assert_shows(
        pictures.frame(format, 32, 16, colorspace=colorspace, full_range=full_range).to_array(), (0, 0, 32, 16)
    )


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"height": 18}, rz.InputError, "takes 864 bytes, and its dma-buf has 768"),
        ({"offset": 1}, rz.InputError, "has 767"),
        ({"pitch": 31}, rz.InputError, "pitch"),
        ({"rows": 15}, rz.InputError, "rows"),
        ({"width": 0}, rz.InputError, "width"),
        ({"width": 32.0}, rz.InputError, "width"),
        ({"format": "NV12"}, rz.InputError, "'nv12'"),
        ({"format": "yuyv", "width": 3}, rz.InputError, "pairs"),
        ({"colorspace": "srgb"}, rz.InputError, "bt709"),
        ({"full_range": "no"}, rz.InputError, "True or False"),
        ({"timestamp": "now"}, rz.InputError, "seconds"),
        ({"timestamp": 10**400}, rz.InputError, "seconds"),
        ({"timestamp": float("nan")}, rz.InputError, "seconds"),
        ({"pitch": 10**5000}, rz.InputError, "that large"),
        ({"modifier": 0x0800000000000041}, rz.UnsupportedError, "tiled or compressed"),
    ],
)
def test_a_wrong_description_is_refused_and_gives_nothing_back(buffer, change, error, words):
    returned = []
    with pytest.raises(error, match=words):
        vision.Frame.from_fd(buffer, **{**SMALL, **change}, on_close=lambda: returned.append(1))
    assert not returned


@pytest.mark.parametrize(
    "array", [None, np.zeros((4, 4, 3)), *(np.zeros(shape, np.uint8) for shape in ((3, 8, 8), (0, 4, 3), (4, 4), ()))]
)
def test_an_array_that_is_no_rgb_picture_is_refused(array):
    with pytest.raises(rz.InputError, match="a picture"):
        vision.Frame.from_array(array)


def test_an_fd_that_is_no_dma_buf_is_refused():
    reader, writer = os.pipe()
    with pytest.raises(rz.InputError, match="not a dma-buf"):
        vision.Frame.from_fd(reader, **SMALL)
    os.close(reader), os.close(writer)
    with pytest.raises(rz.InputError, match="not open"):
        vision.Frame.from_fd(reader, **SMALL)


def test_a_frame_goes_back_once_and_not_while_it_is_read(buffer):
    returned = []
    frame = vision.Frame.from_fd(buffer, **SMALL, on_close=lambda: returned.append("closed"))
    assert read(frame, lambda _, frame=frame: (frame.close(), frame.closed, list(returned))) == (None, True, [])
    assert returned == ["closed"]
    frame.close()
    for use in (frame.to_array, frame.__enter__):
        with pytest.raises(rz.StateError, match="gone back"):
            use()
    del frame, use
    vision.Frame.from_fd(buffer, **SMALL, on_close=lambda: returned.append("dropped"))
    assert returned == ["closed", "dropped"]


def test_a_frame_cannot_be_pickled(buffer):
    with pytest.raises(rz.InputError, match="to_array"):
        pickle.dumps(vision.Frame.from_fd(buffer, **SMALL))


def test_only_the_latest_fds_are_kept(monkeypatch):
    monkeypatch.setattr(_recent, "LIMIT", 3)
    monkeypatch.setattr(_recent, "_buffers", type(_recent._buffers)())
    before = len(process.dma_buf_fds())

    def show_one():
        with memory.default_source(pictures.BACKEND).allocate(768) as buffer:
            vision.Frame.from_fd(buffer.fd, **SMALL).close()

    for _ in range(8):
        show_one()
    assert len(_recent._buffers) == 3
    assert len(process.dma_buf_fds()) <= before + 3
    monkeypatch.setattr(_recent, "IDLE_SECONDS", 0)
    show_one()
    assert len(_recent._buffers) == 1
