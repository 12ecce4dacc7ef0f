"""A job for RGA, and its bytes for the driver. They are the ones that Rockchip's librga sends."""

from __future__ import annotations

import functools
from typing import NamedTuple

from rknnzero_sys.media import ffi

from .._layout import Color

_FORMATS = {
    "rgba": 0x00,
    "rgb": 0x02,
    "bgra": 0x03,
    "bgr": 0x07,
    "gray": 0x15,
    "nv16": 0x08,
    "nv12": 0x0A,
    "i420": 0x0B,
    "nv21": 0x0E,
    "yuyv": 0x1C,
    "uyvy": 0x1E,
}
TO_RGB = {Color("bt601", False): 1, Color("bt601", True): 2, Color("bt709", False): 3}
TO_FULL_RANGE_LUMA = 4

_UNSCALED, _LINEAR, _BICUBIC, _AVERAGE = range(4)
_WIDEST_FOR_BICUBIC = 1928  # on RGA2
_CALLER_CLOSES_FENCE = 4


class Image(NamedTuple):
    """A rectangle of a picture that starts its dma-buf. `stride` is in pixels."""

    format: str
    stride: int
    rows: int
    x: int
    y: int
    width: int
    height: int


class Job(NamedTuple):
    source: Image
    target: Image
    conversion: int  # one of the codes above, or 0 for none
    cores: int = 0  # a mask, or 0 for any


@functools.lru_cache(maxsize=256)
def encode(job: Job, source_handle: int, target_handle: int, driver: tuple[int, ...], has_rga3: bool) -> bytes:
    source, target = job.source, job.target
    across, down = _filter(source.width, target.width), _filter(source.height, target.height)
    if down == _BICUBIC and source.width > _WIDEST_FOR_BICUBIC and not has_rga3:
        down = _LINEAR
    fields = {
        "src": _fields(source, source_handle),
        "dst": _fields(target, target_handle),
        "clip": {"xmax": target.stride - 1, "ymax": target.rows - 1},
        "cosa": 65536,
        "interp": across | down << 4,
        "yuv2rgb_mode": job.conversion,
        "rotate_mode": bool(across or down),
        "in_fence_fd": -1,
        "core": job.cores,
        "handle_flag": 1,
        "feature": _CALLER_CLOSES_FENCE if driver >= (1, 3) else 0,
    }
    return bytes(ffi.buffer(ffi.new("struct rga_req *", fields)))


def _filter(before: int, after: int) -> int:
    return _AVERAGE if before > after else _BICUBIC if before < after else _UNSCALED


def _fields(image: Image, handle: int) -> dict[str, int]:
    return {
        "yrgb_addr": handle,
        "v_addr": image.stride * image.rows,
        "format": _FORMATS[image.format],
        "act_w": image.width,
        "act_h": image.height,
        "x_offset": image.x,
        "y_offset": image.y,
        "vir_w": image.stride,
        "vir_h": image.rows,
        "rd_mode": 1,
    }
