"""Camera on the kernel's vivid driver. `scripts/check-sources --only camera` runs it in a virtual machine."""

import errno
import fcntl
import gc
import itertools
import os
import struct
import threading
import time

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import vision
from rknnzero.vision import _v4l2
from rknnzero.vision._frame import read
from support import models
from support.videos import until

SINGLE, MULTI, SPARE = "/dev/video0", "/dev/video1", "/dev/video2"
SMALL = {"width": 320, "height": 180, "timeout": 60}
BARS = 191 * np.array([(1, 1, 1), (1, 1, 0), (0, 1, 1), (0, 1, 0), (1, 0, 1), (1, 0, 0), (0, 0, 1), (0, 0, 0)])
QUERYCTRL, S_CTRL, NEXT_CONTROL = 0xC0445624, 0xC008561C, 0x80000000

both = pytest.mark.parametrize("device", [SINGLE, MULTI])


def control(device, name, value=0):
    with open(device, "r+b", buffering=0) as file:
        number, found = 0, None
        while found != name:
            answer = fcntl.ioctl(file, QUERYCTRL, struct.pack("I64x", number | NEXT_CONTROL))
            number, found = struct.unpack_from("I", answer)[0], answer[8:40].partition(b"\0")[0].decode()
        fcntl.ioctl(file, S_CTRL, struct.pack("Ii", number, value))


def assert_bars(array, tolerance=4):
    height, width, _ = array.shape
    seen = array[height // 2, width // 16 :: width // 8].astype(int)
    assert np.abs(seen - BARS).max() <= tolerance, seen


def open_fds():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture(autouse=True)
def plain_bars():
    for device in SINGLE, MULTI:
        control(device, "OSD Text Mode", 2)
        for name in "Colorspace", "Y'CbCr Encoding", "Quantization", "Percentage of Dropped Buffers":
            control(device, name, 2 * (name == "Colorspace"))  # sRGB


@both
def test_it_chooses_nv12_in_dma_bufs_and_fills_an_input(device):
    with (
        vision.Camera(device, width=640, height=360, timeout=60) as camera,
        rz.Session(models.path("classifier_i8"), backend="mock") as session,
    ):
        assert (camera.width, camera.height, camera.format) == (640, 360, "nv12")
        with camera.read() as frame:
            assert "in a dma-buf" in repr(frame)
            assert read(frame, lambda pixels: os.readlink(f"/proc/self/fd/{pixels.buffer.fd}")).startswith("/dmabuf")
            assert -1 / camera.fps <= time.monotonic() - frame.timestamp < 60  # vivid gives the end of the frame's time
            vision.fit(frame, session.inputs[0], mode="stretch")
        assert_bars(session.inputs[0].array[0])


@both
@pytest.mark.parametrize("format", ["nv21", "nv16", "yuyv", "uyvy", "i420", "rgb", "bgr", "rgba", "bgra"])
def test_formats(device, format):
    with vision.Camera(device, format=format, **SMALL) as camera:
        frame = camera.read()
    assert frame.format == format
    assert_bars(frame.to_array())  # and it outlives the camera


@both
@pytest.mark.parametrize(
    ("colorspace", "encoding", "quantization", "expected"),
    [(0, 0, 0, ("bt601", False)), (1, 0, 0, ("bt709", False)), (2, 2, 1, ("bt709", True)), (2, 1, 1, ("bt601", True))],
)
def test_colours(device, colorspace, encoding, quantization, expected):
    for name, value in {"Colorspace": colorspace, "Y'CbCr Encoding": encoding, "Quantization": quantization}.items():
        control(device, name, value)
    with vision.Camera(device, **SMALL) as camera, camera.read() as frame:
        assert (frame.colorspace, frame.full_range) == expected
        assert_bars(frame.to_array())


def test_a_device_that_keeps_chroma_in_a_second_buffer(monkeypatch):
    monkeypatch.setattr(_v4l2.Device, "fourccs", lambda self: ["NM12"])
    with vision.Camera(MULTI, **SMALL) as camera:
        assert_bars(camera.read().to_array())


@both
def test_it_reads_back_what_was_granted(device):
    with vision.Camera(device, width=600, height=350, fps=9, timeout=60) as camera:
        frame = camera.read()
        assert (camera.width, camera.height) == (frame.width, frame.height) == (640, 360)
        assert camera.fps in (5, 10)


@both
def test_a_slow_reader_gets_the_newest_frame(device):
    with vision.Camera(device, fps=10, buffers=4, **SMALL) as camera:
        camera.read().close()
        time.sleep(4)
        assert time.monotonic() - camera.read().timestamp < 1.5
        assert camera.dropped >= 20


@both
def test_held_frames_stall_nothing(device):
    with vision.Camera(device, fps=10, buffers=4, **SMALL) as camera:
        frames = list(itertools.islice(camera, 8))
        assert "in an array" in repr(frames[-1])
        for frame in frames:
            assert_bars(frame.to_array())
            frame.close()
        until(lambda: "in a dma-buf" in repr(camera.read()))


def test_damaged_frames_are_dropped_and_a_silent_camera_says_so():
    with vision.Camera(SINGLE, width=320, height=180, timeout=4) as camera:
        until(camera.read)
        control(SINGLE, "Percentage of Dropped Buffers", 100)
        with pytest.raises(rz.DeviceError, match="is silent"):
            list(map(vision.Frame.close, camera))


def test_close_ends_a_read_and_frees_the_camera():
    control(SINGLE, "Percentage of Dropped Buffers", 100)
    camera = vision.Camera(SINGLE, **SMALL)
    threading.Timer(0.5, camera.close).start()
    assert camera.read(timeout=30) is None
    until(lambda: threading.active_count() == 1)
    vision.Camera(SINGLE, **SMALL).close()


@both
def test_busy(device):
    with vision.Camera(device, **SMALL) as first:
        with pytest.raises(rz.DeviceError, match="is busy") as caught:
            vision.Camera(device)
        assert caught.value.code == errno.EBUSY
        assert_bars(first.read().to_array())


def test_forbidden():
    vision.Camera(SINGLE, **SMALL).close()
    os.chmod(SINGLE, 0o600)
    os.seteuid(65534)
    try:
        with pytest.raises(rz.DeviceError, match=r"is forbidden.*usermod"):
            vision.Camera(SINGLE)
    finally:
        os.seteuid(0)


@pytest.mark.parametrize("request_name", ["REQBUFS", "QBUF", "STREAMON"])
def test_a_driver_that_fails_leaves_nothing_behind(request_name):
    before = open_fds()
    control(SINGLE, f"Inject VIDIOC_{request_name} Error")
    with pytest.raises(rz.DeviceError, match=f"failed at VIDIOC_{request_name}"):
        vision.Camera(SINGLE, **SMALL)
    assert open_fds() == before
    with vision.Camera(SINGLE, **SMALL) as camera:
        assert_bars(camera.read().to_array())


def test_opening_again_while_an_old_frame_is_held_leaks_nothing():
    before, frame = open_fds(), None
    for _ in range(20):
        with vision.Camera(MULTI, fps=30, **SMALL) as camera:
            frame = camera.read()
    frame.close()
    assert open_fds() == before


@pytest.mark.parametrize(("device", "place"), [(SINGLE, "in a dma-buf"), (MULTI, "in an array")])
def test_gstreamers_v4l2src(device, place):
    """Of the multi-planar device it takes two buffers for each frame, and copies them without a word."""
    from support.gstreamer import playing, pull

    caps = "video/x-raw,format=NV12,width=640,height=360"
    with playing(f"v4l2src device={device} io-mode=dmabuf ! {caps}") as pipeline:
        frame = vision.Frame.from_gstreamer(pull(pipeline))
        with frame:
            assert place in repr(frame)
            assert_bars(frame.to_array())


def test_doctor_lists_the_cameras():
    from support.command import rknnzero

    assert SINGLE in rknnzero("doctor").out


def test_unplugged():
    """It comes last, since the device stays away."""
    with vision.Camera(SPARE, **SMALL) as camera:
        held = camera.read()
        control(SPARE, "Disconnect")
        with pytest.raises(rz.DeviceError, match="is unplugged"):
            list(map(vision.Frame.close, camera))
        assert held.to_array().shape == (180, 320, 3)
