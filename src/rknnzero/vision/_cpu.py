"""The CPU engine: OpenCV crops, scales and converts. It scales first, since an input is mostly the smaller picture."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ._checks import opencv
from ._layout import FORMATS, Color, Plane
from ._placement import Rect

_OPENCVS_COLOR = Color()  # the only one that its own conversions know
_RED_AND_BLUE_IN_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def draw(format: str, color: Color, source: Rect, target: Plane, target_format: str, planes: Sequence[Plane]) -> None:
    """Fill `target` with the `source` part of a picture. Its rows may be padded, but not its pixels."""
    kind = FORMATS[format]
    first, *chroma = planes
    if source != (0, 0, first.shape[1], len(first)):
        left, top, right, bottom = source
        rows, columns = slice(top // kind.down, -(-bottom // kind.down)), slice(left // 2, -(-right // 2))
        first, chroma = first[top:bottom, left:right], [plane[rows, columns] for plane in chroma]
    if chroma:
        _draw_yuv(_scaled(first, target.shape), chroma, format == "nv21", color, target, target_format)
    elif kind.is_yuv:
        _draw_packed(first, format, color, target, target_format)
    elif format == target_format:
        _scale_into(first, target)
    else:
        opencv().cvtColor(_scaled(first, target.shape), _code(format, target_format), target)


def _draw_packed(pixels: Plane, format: str, color: Color, target: Plane, target_format: str) -> None:
    cv2 = opencv()
    if color == _OPENCVS_COLOR and target_format != "gray" and pixels.shape[:2] == target.shape[:2]:
        cv2.cvtColor(pixels, _code("yuv", target_format, format), dst=target)
        return
    # Scaled as they are, the two bytes of a pixel would mix U with V. So only the luma is taken from that.
    luma = cv2.extractChannel(_scaled(pixels, target.shape), format.index("y"))
    pairs = _scaled(pixels.reshape(len(pixels), -1, 4), _chroma_shape(target))
    chroma = np.empty((*pairs.shape[:2], 2), np.uint8)
    cv2.mixChannels([pairs], [chroma], [format.index("u"), 0, format.index("v"), 1])
    _draw_yuv(luma, [chroma], False, color, target, target_format)


def _draw_yuv(
    luma: Plane, chroma: Sequence[Plane], v_first: bool, color: Color, target: Plane, target_format: str
) -> None:
    """`luma` has the target's size already."""
    cv2 = opencv()
    if target_format == "gray":
        gain, black = (1, 0) if color.full_range else (255 / 219, 16)
        cv2.addWeighted(luma, gain, luma, 0, -black * gain, dst=target)
        return
    shape = _chroma_shape(target)
    chroma, is_halved = [_scaled(plane, shape) for plane in chroma], shape != target.shape[:2]
    if is_halved and color == _OPENCVS_COLOR:
        code = _code("yuv", target_format, "nv21" if v_first else "nv12")
        cv2.cvtColorTwoPlane(luma, cv2.merge(chroma) if len(chroma) > 1 else chroma[0], code, target)
        return
    chroma = chroma if len(chroma) > 1 else cv2.split(chroma[0])  # only single channels merge quickly
    if is_halved:
        chroma = [cv2.resize(plane, None, None, 2, 2, cv2.INTER_NEAREST) for plane in chroma]
    cv2.transform(cv2.merge([luma, *chroma]), _matrix(color, v_first, target_format), target)


def _chroma_shape(target: Plane) -> tuple[int, int]:
    """Half the target's size, as in NV12, if that is even."""
    height, width = target.shape[:2]
    return (height // 2, width // 2) if height % 2 == width % 2 == 0 else (height, width)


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


def _scaled(plane: Plane, shape: tuple[int, ...], into: Plane | None = None) -> Plane:
    """Bilinearly. At an odd whole ratio, as from 1920 to 640, that picks single pixels, which can be done faster."""
    (height, width), (rows, columns) = plane.shape[:2], shape[:2]
    if height == rows and width == columns:
        return plane
    cv2, ratio = opencv(), width // columns
    picks = ratio % 2 and width == ratio * columns and height == ratio * rows
    scaled: Plane = cv2.resize(
        plane, (columns, rows), into, 0, 0, cv2.INTER_NEAREST_EXACT if picks else cv2.INTER_LINEAR
    )
    return scaled


def _scale_into(plane: Plane, target: Plane) -> None:
    if plane.shape == target.shape:
        target[...] = plane
    else:
        _scaled(plane, target.shape, target)
