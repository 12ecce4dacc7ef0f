"""Which part of a frame goes to which part of an input. Both engines follow it."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import InputError
from ._layout import Format

Rect = tuple[int, int, int, int]  # left, top, right, bottom; the last two lie just outside

MODES = ("letterbox", "stretch", "crop")


@dataclasses.dataclass(frozen=True)
class Placement:
    """What `fit` did: it scaled `source` of the frame to `target` of the input. Both are (x1, y1, x2, y2).

    The sizes are (width, height). `engine` is "rga" or "cpu", and `reason` says why it was the CPU.
    """

    source: tuple[int, int, int, int]
    target: tuple[int, int, int, int]
    frame_size: tuple[int, int]
    input_size: tuple[int, int]
    engine: str
    reason: str | None = None

    def to_source(self, xyxy: ArrayLike, *, clip: bool = True) -> NDArray[np.float32]:
        """Boxes (..., 4) or points (..., 2) in the input's pixels, as float32 in the frame's.

        With `clip` they are kept inside `source`, which is all that the model saw.
        """
        try:
            values = np.asarray(xyxy, np.float32)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"to_source takes an array of numbers: {error}") from error
        if values.shape == (0,):
            values = values.reshape(0, 4)
        if values.shape[-1:] not in ((2,), (4,)):
            raise InputError(f"to_source takes boxes (..., 4) or points (..., 2), not the shape {values.shape}")
        origin, scale, low, high = _mapping(tuple(self.source), tuple(self.target), values.shape[-1] // 2)
        mapped: NDArray[np.float32] = (values - origin) * scale + low
        return np.minimum(np.maximum(mapped, low), high) if clip else mapped


@functools.lru_cache(maxsize=64)
def _mapping(source: Rect, target: Rect, points: int) -> tuple[NDArray[np.float32], ...]:
    (left, top, right, bottom), (x1, y1, x2, y2) = source, target
    rows = [(x1, y1), ((right - left) / (x2 - x1), (bottom - top) / (y2 - y1)), (left, top), (right, bottom)]
    return tuple(np.array([row * points for row in rows], np.float32))


def region_in(region: ArrayLike, width: int, height: int) -> Rect:
    """The whole pixels of a frame that a box touches."""
    try:
        box = np.asarray(region, np.float64)
    except (TypeError, ValueError, OverflowError):
        box = np.empty(0)
    if box.shape != (4,) or not np.isfinite(box).all():
        raise InputError(f"region must be four numbers (x1, y1, x2, y2) in the frame's pixels, not {region!r}")
    x1, y1, x2, y2 = box.tolist()
    rect = max(math.floor(x1), 0), max(math.floor(y1), 0), min(math.ceil(x2), width), min(math.ceil(y2), height)
    if x1 >= x2 or y1 >= y2 or rect[0] >= rect[2] or rect[1] >= rect[3]:
        raise InputError(f"the region (x1, y1, x2, y2) = {x1, y1, x2, y2} holds no pixel of a {width}x{height} frame")
    return rect


def place(
    kind: Format, frame_size: tuple[int, int], region: Rect | None, input_size: tuple[int, int], mode: str
) -> tuple[Rect, Rect]:
    """The source and the target."""
    left, top, right, bottom = region or (0, 0, *frame_size)
    width, height = input_size
    if mode == "crop":
        scale = min((right - left) / width, (bottom - top) / height)
        left, right = _centred(width * scale, left, right)
        top, bottom = _centred(height * scale, top, bottom)
    if kind.is_yuv:  # pixels that share a chroma sample stay together, and RGA takes only even rows in any YUV format
        left, top = left - left % 2, top - top % 2
        right, bottom = min(right + right % 2, frame_size[0]), min(bottom + bottom % 2, frame_size[1])
    if mode != "letterbox":
        return (left, top, right, bottom), (0, 0, width, height)
    scale = min(width / (right - left), height / (bottom - top))
    (x1, x2), (y1, y2) = _centred((right - left) * scale, 0, width), _centred((bottom - top) * scale, 0, height)
    return (left, top, right, bottom), (x1, y1, x2, y2)


def _centred(length: float, start: int, end: int) -> tuple[int, int]:
    pixels = max(round(length), 1)
    start += (end - start - pixels) // 2
    return start, start + pixels
