"""Camera, on a driver written in Python. real/check_camera.py tries the kernel's."""

import errno
import os
import pickle
import signal
import sys
import threading

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import vision

cv2 = pytest.importorskip("cv2")
pytest.importorskip("av")

from support.videos import number_of, picture, until  # noqa: E402
from support.webcam import PITCH, Webcam  # noqa: E402

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has V4L2"),
    pytest.mark.filterwarnings("ignore:this machine cannot have"),
]


def nv12(number):
    luma, u, v = np.split(cv2.cvtColor(picture(number), cv2.COLOR_RGB2YUV_I420).ravel(), [3072, 3840])
    padded = np.zeros((72, PITCH), np.uint8)
    padded[:48, :64], padded[48:, 0:64:2], padded[48:, 1:64:2] = (
        luma.reshape(48, 64),
        u.reshape(24, 32),
        v.reshape(24, 32),
    )
    return padded.tobytes()


@pytest.fixture
def plug_in(tmp_path, monkeypatch, no_leaks):
    monkeypatch.setattr("rknnzero.vision._camera._POLL_SECONDS", 0.002)
    webcams = []

    def plug_in(*arguments, **options):
        webcams.append(Webcam(tmp_path / "video", monkeypatch, *arguments, **options))
        return webcams[-1]

    yield plug_in
    for webcam in webcams:
        webcam.close()


@pytest.fixture(params=[False, True], ids=["single-planar", "multi-planar"])
def webcam(request, plug_in):
    return plug_in(multi_planar=request.param)


def opened(webcam, **options):
    return vision.Camera(webcam.path, **{"timeout": 60, **options})


def test_frames_stay_in_the_drivers_buffers_which_go_round(webcam):
    with opened(webcam, buffers=4) as camera:
        assert (camera.width, camera.height, camera.format, camera.fps, camera.live) == (64, 48, "nv12", 30, True)
        for number in range(12):
            webcam.send(nv12(number))
            with camera.read() as frame:
                assert (number_of(frame), frame.timestamp) == (number, number + 1)
                assert "in a dma-buf" in repr(frame)
    assert camera.dropped == 0
    until(lambda: not webcam.streaming)


def test_a_slow_reader_gets_the_newest_frame_and_the_rest_are_counted(webcam):
    with opened(webcam) as camera:
        for number in range(20):
            webcam.send(nv12(number), skip=3 * (number == 5))
        until(lambda: camera.dropped == 19 + 3)
        assert number_of(camera.read()) == 19
        with pytest.raises(TimeoutError):
            camera.read(timeout=0)


def test_held_frames_keep_their_pixels_stall_nothing_and_outlive_the_camera(webcam, caplog):
    frames = []
    with opened(webcam, buffers=4) as camera:
        for number in range(8):
            webcam.send(nv12(number))
            frames.append(camera.read())
    assert list(map(number_of, frames)) == list(range(8))
    assert ["in a dma-buf" in repr(frame) for frame in frames] == [True] * 2 + [False] * 6
    assert caplog.text.count("short of buffers") == 1


def test_damaged_and_short_frames_are_dropped(webcam):
    with opened(webcam, buffers=3) as camera:
        for _ in range(3):
            webcam.send(nv12(1), damaged=True)
            webcam.send(nv12(2)[:5000])
        webcam.send(nv12(3))
        assert (number_of(camera.read()), camera.dropped) == (3, 6)


def test_a_driver_that_exports_nothing(webcam):
    webcam.failures["EXPBUF"] = errno.ENOTTY
    with opened(webcam) as camera:
        webcam.send(nv12(7))
        assert number_of(camera.read()) == 7


def test_mjpeg(plug_in):
    webcam = plug_in({"MJPG": (64, 48, 30)})
    with opened(webcam) as camera:
        webcam.send(b"\xff\xd8 is all that is right")
        while not camera.dropped:
            with pytest.raises(TimeoutError):
                camera.read(0.002)
        webcam.send(cv2.imencode(".jpg", picture(4)[..., ::-1])[1].tobytes())
        frame = camera.read()
    assert (camera.format, frame.format, number_of(frame)) == ("mjpeg", "bgr", 4)


@pytest.mark.parametrize(
    ("modes", "options", "granted"),
    [
        ({"MJPG": (64, 48, 30), "YUYV": (64, 48, 30), "NV12": (64, 48, 30)}, {}, ("nv12", 64, 30)),
        ({"MJPG": (64, 48, 30), "YUYV": (64, 48, 15)}, {}, ("yuyv", 64, 15)),
        ({"MJPG": (64, 48, 30), "YUYV": (64, 48, 15)}, {"fps": 30}, ("mjpeg", 64, 30)),
        ({"MJPG": (64, 48, 30), "YUYV": (64, 48, 5)}, {}, ("mjpeg", 64, 30)),
        ({"MJPG": (64, 48, 30), "YUYV": (64, 48, 5)}, {"fps": 5}, ("yuyv", 64, 5)),
        ({"MJPG": (64, 48, 30), "YUYV": (64, 48, 5)}, {"format": "yuyv"}, ("yuyv", 64, 5)),
        ({"MJPG": (96, 64, 30), "YUYV": (64, 48, 30)}, {"width": 96, "height": 64}, ("mjpeg", 96, 30)),
        ({"MJPG": (96, 64, 30), "YUYV": (64, 48, 30)}, {"width": 60, "height": 40}, ("yuyv", 64, 30)),
    ],
)
def test_the_choice_of_format(plug_in, modes, options, granted):
    webcam = plug_in(modes)
    with opened(webcam, **options) as camera:
        assert (camera.format, camera.width, camera.fps) == granted
        assert modes[webcam.fourcc][0] == camera.width
        assert (webcam.fourcc == "MJPG") == (camera.format == "mjpeg")


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        ({"colorspace": 8}, ("bt601", False)),
        ({"colorspace": 3}, ("bt709", False)),
        ({"colorspace": 7}, ("bt601", True)),
        ({"colorspace": 3, "ycbcr_enc": 1, "quantization": 1}, ("bt601", True)),
        ({"colorspace": 7, "ycbcr_enc": 6, "quantization": 2}, ("bt2020", False)),
    ],
)
def test_colours(webcam, color, expected):
    webcam.color = color
    with opened(webcam) as camera:
        webcam.send(nv12(0))
        frame = camera.read()
    assert (frame.colorspace, frame.full_range) == expected


@pytest.mark.parametrize(
    ("request_name", "code", "error", "message"),
    [
        ("QUERYCAP", errno.EACCES, rz.DeviceError, "is forbidden"),
        ("S_FMT", errno.EBUSY, rz.DeviceError, "is busy"),
        ("S_FMT", errno.EINVAL, rz.UnsupportedError, "grants no usable format; it lists nv12"),
        ("REQBUFS", errno.ENOMEM, rz.AllocationError, "Lower buffers="),
        ("EXPBUF", errno.EMFILE, rz.DeviceError, "failed at VIDIOC_EXPBUF"),
        ("STREAMON", errno.ENOSPC, rz.DeviceError, "USB bus"),
    ],
)
def test_a_failure_to_open_says_why_and_leaves_nothing(webcam, request_name, code, error, message):
    before = len(os.listdir("/proc/self/fd"))
    webcam.failures[request_name] = code
    with pytest.raises(error, match=message):
        opened(webcam)
    assert not webcam.buffers
    webcam.failures.clear()
    opened(webcam).close()
    until(lambda: len(os.listdir("/proc/self/fd")) <= before)


def test_what_is_no_camera(plug_in, tmp_path):
    for path in os.devnull, tmp_path:
        with pytest.raises(rz.InputError, match="is not a camera"):
            vision.Camera(path)
    with pytest.raises(rz.DeviceError, match="does not exist"):
        vision.Camera(tmp_path / "absent")
    webcam = plug_in({"RG10": (64, 48, 30)})
    with pytest.raises(rz.UnsupportedError, match=r"lists 'RG10'.*ISP"):
        opened(webcam)
    webcam.abilities = 0x4800000  # metadata
    with pytest.raises(rz.InputError, match="metadata"):
        opened(webcam)


def test_unplugged(webcam):
    with opened(webcam) as camera:
        webcam.failures["DQBUF"] = errno.ENODEV
        webcam.wake()
        for _ in range(2):
            with pytest.raises(rz.DeviceError, match="is unplugged") as caught:
                camera.read()
    assert (caught.value.call, caught.value.code) == ("VIDIOC_DQBUF", errno.ENODEV)


def test_silent(webcam):
    with opened(webcam, timeout=0.01) as camera, pytest.raises(rz.DeviceError, match="is silent") as caught:
        next(camera)
    assert not isinstance(caught.value, TimeoutError), "a loop that retries reads would never end"


def test_close_from_another_thread_ends_a_loop(webcam):
    camera = opened(webcam)
    frames = iter(camera)
    threading.Timer(0.01, camera.close).start()
    assert list(frames) == []
    for use in camera.read, camera.__enter__, camera.__iter__:
        with pytest.raises(rz.StateError, match="is closed"):
            use()
    camera.close()


def test_close_from_a_signal_handler_ends_a_read(webcam):
    camera = opened(webcam)
    previous = signal.signal(signal.SIGUSR1, lambda *_: camera.close())
    threading.Timer(0.01, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
    try:
        assert next(camera, None) is None
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_camera_that_is_dropped_stops(webcam):
    opened(webcam)
    until(lambda: not webcam.streaming)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused_and_disturbs_nothing(webcam):
    with opened(webcam) as camera:
        if not (child := os.fork()):
            try:
                camera.close()
                camera.read(timeout=1)
            except rz.StateError:
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        webcam.send(nv12(2))
        assert number_of(camera.read()) == 2
        with pytest.raises(rz.InputError, match="cannot be pickled"):
            pickle.dumps(camera)


@pytest.mark.parametrize(
    "options",
    [
        {"device": None},
        {"device": -1},
        {"device": "rtsp://admin:hunter2@127.0.0.1/"},
        {"width": 64},
        {"width": 0, "height": 48},
        {"fps": float("nan")},
        {"fps": "30"},
        {"format": "h264"},
        {"buffers": 2},
        {"timeout": 0},
        {"timeout": None},
    ],
    ids=repr,
)
def test_bad_arguments(options, tmp_path):
    with pytest.raises(rz.InputError) as caught:
        vision.Camera(**{"device": tmp_path / "absent", **options})
    assert "hunter2" not in str(caught.value)
