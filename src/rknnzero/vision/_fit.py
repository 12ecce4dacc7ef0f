"""A frame into a model's input."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import Edit, InputError, Tensor, UnsupportedError
from . import _cpu
from ._checks import one_of, whole_number
from ._frame import Frame, Pixels, color_of, reading
from ._layout import FORMATS, Layout
from ._placement import MODES, Placement, Rect, place, region_in
from ._rga.engine import Drawing
from ._rga.limits import Refusal


def fit(
    frame: Frame | NDArray[np.uint8],
    tensor: Tensor,
    *,
    mode: str = "letterbox",
    region: ArrayLike | None = None,
    order: str = "rgb",
    index: int = 0,
    fill: int = 114,
    engine: str = "auto",
) -> Placement:
    """Crop, scale and convert a frame, or an RGB array, into an input. Then call `session.invoke()`.

    Args:
        mode: "letterbox" keeps the whole picture and its shape, between bars. "stretch" fills the input with it, and
            "crop" with its middle.
        region: The part of the frame to use, as (x1, y1, x2, y2). It is cut to the frame.
        order: Of the model's channels: "rgb" or "bgr".
        index: Which picture of a batch to write.
        fill: The grey of the bars.
        engine: "auto" takes RGA where it can do the job, and otherwise the CPU. "rga" raises `UnsupportedError` there
            instead, and "cpu" never takes RGA.
    """
    frame = frame if isinstance(frame, Frame) else Frame.from_array(frame)
    _check_input(tensor)
    one_of("mode", mode, MODES)
    one_of("order", order, ("rgb", "bgr"))
    one_of("engine", engine, ("auto", "rga", "cpu"))
    fill = whole_number("fill", fill, 0, 255)
    size = frame.width, frame.height
    part = None if region is None else region_in(region, *size)

    def write(edit: Edit) -> Placement:
        canvas = _Canvas(tensor, edit, order, index, fill)
        source, target = place(FORMATS[frame.format], size, part, canvas.size, mode)
        reason = "engine is 'cpu'" if engine == "cpu" else canvas.draw_by_rga(frame, pixels, source, target)
        if reason and engine == "rga":
            raise UnsupportedError(f"engine is 'rga', and {reason}")
        if reason:
            canvas.draw_by_cpu(frame, pixels, source, target)
        return Placement(source, target, size, canvas.size, "cpu" if reason else "rga", reason)

    with reading(frame) as pixels:
        return tensor.edit(write)


def _check_input(tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise InputError(f"fit writes into a tensor, such as session.inputs[0], not {type(tensor).__name__}")
    if not tensor.takes_pixels:
        raise InputError(
            f"fit writes pixels from 0 to 255 into an input of 1, 3 or 4 channels, and {tensor!r} takes none. If it "
            "is a picture that is 'native' or calibrated on other values, make the session with input_dtypes='uint8'"
        )


class _Canvas:
    """One picture of an input, during an edit."""

    def __init__(self, tensor: Tensor, edit: Edit, order: str, index: int, fill: int) -> None:
        self._tensor, self._edit, self._fill = tensor, edit, fill
        self._axes = (0, 1, 2, 3) if tensor.layout == "NHWC" else (0, 2, 3, 1)
        self._count, height, width, channels = (edit.shape[axis] for axis in self._axes)
        self._index = whole_number("index", index, 0, self._count - 1)
        self._format = "gray" if channels == 1 else order if channels == 3 else order + "a"
        self._is_packed_bytes = tensor.layout == "NHWC" and tensor.dtype == np.uint8
        self.size = width, height

    def draw_by_rga(self, frame: Frame, pixels: Pixels, source: Rect, target: Rect) -> str | None:
        """The reason, if RGA did not."""
        if not self._is_packed_bytes:
            return f"RGA writes uint8 NHWC, and the input is {self._tensor.dtype} {self._tensor.layout}"
        (width, height), (left, top, right, bottom) = self.size, target
        rows, above = self._count * height, self._index * height  # to RGA a batch is one tall picture
        layout = Layout(self._format, width, rows, self._tensor.row_pitch, rows)
        try:
            drawing = Drawing(pixels, color_of(frame), source, layout, (left, above + top, right, above + bottom))
            drawing.aim(self._edit.for_device())
            self._paint_bars(target)
            self._edit.for_device()
            drawing.draw()
        except Refusal as refusal:
            return str(refusal)
        return None

    def draw_by_cpu(self, frame: Frame, pixels: Pixels, source: Rect, target: Rect) -> None:
        left, top, right, bottom = target
        inner = self._picture()[top:bottom, left:right]
        with pixels.planes() as planes:
            in_place = self._is_packed_bytes and not np.may_share_memory(planes[0], inner)
            drawn = inner if in_place else np.empty(inner.shape, np.uint8)
            _cpu.draw(planes, frame.format, color_of(frame), source, drawn, self._format)
        if not in_place:
            inner[...] = drawn
        self._paint_bars(target)

    def _paint_bars(self, target: Rect) -> None:
        """Only if they are not there already. RGA's own fill would need memory below 4 GiB on most chips."""
        painted, bars = self._edit.notes(fit), (target, self._fill)
        if painted.get(self._index) != bars and target != (0, 0, *self.size):
            (left, top, right, bottom), picture = target, self._picture()
            for bar in (picture[:top], picture[bottom:], picture[top:bottom, :left], picture[top:bottom, right:]):
                bar[...] = self._fill
                bar[:, :, 3:] = 255
        painted[self._index] = bars

    def _picture(self) -> NDArray[Any]:
        picture: NDArray[Any] = self._edit.for_cpu().transpose(self._axes)[self._index]
        return picture
