"""Pixel formats, and where a picture's planes lie in memory."""

from __future__ import annotations

import functools
from typing import Callable, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import InputError
from ._checks import one_of, remembered, whole_number

Plane = NDArray[np.uint8]  # rows, columns and the bytes of one sample
Splitter = Callable[[NDArray[np.uint8]], list[Plane]]
_Place = tuple[int, int, tuple[int, int, int]]

MAX_SIDE = 32768


class Format(NamedTuple):
    pixel_bytes: int  # in the first plane
    across: int = 1  # how many pixels share a chroma sample, in each direction
    down: int = 1
    chroma_planes: int = 0

    @property
    def is_yuv(self) -> bool:
        return self.across > 1


FORMATS = {
    "rgb": Format(3),
    "bgr": Format(3),
    "rgba": Format(4),
    "bgra": Format(4),
    "gray": Format(1),
    "nv12": Format(1, 2, 2, 1),
    "nv21": Format(1, 2, 2, 1),
    "nv16": Format(1, 2, 1, 1),
    "i420": Format(1, 2, 2, 2),
    "yuyv": Format(2, 2),
    "uyvy": Format(2, 2),
}
COLORSPACES = ("bt601", "bt709", "bt2020")


class Color(NamedTuple):
    """What YUV values mean. RGB and grey pictures ignore it."""

    space: str = "bt601"
    full_range: bool = False


class Layout(NamedTuple):
    """A picture in one piece of memory. Each plane starts where the padded rows of the one before end."""

    format: str
    width: int
    height: int
    pitch: int  # in bytes, of the first plane
    rows: int  # of the first plane, padding included

    def places(self) -> tuple[_Place, ...]:
        """Each plane's offset, pitch and shape."""
        return _places(self)

    @property
    def size(self) -> int:
        """Bytes up to the last pixel."""
        offset, pitch, (rows, columns, depth) = _places(self)[-1]
        return offset + (rows - 1) * pitch + columns * depth

    @property
    def padded_size(self) -> int:
        """Bytes with the last plane's padding too, which is what a device takes the picture to need."""
        kind = FORMATS[self.format]
        offset, pitch, _ = _places(self)[-1]
        return offset + pitch * -(-self.rows // kind.down)

    def planes(self, data: NDArray[np.uint8]) -> list[Plane]:
        return [
            np.ndarray(shape, np.uint8, data, offset, (pitch, shape[2], 1)) for offset, pitch, shape in self.places()
        ]


@functools.lru_cache(maxsize=256)
def _places(layout: Layout) -> tuple[_Place, ...]:
    kind = FORMATS[layout.format]
    first, *chroma = plane_shapes(layout.format, layout.width, layout.height)
    pitch = layout.pitch if kind.chroma_planes < 2 else -(-layout.pitch // 2)
    start, step = layout.pitch * layout.rows, pitch * -(-layout.rows // kind.down)
    return (0, layout.pitch, first), *((start + index * step, pitch, shape) for index, shape in enumerate(chroma))


def plane_shapes(format: str, width: int, height: int) -> list[tuple[int, int, int]]:
    kind = FORMATS[format]
    if kind.is_yuv and not kind.chroma_planes and width % 2:
        raise InputError(f"{format} holds pixels in pairs, so its width cannot be {width}")
    chroma = (-(-height // kind.down), -(-width // kind.across), 2 if kind.chroma_planes == 1 else 1)
    return [(height, width, kind.pixel_bytes), *[chroma] * kind.chroma_planes]


@remembered
def checked_layout(format: str, width: int, height: int, pitch: int | None, rows: int | None) -> Layout:
    one_of("format", format, FORMATS)
    width, height = whole_number("width", width, 1, MAX_SIDE), whole_number("height", height, 1, MAX_SIDE)
    least = max(columns * depth for _, columns, depth in plane_shapes(format, width, height))
    pitch = (
        least if pitch is None else whole_number(f"pitch, in bytes, of {width} {format} pixels", pitch, least, 2**20)
    )
    rows = height if rows is None else whole_number("rows, the height with its padding,", rows, height, 2**20)
    return Layout(format, width, height, pitch, rows)


def splitter(shape: tuple[int, ...], format: str) -> tuple[int, Splitter]:
    """Of a picture in OpenCV's shape, with any chroma under the luma: its height, and how to get its planes."""
    kind = FORMATS[one_of("format", format, FORMATS)]
    wanted = f"(height, width, {kind.pixel_bytes})" if kind.pixel_bytes > 1 else "(height, width)"
    fits = len(shape) >= 2 and (shape[2:] or (1,)) == (kind.pixel_bytes,) and 0 not in shape
    if kind.chroma_planes:
        wanted = "(height * 3 / 2, width), both even" if kind.down == 2 else "(height * 2, width), with an even width"
        fits = fits and shape[0] % (kind.down + 1) == 0 and shape[1] % 2 == 0
    if not fits:
        raise InputError(
            f"a picture in {format} has the shape {wanted}, not {shape}. If it is in another format, say which: "
            "Frame.from_array(array, format='gray')"
        )
    height = shape[0] * kind.down // (kind.down + 1) if kind.chroma_planes else shape[0]
    first, *chroma = (place[2] for place in checked_layout(format, shape[1], height, None, None).places())
    if not chroma:
        return height, lambda array: [array if array.ndim == 3 else array[:, :, None]]
    if len(chroma) == 1:
        return height, lambda array: [array[:height].reshape(first), array[height:].reshape(chroma[0])]
    return height, lambda array: [array[:height].reshape(first), *array[height:].reshape(2, *chroma[0])]
