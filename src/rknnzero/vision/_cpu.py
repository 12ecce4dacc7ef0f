"""The CPU engine: OpenCV crops, scales and converts. It scales first, since an input is mostly the smaller picture.

Every choice is made once for a stream: with the caches full of pixels, each line of Python costs several times more.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Callable

import numpy as np
from numpy.typing import NDArray

from ._checks import opencv
from ._layout import FORMATS, Color, Plane, plane_shapes
from ._placement import Rect

Size = tuple[int, int]  # width and height
Painter = Callable[[Plane, Sequence[Plane]], object]  # fills its first argument, whose rows may be padded

_OPENCVS_COLOR = Color()  # the only one that its own conversions know
_RED_AND_BLUE_IN_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def painter(format: str, color: Color, frame_size: Size, source: Rect, target_format: str, size: Size) -> Painter:
    """A function that fills a picture of `size` with the `source` part of a frame's planes."""
    kind, (left, top, right, bottom) = FORMATS[format], source
    choose = _of_planes if kind.chroma_planes else _of_pairs if kind.is_yuv else _of_pixels
    paint = choose(format, color, (right - left, bottom - top), target_format, size)
    if source == (0, 0, *frame_size):
        return paint
    chroma = np.s_[top // kind.down : -(-bottom // kind.down), left // 2 : -(-right // 2)]
    parts = np.s_[top:bottom, left:right], chroma, chroma
    return lambda target, planes: paint(target, [plane[part] for plane, part in zip(planes, parts)])


def _of_pixels(format: str, _: Color, before: Size, target_format: str, size: Size) -> Painter:
    cv2, scale = opencv(), _scaler(before, size)
    if format != target_format:
        code = _code(format, target_format)
        return lambda target, planes: cv2.cvtColor(scale(planes[0]), code, target)
    if before == size:
        return lambda target, planes: np.copyto(target, planes[0])
    return lambda target, planes: scale(planes[0], dst=target)


def _of_pairs(format: str, color: Color, before: Size, target_format: str, size: Size) -> Painter:
    cv2 = opencv()
    if color == _OPENCVS_COLOR and target_format != "gray" and before == size:
        code = _code("yuv", target_format, format)
        return lambda target, planes: cv2.cvtColor(planes[0], code, target)
    width, height = before
    scale, scale_pairs = _scaler(before, size), _scaler((width // 2, height), _chroma_size(size))
    convert = _converter(False, color, target_format, size)

    def paint(target: Plane, planes: Sequence[Plane]) -> None:
        # Scaled as they are, the two bytes of a pixel would mix U with V. So only the luma is taken from that.
        luma = cv2.extractChannel(scale(planes[0]), format.index("y"))
        pairs = scale_pairs(planes[0].reshape(height, -1, 4))
        chroma = np.empty((*pairs.shape[:2], 2), np.uint8)
        cv2.mixChannels([pairs], [chroma], [format.index("u"), 0, format.index("v"), 1])
        convert(target, luma, chroma)

    return paint


def _of_planes(format: str, color: Color, before: Size, target_format: str, size: Size) -> Painter:
    rows, columns, _ = plane_shapes(format, *before)[1]
    scale, scale_chroma = _scaler(before, size), _scaler((columns, rows), _chroma_size(size))
    convert = _converter(format == "nv21", color, target_format, size)
    if target_format == "gray":
        return lambda target, planes: convert(target, scale(planes[0]))
    if format == "i420":
        return lambda target, planes: convert(target, scale(planes[0]), *map(scale_chroma, planes[1:]))
    return lambda target, planes: convert(target, scale(planes[0]), scale_chroma(planes[1]))


def _converter(v_first: bool, color: Color, target_format: str, size: Size) -> Callable[..., object]:
    """A function of the target, luma of its size, and one or two planes of chroma of `_chroma_size`."""
    cv2, is_halved = opencv(), _chroma_size(size) != size
    if target_format == "gray":
        gain, black = (1, 0) if color.full_range else (255 / 219, 16)
        return lambda target, luma, *_: cv2.addWeighted(luma, gain, luma, 0, -black * gain, target)
    if is_halved and color == _OPENCVS_COLOR:
        code = _code("yuv", target_format, "nv21" if v_first else "nv12")
        return lambda target, luma, *chroma: cv2.cvtColorTwoPlane(
            luma, cv2.merge(chroma) if len(chroma) > 1 else chroma[0], code, target
        )
    matrix = _matrix(color, v_first, target_format)

    def convert(target: Plane, luma: Plane, *chroma: Plane) -> None:
        planes = chroma if len(chroma) > 1 else cv2.split(chroma[0])  # only single channels merge quickly
        if is_halved:
            planes = [cv2.resize(plane, size, interpolation=cv2.INTER_NEAREST) for plane in planes]
        cv2.transform(cv2.merge([luma, *planes]), matrix, target)

    return convert


def _chroma_size(size: Size) -> Size:
    """Half the target's size, as in NV12, if that is even."""
    width, height = size
    return (width // 2, height // 2) if width % 2 == height % 2 == 0 else size


@functools.cache
def _matrix(color: Color, v_first: bool, target_format: str) -> NDArray[np.float64]:
    """A row for each of the target's channels: the weights of Y and both chroma values, then a constant."""
    red, blue = _RED_AND_BLUE_IN_LUMA[color.space]
    luma_gain, chroma_gain, black = (1.0, 1.0, 0) if color.full_range else (255 / 219, 255 / 224, 16)
    y = np.array([1, 0, 0, -black]) * luma_gain
    u, v = np.array([[0, 1, 0, -128], [0, 0, 1, -128]])[:: -1 if v_first else 1] * chroma_gain
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    rows = {"r": r, "g": (y - red * r - blue * b) / (1 - red - blue), "b": b, "a": np.array([0, 0, 0, 255])}
    return np.array([rows[channel] for channel in target_format])


@functools.cache
def _code(format: str, target_format: str, *variant: str) -> int:
    code: int = getattr(opencv(), "_".join([f"COLOR_{format}2{target_format}", *variant]).upper())
    return code


def _scaler(before: Size, size: Size) -> Callable[..., Plane]:
    """Bilinear. At an odd whole ratio, as from 1920 to 640, that picks single pixels, which can be done faster."""
    if before == size:
        return np.asarray
    cv2, ratio = opencv(), before[0] // size[0]
    picks = ratio % 2 and before == (ratio * size[0], ratio * size[1])
    resize, interpolation = cv2.resize, cv2.INTER_NEAREST_EXACT if picks else cv2.INTER_LINEAR
    return lambda plane, dst=None: resize(plane, size, dst, 0, 0, interpolation)
