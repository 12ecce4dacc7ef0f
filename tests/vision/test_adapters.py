"""Frames from PyAV and GStreamer."""

import os
import subprocess
import sys
import types
import weakref
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory, vision
from rknnzero.vision._lender import Lender
from rknnzero_sys.media import ffi
from support import process

av = pytest.importorskip("av")
pytest.importorskip("cv2")

from support.videos import number_of, picture  # noqa: E402


@pytest.mark.parametrize(
    ("name", "format"),
    [
        *{"yuv420p": "i420", "yuvj420p": "i420", "yuyv422": "yuyv", "uyvy422": "uyvy"}.items(),
        *{"rgb24": "rgb", "bgr24": "bgr", "argb": "rgb", "gbrp": "rgb", "rgb48le": "rgb"}.items(),
        *[(name, name) for name in ("nv12", "nv21", "nv16", "rgba", "bgra")],
        *[(name, "i420") for name in ("yuv444p", "yuvj422p", "p010le")],
    ],
)
def test_formats_at_a_width_that_ffmpeg_pads(name, format):
    frame = vision.Frame.from_av(av.VideoFrame.from_ndarray(picture(9, 70, 50)).reformat(format=name))
    assert (frame.format, frame.width, frame.height, frame.timestamp, number_of(frame)) == (format, 70, 50, None, 9)


@pytest.mark.parametrize("name", ["yuv420p", "yuv444p"])
@pytest.mark.parametrize("full", [False, True])
def test_colours_and_time(name, full):
    source = av.VideoFrame.from_ndarray(picture(20))
    source = source.reformat(format=name, dst_colorspace="ITU709", dst_color_range="JPEG" if full else "MPEG")
    source.colorspace, source.color_range, source.pts, source.time_base = 1, 1 + full, 3, Fraction(1, 2)
    frame = vision.Frame.from_av(source)
    assert (frame.colorspace, frame.full_range, frame.timestamp, number_of(frame)) == ("bt709", full, 1.5, 20)


def test_nothing_is_copied():
    source = av.VideoFrame.from_ndarray(np.zeros((48, 64), np.uint8), format="gray")
    frame = vision.Frame.from_av(source)
    np.frombuffer(source.planes[0], np.uint8)[:] = 77
    del source
    assert (frame.to_array("gray") == 77).all()


def test_rows_that_are_stored_from_the_bottom_up():
    source, graph = av.VideoFrame.from_ndarray(picture(3)[::-1].copy()), av.filter.Graph()
    chain = graph.add_buffer(width=64, height=48, format="rgb24", time_base=Fraction(1, 25)), graph.add("vflip")
    graph.link_nodes(*chain, graph.add("buffersink")).configure()
    graph.push(source)
    flipped = graph.pull()
    assert flipped.planes[0].line_size < 0
    assert number_of(vision.Frame.from_av(flipped)) == 3


class DecodersFrame:
    """What pyav-rkmpp gives. real/check_decoder.py has the real one."""

    width, height, time_base, colorspace, color_range = 64, 40, None, 2, 0
    format = types.SimpleNamespace(name="drm_prime")

    def __init__(self, fd, *, fourcc=b"NV12", chroma=128 * 48, modifier=0, objects=1):
        layer = {"format": int.from_bytes(fourcc, "little"), "nb_planes": 2, "planes": [(0, 0, 128), (0, chroma, 128)]}
        self.descriptor = ffi.new("struct AVDRMFrameDescriptor *", (objects, [(fd, 0, modifier)], 1, [layer]))
        self.planes = [types.SimpleNamespace(buffer_ptr=int(ffi.cast("uintptr_t", self.descriptor)))]


@pytest.fixture
def dma_buf(monkeypatch):
    monkeypatch.setattr(av, "VideoFrame", DecodersFrame)
    monkeypatch.setattr("rknnzero.vision._recent.LIMIT", 0)
    with memory.default_source().allocate(128 * 72) as buffer:
        with buffer.cpu_access() as data:
            data[: 128 * 48], data[128 * 48 :: 2], data[128 * 48 + 1 :: 2] = 81, 90, 240
        yield buffer


@pytest.mark.filterwarnings("ignore:this machine cannot have")
def test_a_decoders_frame_stays_in_its_dma_buf_and_is_held(dma_buf):
    source = DecodersFrame(dma_buf.fd)
    frame, alive = vision.Frame.from_av(source), weakref.ref(source)
    del source
    assert "in a dma-buf" in repr(frame)
    assert np.abs(frame.to_array().astype(int) - (255, 0, 0)).max() <= 2
    assert alive()
    frame.close()
    assert not alive()


@pytest.mark.filterwarnings("ignore:this machine cannot have")
def test_frames_that_are_kept_never_take_all_of_a_decoders_buffers(dma_buf, caplog):
    lender, pictures = Lender("clip.mp4"), [DecodersFrame(dma_buf.fd) for _ in range(20)]
    frames = [lender.frame(picture, number, None) for number, picture in enumerate(pictures)]
    pictures = weakref.WeakSet(pictures)
    assert (len(pictures), caplog.text.count("short of buffers")) == (16, 1)
    assert ["in a dma-buf" in repr(frame) for frame in frames] == [True] * 16 + [False] * 4
    assert (frames[-1].timestamp, frames[-1].to_array().tolist()) == (19, frames[0].to_array().tolist())
    frames[0].close()
    assert "in a dma-buf" in repr(lender.frame(DecodersFrame(dma_buf.fd), 20, None))


@pytest.mark.filterwarnings("ignore:this machine cannot have")
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"modifier": 0x0800000000000051}, rz.UnsupportedError, "tiled or compressed"),
        ({"fourcc": b"NV15"}, rz.UnsupportedError, "8-bit"),
        ({"objects": 2}, rz.UnsupportedError, "separate dma-bufs"),
        ({"chroma": 128 * 48 + 2}, rz.UnsupportedError, "do not follow"),
        ({"chroma": 0}, rz.UnsupportedError, "do not follow"),
        ({"chroma": 128 * 4096}, rz.InputError, "its dma-buf has"),
    ],
)
def test_a_decoders_frame_is_checked(dma_buf, change, error, message):
    with pytest.raises(error, match=message):
        vision.Frame.from_av(DecodersFrame(dma_buf.fd, **change))


def test_what_is_no_frame():
    for wrong in None, picture(0), av.AudioFrame(), av.VideoFrame():
        with pytest.raises(rz.InputError, match=r"av\.VideoFrame"):
            vision.Frame.from_av(wrong)
    with pytest.raises(rz.InputError, match="after its stream ends"):
        vision.Frame.from_gstreamer(None)


@pytest.mark.parametrize(("module", "advice"), [("av", r"rknnzero\[video\]"), ("gi", "python3-gi")])
def test_a_missing_package_is_named(monkeypatch, module, advice):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(rz.UnsupportedError, match=advice):
        (vision.Frame.from_av if module == "av" else vision.Frame.from_gstreamer)(object())


@pytest.mark.slow
def test_a_real_appsink():
    """In a process of its own, since GLib's threads would stay for the tests that fork."""
    tests = Path(__file__).parents[1]
    found = process.python(f"import sys; sys.path.append({str(tests)!r}); import support.gstreamer")
    if found.returncode and not (os.environ.get("RKNNZERO_TEST_REQUIRE_ALL") and sys.version_info[:2] == (3, 11)):
        pytest.skip("needs Debian's python3-gi and GStreamer, and a Python of Debian's version")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests / "vision/real/check_gstreamer.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout
