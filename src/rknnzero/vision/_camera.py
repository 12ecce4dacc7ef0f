"""Frames from a Video4Linux camera, in the driver's own dma-bufs."""

from __future__ import annotations

import contextlib
import errno
import functools
import glob
import os
import time
from collections import deque

import numpy as np

from .. import AllocationError, DeviceError, Error, InputError, UnsupportedError
from ..memory import Buffer
from ._checks import one_of, opencv, real_number, whole_number
from ._frame import Frame, from_planes
from ._layout import MAX_SIDE, checked_layout
from ._source import Feed, Frames, Pending, Source, log, seconds
from ._urls import without_secrets
from ._v4l2 import Device, Filled, Mode

# By V4L2's code, the best first: what every RGA takes, then what only some do, then what needs the CPU or lacks colour.
_FORMATS = {
    "NV12": "nv12",
    "NV21": "nv21",
    "NV16": "nv16",
    "YUYV": "yuyv",
    "UYVY": "uyvy",
    "RGB3": "rgb",
    "BGR3": "bgr",
    "AB24": "rgba",
    "XB24": "rgba",
    "AR24": "bgra",
    "XR24": "bgra",
    "YU12": "i420",
    "NM12": "nv12",
    "NM21": "nv21",
    "NM16": "nv16",
    "MJPG": "mjpeg",
    "JPEG": "mjpeg",
    "GREY": "gray",
}
_SMOOTH_FPS = 15  # USB 2 carries large raw pictures at 5 or 10 a second, and then MJPEG is the better choice
_KEPT_BY_DRIVER = 2  # one to fill and one to go on with
_POLL_SECONDS = 0.05


class Camera(Source):
    """A V4L2 camera, such as "/dev/video0" or 0. A reader always gets its newest frame.

    The driver may grant another size or rate than was asked for: see the attributes. `format` is a frame's format or
    "mjpeg"; by default it is one that RGA takes, unless only MJPEG gives that size at a fair rate. The driver fills a
    ring of `buffers`, and frames are copied while you hold all but two. `timeout` is how long it may stay silent.
    """

    def __init__(
        self,
        device: str | os.PathLike[str] | int = 0,
        *,
        width: int | None = None,
        height: int | None = None,
        fps: float | None = None,
        format: str | None = None,
        buffers: int = 8,
        timeout: float = 5.0,
    ) -> None:
        if isinstance(device, (str, bytes, os.PathLike)):
            path = os.fsdecode(device)
        else:
            path = f"/dev/video{whole_number('device, if it is not a path,', device, 0, 9999)}"
        if "://" in path or "\0" in path or not (path.startswith("/dev/") or without_secrets(path) == path):
            raise InputError("a Camera takes a device such as /dev/video0. Open a URL or a file with Video")
        if (width is None) != (height is None):
            raise InputError("give both width and height, or neither")
        size = None
        if width is not None:
            size = whole_number("width", width, 1, MAX_SIDE), whole_number("height", height, 1, MAX_SIDE)
        fps = None if fps is None else real_number("fps", fps, 0.001, 1e4)
        if format is not None:
            one_of("format", format, dict.fromkeys(_FORMATS.values()))
        buffers, timeout = whole_number("buffers", buffers, 3, 32), seconds("timeout", timeout)
        try:
            with contextlib.ExitStack() as undo:
                opened = Device(path)
                undo.callback(opened.close)
                self._mode = _choose_mode(opened, path, size, fps, format)
                feed = Feed(path)
                super().__init__(feed, _Ring(opened, self._mode, buffers, feed).frames(timeout))
                undo.pop_all()
        except OSError as error:
            raise _explained(path, error) from error

    @property
    def width(self) -> int:
        return self._mode.width

    @property
    def height(self) -> int:
        return self._mode.height

    @property
    def format(self) -> str:
        """What the camera sends. The frames of "mjpeg" are "bgr"."""
        return _FORMATS[self._mode.fourcc]

    @property
    def fps(self) -> float | None:
        """Frames a second, if the driver tells."""
        return self._mode.fps


def _choose_mode(
    device: Device, path: str, size: tuple[int, int] | None, fps: float | None, format: str | None
) -> Mode:
    if not device.captures():
        raise _not_a_camera(path)
    offered = device.fourccs()
    width, height = size or device.size()

    def shortfall(mode: Mode) -> tuple[int, float]:
        slower = (fps or _SMOOTH_FPS) * 0.99 - mode.fps if mode.fps else 0  # 29.97 is as good as 30
        return abs(mode.width - width) + abs(mode.height - height), max(slower, 0)

    modes = []
    for fourcc, name in _FORMATS.items():
        if fourcc in offered and format in (None, name):
            try:
                mode = device.set_mode(fourcc, width, height, fps)
            except OSError as error:
                if error.errno != errno.EINVAL:  # an HDMI receiver lists every format, and takes only its signal's
                    raise
                continue
            if mode.fourcc == fourcc and not mode.fields_apart and len(set(mode.pitches)) == 1:
                modes.append(mode)
                if not any(shortfall(mode)):
                    break
    if not modes:
        names = ", ".join(dict.fromkeys(_FORMATS.get(fourcc, repr(fourcc)) for fourcc in offered)) or "nothing"
        advice = "Leave format= out" if format else "For a raw sensor, open its ISP's device, such as rkisp_mainpath"
        raise UnsupportedError(f"{path} grants no {format or 'usable format'}; it lists {names}. {advice}")
    best = min(modes, key=shortfall)
    if _FORMATS[best.fourcc] == "mjpeg":
        opencv("a camera that sends MJPEG")
    return best if best is mode else device.set_mode(best.fourcc, width, height, fps)


class _Ring:
    """The driver's buffers. Only the feed's thread uses the device; a frame that is closed just leaves its number."""

    def __init__(self, device: Device, mode: Mode, count: int, feed: Feed) -> None:
        self._device, self._mode, self._feed = device, mode, feed
        self._format = _FORMATS[mode.fourcc]
        self._layout = None
        if self._format != "mjpeg":
            self._layout = checked_layout(self._format, mode.width, mode.height, mode.pitches[0] or None, None)
        count = device.allocate(count)
        self._buffers = self._export(count) if self._layout and len(mode.pitches) == 1 else []
        self._returned = deque(range(count))
        self._queued = 0
        self._has_run_short = False
        self._requeue()
        device.start()

    def frames(self, timeout: float) -> Frames:
        sequence, last_good = None, time.monotonic()
        try:
            while not self._feed.stopped:
                filled = self._device.dequeue(_POLL_SECONDS)
                self._requeue()
                if filled:
                    self._queued -= 1
                    self._feed.count_dropped(0 if sequence is None else max(filled.sequence - sequence - 1, 0))
                    sequence = filled.sequence
                    if self._is_whole(filled):
                        last_good = time.monotonic()
                        yield self._lend(filled)
                        continue
                    self._feed.count_dropped()
                    self._returned.append(filled.slot)
                    self._requeue()
                if time.monotonic() - last_good > timeout:
                    raise DeviceError(
                        f"{self._feed.name} is silent: it sent no whole frame for {timeout:g} seconds. Check its "
                        "cable and its signal, and whether cameras on one USB bus ask for more than it carries"
                    )
        except OSError as error:
            raise _explained(self._feed.name, error) from error
        finally:
            self._buffers.clear()
            self._device.close()

    def _export(self, count: int) -> list[Buffer]:
        buffers = []
        for slot in range(count):
            try:
                fd = self._device.export(slot)
            except OSError as error:
                if error.errno not in (errno.ENOTTY, errno.EINVAL):
                    raise
                log.info("%s exports no dma-bufs, so its frames are copied", self._feed.name)
                return []
            try:
                buffers.append(Buffer.from_fd(fd))
            finally:
                os.close(fd)
        return buffers

    def _requeue(self) -> None:
        while self._returned:
            self._device.queue(self._returned.popleft())
            self._queued += 1

    def _is_whole(self, filled: Filled) -> bool:
        sizes = [span.stop - span.start for span in filled.spans]
        if self._layout is None:
            return not filled.damaged and sizes[0] > 0
        luma = self._layout.pitch * self._layout.rows
        needed = [self._layout.size] if len(sizes) == 1 else [luma, self._layout.size - luma]
        return not filled.damaged and all(size >= least for size, least in zip(sizes, needed))

    def _lend(self, filled: Filled) -> Pending:
        if not self._buffers or self._layout is None:
            return self._copy(filled)
        if self._queued < _KEPT_BY_DRIVER:
            if not self._has_run_short:
                log.warning(
                    "%s is short of buffers, so frames are copied. Close them sooner, or raise buffers=",
                    self._feed.name,
                )
            self._has_run_short = True
            return self._copy(filled)
        frame = Frame.from_fd(
            self._buffers[filled.slot],
            width=self._mode.width,
            height=self._mode.height,
            format=self._format,
            pitch=self._layout.pitch,
            offset=filled.spans[0].start,
            colorspace=self._mode.color.space,
            full_range=self._mode.color.full_range,
            timestamp=filled.timestamp,
            on_close=functools.partial(self._returned.append, filled.slot),
        )
        return lambda: frame

    def _copy(self, filled: Filled) -> Pending:
        data, *chroma = self._device.copy(filled)
        self._returned.append(filled.slot)
        self._requeue()
        if self._layout is None:
            return functools.partial(_decode_jpeg, data, filled.timestamp)
        if chroma:
            data = data[: self._layout.pitch * self._layout.rows] + chroma[0]
        planes, (space, full) = self._layout.planes(np.frombuffer(data, np.uint8)), self._mode.color
        frame = from_planes(planes, self._format, colorspace=space, full_range=full, timestamp=filled.timestamp)
        return lambda: frame


def _decode_jpeg(data: bytes, timestamp: float) -> Frame | None:
    cv2 = opencv()
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        return None
    return None if pixels is None else Frame.from_array(pixels, "bgr", timestamp=timestamp)


def _not_a_camera(path: str) -> Error:
    return InputError(
        f"{path} is not a camera. A USB camera has a second device for its metadata, and an ISP has many: "
        "`v4l2-ctl --list-devices` shows them. Open a file with Video"
    )


def _explained(path: str, error: OSError) -> Error:
    code, call = error.errno, error.filename if error.filename != path else "open"
    if code == errno.EISDIR or (call == "VIDIOC_QUERYCAP" and code in (errno.ENOTTY, errno.EINVAL)):
        return _not_a_camera(path)
    if code == errno.ENOMEM:
        return AllocationError(f"{path} has no memory for its frames. Lower buffers= or the size", call=call, code=code)
    if code == errno.ENOENT:
        others = ", ".join(sorted(glob.glob("/dev/video*"))) or "none; a container needs --device"
        problem = f"does not exist. Is it plugged in? This machine's video devices: {others}"
    elif code in (errno.EACCES, errno.EPERM):
        problem = "is forbidden to this user. Run `sudo usermod -aG video $USER` and log in again"
    elif code == errno.EBUSY:
        problem = f"is busy: another program or Camera is using it. `fuser -v {path}` says which"
    elif code in (errno.ENODEV, errno.ENXIO):
        problem = "is unplugged, or its driver has gone. Open it again when it is back"
    elif code == errno.ENOSPC:
        problem = "needs more than its USB bus has left. Use another bus, a smaller size or format='mjpeg'"
    else:
        problem = f"failed at {call}: {error.strerror}. It may be unplugged or have no signal; see `dmesg`"
    return DeviceError(f"{path} {problem}", call=call, code=code)
