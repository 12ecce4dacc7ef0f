"""A picture that another library holds, described in the terms that make a `Frame`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .. import UnsupportedError
from ..memory import Buffer
from ._layout import Color, Layout, Plane, checked_layout

DRM_FORMATS = {  # DRM names the channels of RGB from the last byte to the first
    "NV12": "nv12",
    "NV21": "nv21",
    "NV16": "nv16",
    "YU12": "i420",
    "YUYV": "yuyv",
    "UYVY": "uyvy",
    "BG24": "rgb",
    "RG24": "bgr",
    "AB24": "rgba",
    "XB24": "rgba",
    "AR24": "bgra",
    "XR24": "bgra",
    "R8  ": "gray",
}


class InDmaBuf(NamedTuple):
    fd: int | Buffer
    offset: int
    layout: Layout


class Borrowed(NamedTuple):
    format: str
    pixels: InDmaBuf | Sequence[Plane]
    color: Color
    timestamp: float | None


def drm_format(fourcc: str) -> str:
    if fourcc not in DRM_FORMATS:
        raise UnsupportedError(
            f"the frame's format is {fourcc!r}. Have its producer give an 8-bit one, such as NV12, or ordinary memory"
        )
    return DRM_FORMATS[fourcc]


def layout_of(format: str, width: int, height: int, planes: Sequence[tuple[int, int]]) -> Layout | None:
    """The layout whose planes have these offsets and pitches, counted from the first, if there is one."""
    start, pitch = planes[0]
    rows = (planes[1][0] - start) // pitch if len(planes) > 1 and pitch > 0 else height
    if pitch <= 0 or rows < height:
        return None
    layout = checked_layout(format, width, height, pitch, rows)
    return layout if [(start + offset, step) for offset, step, _ in layout.places()] == list(planes) else None
