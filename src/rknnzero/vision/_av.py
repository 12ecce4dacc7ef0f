"""Where the pixels of a PyAV frame are."""

from __future__ import annotations

from typing import Any

import numpy as np

from rknnzero_sys.media import ffi

from .. import InputError, UnsupportedError
from ._borrowed import Borrowed, InDmaBuf, drm_format, layout_of
from ._layout import Color, Plane, plane_shapes

_FORMATS = {
    "yuv420p": "i420",
    "yuvj420p": "i420",
    "nv12": "nv12",
    "nv21": "nv21",
    "nv16": "nv16",
    "yuyv422": "yuyv",
    "uyvy422": "uyvy",
    "rgb24": "rgb",
    "bgr24": "bgr",
    "rgba": "rgba",
    "bgra": "bgra",
    "gray": "gray",
}
_COLORSPACES = {1: "bt709", 7: "bt709", 9: "bt2020", 10: "bt2020"}  # by FFmpeg's number; 7 is SMPTE 240M, nearly 709
_FULL_RANGE = 2
_OLDEST_PYAV = 15


def pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise UnsupportedError(f"files and streams need PyAV ({error}). Run: pip install 'rknnzero[video]'") from error
    if major_version(av) < _OLDEST_PYAV:  # as a distribution's own may be
        raise UnsupportedError(f"PyAV {av.__version__} is too old. Run: pip install 'rknnzero[video]'")
    return av


def major_version(av: Any) -> int:
    return int(av.__version__.partition(".")[0])


def describe(frame: Any) -> Borrowed:
    av = pyav()
    if not isinstance(frame, av.VideoFrame):
        raise InputError(f"from_av takes an av.VideoFrame, not {type(frame).__name__}")
    if not (frame.width and frame.height):
        raise InputError("this av.VideoFrame is empty")
    name, time = frame.format.name, frame.time if frame.time_base else None
    color = Color(_COLORSPACES.get(frame.colorspace, "bt601"), frame.color_range == _FULL_RANGE or "yuvj" in name)
    if name == "drm_prime":
        place = _dma_buf(frame.planes[0].buffer_ptr, frame.width, frame.height)
        return Borrowed(place.layout.format, place, color, time)
    if not frame.format.components:
        raise UnsupportedError(f"the frame is in a {name} device's memory. Decode to drm_prime, or to ordinary memory")
    if name not in _FORMATS or (name in ("yuyv422", "uyvy422") and frame.width % 2):
        try:
            frame, color = _converted(frame, color)
        except (av.FFmpegError, ValueError) as error:
            raise UnsupportedError(f"FFmpeg cannot convert a {name} frame: {error}") from error
    format = _FORMATS[frame.format.name]
    shapes = plane_shapes(format, frame.width, frame.height)
    return Borrowed(format, [_view(plane, shape) for plane, shape in zip(frame.planes, shapes)], color, time)


def _converted(frame: Any, color: Color) -> tuple[Any, Color]:
    if frame.format.is_rgb or frame.format.has_palette or len(frame.format.components) < 3:
        return frame.reformat(format="rgb24"), Color()
    # From YUV to YUV in one range, the values keep their meaning in every version of PyAV.
    levels = "JPEG" if color.full_range else "MPEG"
    target = "yuvj420p" if "yuvj" in frame.format.name else "yuv420p"
    return frame.reformat(format=target, src_color_range=levels, dst_color_range=levels), color


def _view(plane: Any, shape: tuple[int, int, int]) -> Plane:
    rows, columns, depth = shape
    pitch = plane.line_size
    if pitch >= 0:
        return np.ndarray(shape, np.uint8, plane, 0, (pitch, depth, 1))
    # Stored from the bottom up, as in BMP and after vflip. The pointer is to the top row, the last in memory.
    span = (rows - 1) * -pitch
    data = ffi.buffer(ffi.cast("char *", plane.buffer_ptr - span), span + columns * depth)
    return np.ndarray(shape, np.uint8, data, span, (pitch, depth, 1)).copy()


def _dma_buf(address: int, width: int, height: int) -> InDmaBuf:
    if not address:
        raise InputError("this drm_prime frame has no dma-buf")
    descriptor = ffi.cast("struct AVDRMFrameDescriptor *", address)
    layer, memory = descriptor.layers[0], descriptor.objects[0]
    if descriptor.nb_objects != 1 or descriptor.nb_layers != 1 or not 1 <= layer.nb_planes <= 4:
        raise UnsupportedError("the frame's planes are in separate dma-bufs or layers. Decode to ordinary memory")
    if memory.format_modifier:
        raise UnsupportedError(
            f"the frame is tiled or compressed (DRM modifier {memory.format_modifier:#x}). Turn the decoder's afbc off"
        )
    format = drm_format(layer.format.to_bytes(4, "little").decode("latin-1"))
    planes = [(plane.offset, plane.pitch) for plane in layer.planes[0 : layer.nb_planes]]
    layout = layout_of(format, width, height, planes)
    if layout is None:
        raise UnsupportedError(f"the frame's planes do not follow each other (offsets and pitches: {planes})")
    return InDmaBuf(memory.fd, planes[0][0], layout)
