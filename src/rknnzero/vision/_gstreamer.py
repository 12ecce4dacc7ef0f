"""Where the pixels of a GStreamer sample are. A pipeline may change that from one buffer to the next."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import InputError, UnsupportedError
from ._borrowed import Borrowed, InDmaBuf, drm_format, layout_of
from ._layout import Color, Plane, plane_shapes

_FORMATS = {
    "NV12": "nv12",
    "NV21": "nv21",
    "NV16": "nv16",
    "I420": "i420",
    "YUY2": "yuyv",
    "UYVY": "uyvy",
    "RGB": "rgb",
    "BGR": "bgr",
    "RGBA": "rgba",
    "RGBx": "rgba",
    "BGRA": "bgra",
    "BGRx": "bgra",
    "GRAY8": "gray",
}
_COLORSPACES = {"bt709": "bt709", "smpte240m": "bt709", "bt2020": "bt2020"}


@functools.cache
def _modules() -> list[Any]:
    names = ("Gst", "GstVideo", "GstAllocators")
    try:
        importlib.import_module("gi").require_versions(dict.fromkeys(names, "1.0"))
        modules = [importlib.import_module(f"gi.repository.{name}") for name in names]
    except (ImportError, ValueError) as error:
        raise UnsupportedError(
            f"from_gstreamer needs PyGObject ({error}). Run: apt install python3-gi gir1.2-gst-plugins-base-1.0"
        ) from error
    if not hasattr(modules[1].VideoInfo, "new_from_caps"):
        raise UnsupportedError("from_gstreamer needs GStreamer 1.20 or later. Use Frame.from_fd with this one")
    return modules


def describe(sample: Any) -> Borrowed:
    if sample is None:
        raise InputError("from_gstreamer got None, which an appsink gives after its stream ends or its wait times out")
    gst, video, allocators = _modules()
    if not isinstance(sample, gst.Sample) or sample.get_buffer() is None or sample.get_caps() is None:
        raise InputError(f"from_gstreamer takes a Gst.Sample with a buffer and caps, not {type(sample).__name__}")
    buffer = sample.get_buffer()
    format, width, height, color, planes = _read_caps(sample.get_caps().to_string())
    if meta := video.buffer_get_video_meta(buffer):
        planes = tuple(zip(meta.offset, meta.stride))[: len(planes)]
    time = None if buffer.pts == gst.CLOCK_TIME_NONE else buffer.pts / gst.SECOND
    if buffer.n_memory() == 1 and allocators.is_dmabuf_memory(memory := buffer.peek_memory(0)):
        layout = layout_of(format, width, height, planes)
        if layout and planes[0][0] + layout.size <= buffer.get_size():
            place = InDmaBuf(allocators.dmabuf_memory_get_fd(memory), memory.offset + planes[0][0], layout)
            return Borrowed(format, place, color, time)
    return Borrowed(format, _copied(buffer, planes, plane_shapes(format, width, height)), color, time)


@functools.lru_cache(maxsize=32)
def _read_caps(caps: str) -> tuple[str, int, int, Color, tuple[tuple[int, int], ...]]:
    """The format, size and colours, and each plane's offset and pitch where the buffer does not say."""
    gst, video, _ = _modules()
    if re.search(r"arm-afbc=\(int\)1|drm-format=\(string\)[^,]*:0x0*[1-9a-fA-F]", caps):
        raise UnsupportedError(f"the frame is tiled or compressed. Have the pipeline give linear frames, not {caps}")
    if drm := re.search(r'drm-format=\(string\)"?(\w+)', caps):  # how GStreamer 1.24 describes a dma-buf
        name = next(name for name, format in _FORMATS.items() if format == drm_format(drm[1].ljust(4)))
        caps = caps.replace("DMA_DRM", name)
    info = video.VideoInfo.new_from_caps(gst.Caps.from_string(caps)) if caps.startswith("video/x-raw") else None
    if info is None or info.finfo.name not in _FORMATS:
        raise UnsupportedError(
            f"the sample is {caps}. End the pipeline with a decoder, or with videoconvert ! video/x-raw,format=NV12"
        )
    space = _COLORSPACES.get(info.colorimetry.matrix.value_nick, "bt601")
    color = Color(space, info.colorimetry.range.value_nick == "0-255")
    planes = tuple(zip(info.offset, info.stride))[: info.finfo.n_planes]
    return _FORMATS[info.finfo.name], info.width, info.height, color, planes


def _copied(buffer: Any, planes: Sequence[tuple[int, int]], shapes: Sequence[tuple[int, int, int]]) -> list[Plane]:
    data = buffer.extract_dup(0, buffer.get_size()) if buffer.get_size() else b""
    try:
        return [
            np.ndarray(shape, np.uint8, data, offset, (pitch, shape[2], 1))
            for (offset, pitch), shape in zip(planes, shapes)
        ]
    except (TypeError, ValueError) as error:
        raise InputError(f"the sample's buffer has {len(data)} bytes, too few for the picture in its caps") from error
