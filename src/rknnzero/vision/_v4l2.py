"""A Video4Linux capture device, by ioctl. It hides the difference between single- and multi-planar ones."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import itertools
import mmap
import os
import select
from typing import Any, NamedTuple

from rknnzero_sys.media import ffi

from ._layout import Color

_READ, _WRITE = 2, 1
REQUESTS = {  # direction, number and argument
    "QUERYCAP": (_READ, 0, "struct v4l2_capability"),
    "ENUM_FMT": (_READ | _WRITE, 2, "struct v4l2_fmtdesc"),
    "G_FMT": (_READ | _WRITE, 4, "struct v4l2_format"),
    "S_FMT": (_READ | _WRITE, 5, "struct v4l2_format"),
    "REQBUFS": (_READ | _WRITE, 8, "struct v4l2_requestbuffers"),
    "QUERYBUF": (_READ | _WRITE, 9, "struct v4l2_buffer"),
    "QBUF": (_READ | _WRITE, 15, "struct v4l2_buffer"),
    "EXPBUF": (_READ | _WRITE, 16, "struct v4l2_exportbuffer"),
    "DQBUF": (_READ | _WRITE, 17, "struct v4l2_buffer"),
    "STREAMON": (_WRITE, 18, "int"),
    "STREAMOFF": (_WRITE, 19, "int"),
    "G_PARM": (_READ | _WRITE, 21, "struct v4l2_streamparm"),
    "S_PARM": (_READ | _WRITE, 22, "struct v4l2_streamparm"),
}
CAP_VIDEO_CAPTURE, CAP_VIDEO_CAPTURE_MPLANE, CAP_STREAMING = 0x1, 0x1000, 0x4000000
BUF_TYPE_VIDEO_CAPTURE, BUF_TYPE_VIDEO_CAPTURE_MPLANE = 1, 9
MEMORY_MMAP = 1
BUF_FLAG_ERROR = 0x40
FIELD_NONE, FIELD_SEQ_TB, FIELD_SEQ_BT = 1, 5, 6
COLORSPACE_SMPTE240M, COLORSPACE_REC709, COLORSPACE_JPEG, COLORSPACE_BT2020, COLORSPACE_DCI_P3 = 2, 3, 7, 10, 12
YCBCR_ENC_709, YCBCR_ENC_XV709, YCBCR_ENC_BT2020, YCBCR_ENC_BT2020_CONST_LUM, YCBCR_ENC_SMPTE240M = 2, 4, 6, 7, 8
QUANTIZATION_FULL_RANGE = 1

_BY_ENCODING = {
    **dict.fromkeys([YCBCR_ENC_709, YCBCR_ENC_XV709, YCBCR_ENC_SMPTE240M], "bt709"),
    **dict.fromkeys([YCBCR_ENC_BT2020, YCBCR_ENC_BT2020_CONST_LUM], "bt2020"),
}
_BY_COLORSPACE = {
    **dict.fromkeys([COLORSPACE_REC709, COLORSPACE_DCI_P3, COLORSPACE_SMPTE240M], "bt709"),
    COLORSPACE_BT2020: "bt2020",
}


class Mode(NamedTuple):
    """What the driver granted."""

    fourcc: str
    width: int
    height: int
    pitches: tuple[int, ...]  # one for each piece of memory
    color: Color
    fields_apart: bool  # the odd rows of an interlaced picture follow all the even ones
    fps: float | None


class Filled(NamedTuple):
    """A buffer that the driver is done with."""

    slot: int
    spans: tuple[slice, ...]  # where the data is, in each piece of memory
    damaged: bool
    sequence: int
    timestamp: float


def request_number(name: str) -> int:
    direction, number, argument = REQUESTS[name]
    size: int = ffi.sizeof(argument)
    return direction << 30 | size << 16 | ord("V") << 8 | number


class Device:
    """Every method raises `OSError`, with the request's name as its `filename`."""

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
        self._type = BUF_TYPE_VIDEO_CAPTURE
        self._pieces = 1
        self._maps: dict[int, list[mmap.mmap]] = {}
        self._has_buffers = False

    def captures(self) -> bool:
        """Whether it streams pictures. Ask this first."""
        abilities = self._ask("QUERYCAP").device_caps
        if abilities & CAP_VIDEO_CAPTURE_MPLANE:
            self._type = BUF_TYPE_VIDEO_CAPTURE_MPLANE
        return bool(abilities & (CAP_VIDEO_CAPTURE | CAP_VIDEO_CAPTURE_MPLANE) and abilities & CAP_STREAMING)

    def fourccs(self) -> list[str]:
        found = []
        try:
            for index in itertools.count():
                found.append(_letters(self._ask("ENUM_FMT", index=index, type=self._type).pixelformat))
        except OSError as error:
            if error.errno != errno.EINVAL:  # the end of the list
                raise
        return found

    def size(self) -> tuple[int, int]:
        answer = self._ask("G_FMT", type=self._type)
        return answer.fmt.pix.width, answer.fmt.pix.height  # both kinds of format start alike

    def set_mode(self, fourcc: str, width: int, height: int, fps: float | None) -> Mode:
        code = int.from_bytes(fourcc.encode(), "little")
        wanted = {"width": width, "height": height, "pixelformat": code, "field": FIELD_NONE}
        answer = self._ask("S_FMT", type=self._type, fmt={"pix": wanted})
        if self._multi_planar:
            got = answer.fmt.pix_mp
            pitches = tuple(plane.bytesperline for plane in got.plane_fmt[0 : got.num_planes])
        else:
            got = answer.fmt.pix
            pitches = (got.bytesperline,)
        self._pieces = len(pitches)
        space = _BY_ENCODING.get(got.ycbcr_enc) if got.ycbcr_enc else _BY_COLORSPACE.get(got.colorspace)
        full = got.quantization == QUANTIZATION_FULL_RANGE if got.quantization else got.colorspace == COLORSPACE_JPEG
        color, apart = Color(space or "bt601", full), got.field in (FIELD_SEQ_TB, FIELD_SEQ_BT)
        return Mode(_letters(got.pixelformat), got.width, got.height, pitches, color, apart, self._set_rate(fps))

    def allocate(self, count: int) -> int:
        granted: int = self._ask("REQBUFS", count=count, type=self._type, memory=MEMORY_MMAP).count
        self._has_buffers = granted > 0
        return granted

    def export(self, slot: int) -> int:
        """A new fd for a buffer's dma-buf."""
        fd: int = self._ask("EXPBUF", type=self._type, index=slot, flags=os.O_RDWR | os.O_CLOEXEC).fd
        return fd

    def copy(self, filled: Filled) -> list[bytes]:
        if filled.slot not in self._maps:
            buffer, planes = self._ask_buffer("QUERYBUF", filled.slot)
            places = [(plane.length, plane.m.mem_offset) for plane in planes] or [(buffer.length, buffer.m.offset)]
            self._maps[filled.slot] = [mmap.mmap(self._fd, size, prot=mmap.PROT_READ, offset=at) for size, at in places]
        return [piece[span] for piece, span in zip(self._maps[filled.slot], filled.spans)]

    def start(self) -> None:
        self._send("STREAMON", ffi.new("int *", self._type))

    def queue(self, slot: int) -> None:
        self._ask_buffer("QBUF", slot)

    def dequeue(self, timeout: float) -> Filled | None:
        poll = select.poll()
        poll.register(self._fd, select.POLLIN)
        if not poll.poll(timeout * 1000):
            return None
        try:
            buffer, planes = self._ask_buffer("DQBUF", 0)
        except BlockingIOError:
            return None
        spans = tuple(slice(plane.data_offset, plane.bytesused) for plane in planes) or (slice(0, buffer.bytesused),)
        time = buffer.timestamp.tv_sec + buffer.timestamp.tv_usec / 1e6
        return Filled(buffer.index, spans, bool(buffer.flags & BUF_FLAG_ERROR), buffer.sequence, time)

    def close(self) -> None:
        """Exported dma-bufs outlive it."""
        for piece in itertools.chain(*self._maps.values()):
            piece.close()
        if self._has_buffers:  # closing alone would leave the camera busy while a forked child has the fd
            with contextlib.suppress(OSError):
                self._send("STREAMOFF", ffi.new("int *", self._type))
                self.allocate(0)
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    @property
    def _multi_planar(self) -> bool:
        return self._type == BUF_TYPE_VIDEO_CAPTURE_MPLANE

    def _set_rate(self, fps: float | None) -> float | None:
        answer = None
        with contextlib.suppress(OSError):  # many drivers cannot set a rate, and some cannot tell it
            answer = self._ask("G_PARM", type=self._type)
            if fps:
                interval = {"numerator": 1000, "denominator": round(fps * 1000)}
                answer = self._ask("S_PARM", type=self._type, parm={"capture": {"timeperframe": interval}})
        granted = answer.parm.capture.timeperframe if answer else None
        return granted.denominator / granted.numerator if granted and granted.numerator else None

    def _ask_buffer(self, name: str, slot: int) -> tuple[Any, Any]:
        """The buffer, and its planes, of which a single-planar device has none."""
        planes = ffi.new("struct v4l2_plane[]", self._pieces if self._multi_planar else 0)
        extra = {"m": {"planes": planes}, "length": len(planes)} if self._multi_planar else {}
        return self._ask(name, index=slot, type=self._type, memory=MEMORY_MMAP, **extra), planes

    def _ask(self, name: str, **fields: object) -> Any:
        argument = ffi.new(f"{REQUESTS[name][2]} *", fields)
        self._send(name, argument)
        return argument

    def _send(self, name: str, argument: Any) -> None:
        try:
            fcntl.ioctl(self._fd, request_number(name), ffi.buffer(argument))
        except OSError as error:
            error.filename = f"VIDIOC_{name}"
            raise


def _letters(fourcc: int) -> str:
    return fourcc.to_bytes(4, "little").decode("latin-1")
