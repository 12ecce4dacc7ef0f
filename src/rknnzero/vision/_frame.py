"""A picture, and who lent it.

The functions after the class are what the rest of the package may do with a frame, and users may not.
"""

# ruff: noqa: SLF001

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import InputError, StateError, UnsupportedError
from ..memory import Buffer
from . import _av, _cpu, _gstreamer
from ._borrowed import Borrowed, InDmaBuf
from ._checks import one_of, real_number, remembered, whole_number
from ._layout import COLORSPACES, FORMATS, Color, Layout, Plane, Splitter, checked_layout, plane_shapes, splitter
from ._recent import buffer_for

OnClose = Callable[[], object]
Result = TypeVar("Result")


class Kind(NamedTuple):
    """What the frames of a stream have in common."""

    format: str
    width: int
    height: int
    color: Color


class Pixels:
    """A frame's memory: a buffer and its layout, or else arrays. It goes back when the frame and its readers let go.

    Each step is one atomic operation on a set or a list, so any thread, signal handler or finalizer may take it.
    """

    __slots__ = ("arrays", "buffer", "closed", "layout", "on_close", "readers")

    def __init__(self, arrays: Sequence[Plane], buffer: Buffer | None = None, layout: Layout | None = None) -> None:
        self.arrays, self.buffer, self.layout = arrays, buffer, layout
        self.readers: set[object] = set()
        self.on_close: list[OnClose] = []
        self.closed = False

    def read(self, use: Callable[[Sequence[Plane]], object]) -> None:
        """Let the CPU read the planes."""
        if self.buffer is None or self.layout is None:
            use(self.arrays)
        else:
            with self.buffer.cpu_access(write=False) as data:
                use(self.layout.planes(data))

    def settle(self) -> None:
        if self.closed and not self.readers:
            self.arrays, self.buffer = (), None
            try:
                on_close = self.on_close.pop()
            except IndexError:
                return
            on_close()

    def __del__(self) -> None:
        if self.on_close:
            self.readers.clear()
            self.closed = True
            self.settle()


class Frame:
    """A picture in a dma-buf or an array. Closing it gives it back to its source, as does dropping it."""

    __slots__ = ("__weakref__", "_kind", "_pixels", "_timestamp")

    _kind: Kind
    _pixels: Pixels
    _timestamp: float | None

    def __init__(self) -> None:
        raise InputError("get a Frame from a Camera or a Video, or from Frame.from_fd() or Frame.from_array()")

    @classmethod
    def from_fd(
        cls,
        fd: int | Buffer,
        *,
        width: int,
        height: int,
        format: str,
        pitch: int | None = None,
        rows: int | None = None,
        offset: int = 0,
        modifier: int = 0,
        colorspace: str = "bt601",
        full_range: bool = False,
        timestamp: float | None = None,
        on_close: OnClose | None = None,
    ) -> Frame:
        """A picture in a dma-buf, given as an fd or a `Buffer`. The fd stays yours, and may be closed at once.

        `pitch` is the bytes from one row to the next, and `rows` the height with its padding, after which the chroma
        starts. `modifier` is DRM's. `on_close` is called once, when the frame is closed and nothing reads it any more.
        It is not called if this raises.
        """
        layout = checked_layout(format, width, height, pitch, rows)
        if whole_number("modifier", modifier, 0, 2**64 - 1):
            raise UnsupportedError(
                f"the frame is tiled or compressed (DRM modifier {modifier:#x}). Have its producer give linear frames, "
                "for a decoder by turning AFBC off"
            )
        buffer = fd if isinstance(fd, Buffer) else buffer_for(whole_number("fd", fd, 0, 2**31 - 1))
        if buffer.closed:
            raise StateError("this buffer is closed")
        offset = whole_number("offset", offset, 0, buffer.size)
        if offset + layout.size > buffer.size:
            raise InputError(
                f"a {width}x{height} {format} frame with a pitch of {layout.pitch} and {layout.rows} rows takes "
                f"{layout.size} bytes, and its dma-buf has {buffer.size - offset}. Check the size, format and pitch"
            )
        kind = _checked_kind(format, layout.width, layout.height, colorspace, full_range)
        return _make(Pixels((), buffer.slice(offset, buffer.size - offset), layout), kind, timestamp, on_close)

    @classmethod
    def from_array(
        cls,
        array: NDArray[np.uint8],
        format: str = "rgb",
        *,
        colorspace: str = "bt601",
        full_range: bool = False,
        timestamp: float | None = None,
        on_close: OnClose | None = None,
    ) -> Frame:
        """A picture in a uint8 array, which is not copied. YUV formats have the shapes that OpenCV gives them."""
        if not isinstance(array, np.ndarray) or array.dtype != np.uint8:
            given = f"an array of {array.dtype}" if isinstance(array, np.ndarray) else type(array).__name__
            hint = ". If it came from cv2.imread, the file could not be read" if array is None else ""
            hint += ". Read a file with vision.read_picture" if isinstance(array, (str, os.PathLike)) else ""
            raise InputError(f"a picture is an array of uint8, not {given}{hint}")
        kind, split = _checked_array(array.shape, format, colorspace, full_range)
        return _make(Pixels(split(np.asarray(array))), kind, timestamp, on_close)

    @classmethod
    def from_av(cls, frame: object) -> Frame:
        """An `av.VideoFrame`, which is held until this frame is closed. A `drm_prime` one stays in its dma-buf.

        Nothing is copied, unless FFmpeg must convert a format that `Frame` lacks, such as 10-bit or 4:4:4.
        """
        return borrow(_av.describe(frame), frame)

    @classmethod
    def from_gstreamer(cls, sample: object) -> Frame:
        """A `Gst.Sample` from an appsink. A buffer that is one dma-buf is held until this frame is closed.

        Any other buffer is copied.
        """
        return borrow(_gstreamer.describe(sample), sample)

    @property
    def width(self) -> int:
        return self._kind.width

    @property
    def height(self) -> int:
        return self._kind.height

    @property
    def format(self) -> str:
        """One of "rgb", "bgr", "rgba", "bgra", "gray", "nv12", "nv21", "nv16", "i420", "yuyv" and "uyvy"."""
        return self._kind.format

    @property
    def colorspace(self) -> str:
        """What YUV values mean: "bt601", "bt709" or "bt2020"."""
        return self._kind.color.space

    @property
    def full_range(self) -> bool:
        """Whether luma runs from 0 to 255, and not from 16 to 235."""
        return self._kind.color.full_range

    @property
    def timestamp(self) -> float | None:
        """In seconds, by the source's clock."""
        return self._timestamp

    @property
    def closed(self) -> bool:
        return self._pixels.closed

    def to_array(self, format: str = "rgb") -> NDArray[np.uint8]:
        """A copy that outlives the frame, in "rgb", "bgr", "rgba", "bgra" or "gray". The CPU makes it."""
        one_of("format", format, [name for name, kind in FORMATS.items() if not kind.is_yuv])
        array = np.empty((self._kind.height, self._kind.width, FORMATS[format].pixel_bytes), np.uint8)
        size = self.width, self.height
        paint = _cpu.painter(self.format, self._kind.color, size, (0, 0, *size), format, size)
        read(self, lambda pixels: pixels.read(functools.partial(paint, array)))
        return array[:, :, 0] if format == "gray" else array

    def close(self) -> None:
        """Give the frame back. If another thread is reading it, that happens when it is done."""
        self._pixels.closed = True
        self._pixels.settle()

    def __enter__(self) -> Frame:
        if self.closed:
            raise _closed()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise InputError("a Frame cannot be pickled or copied. Take its pixels with to_array()")

    def __repr__(self) -> str:
        place = "closed" if self.closed else "in a dma-buf" if self._pixels.layout else "in an array"
        return f"<Frame {self._kind.width}x{self._kind.height} {self._kind.format}, {place}>"


def from_planes(
    planes: Sequence[Plane],
    format: str,
    *,
    colorspace: str = "bt601",
    full_range: bool = False,
    timestamp: float | None = None,
    on_close: OnClose | None = None,
) -> Frame:
    """A picture whose planes lie apart, as a software decoder's do. Their shapes are those of `plane_shapes`."""
    height, width = planes[0].shape[:2]
    shapes = plane_shapes(format, width, height)
    if [plane.shape for plane in planes] != shapes:
        raise InputError(f"the planes of a {width}x{height} {format} picture have the shapes {shapes}")
    return _make(Pixels(planes), _checked_kind(format, width, height, colorspace, full_range), timestamp, on_close)


def read(frame: Frame, use: Callable[[Pixels], Result]) -> Result:
    """Call `use` with the frame's memory, which does not go back to its source meanwhile."""
    pixels, reader = frame._pixels, object()
    try:
        pixels.readers.add(reader)  # before the check, so that `close` either sees this reader or is seen by it
        if pixels.closed:
            raise _closed()
        return use(pixels)
    finally:
        pixels.readers.discard(reader)
        if pixels.closed:
            pixels.settle()


def kind_of(frame: Frame) -> Kind:
    return frame._kind


def borrow(picture: Borrowed, owner: object) -> Frame:
    """`owner` keeps a dma-buf from being reused, and is held until the frame is closed."""
    place, (space, full) = picture.pixels, picture.color
    facts: dict[str, Any] = {"colorspace": space, "full_range": full, "timestamp": picture.timestamp}
    if not isinstance(place, InDmaBuf):
        return from_planes(place, picture.format, **facts)
    return Frame.from_fd(place.fd, offset=place.offset, on_close=[owner].clear, **place.layout._asdict(), **facts)


def _make(pixels: Pixels, kind: Kind, timestamp: float | None, on_close: OnClose | None) -> Frame:
    frame = object.__new__(Frame)
    frame._kind, frame._pixels = kind, pixels
    frame._timestamp = None if timestamp is None else real_number("timestamp, in seconds,", timestamp, -1e30, 1e30)
    if on_close is not None:
        if not callable(on_close):
            raise InputError(f"on_close must be a function, not {on_close!r}")
        pixels.on_close.append(on_close)
    return frame


@remembered
def _checked_kind(format: str, width: int, height: int, space: str, full_range: bool) -> Kind:
    if not isinstance(full_range, (bool, np.bool_)):
        raise InputError(f"full_range must be True or False, not {full_range!r}")
    return Kind(format, width, height, Color(one_of("colorspace", space, COLORSPACES), bool(full_range)))


@remembered
def _checked_array(shape: tuple[int, ...], format: str, space: str, full_range: bool) -> tuple[Kind, Splitter]:
    height, split = splitter(shape, format)
    return _checked_kind(format, shape[1], height, space, full_range), split


def _closed() -> StateError:
    return StateError("this frame has gone back to its source. To keep a picture, call to_array() before that")
