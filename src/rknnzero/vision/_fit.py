"""A frame into a model's input."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import Edit, InputError, Tensor, UnsupportedError
from . import _cpu
from ._checks import one_of, remembered, whole_number
from ._frame import Frame, Kind, Pixels, kind_of, read
from ._layout import FORMATS, Layout, Plane
from ._placement import MODES, Placement, Rect, place, region_in
from ._rga.engine import Drawing
from ._rga.limits import Refusal

_IN_AN_ARRAY = "the frame is in an array, and RGA reads dma-bufs"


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
    if not isinstance(tensor, Tensor):
        raise InputError(f"fit writes into a tensor, such as session.inputs[0], not {type(tensor).__name__}")
    if not tensor.takes_pixels:
        raise InputError(
            f"fit writes pixels from 0 to 255 into an input of 1, 3 or 4 channels, and {tensor!r} takes none. If it "
            "is a picture that is 'native' or calibrated on other values, make the session with input_dtypes='uint8'"
        )
    kind = kind_of(frame)
    asked = (
        kind,
        None if region is None else region_in(region, kind.width, kind.height),
        mode,
        order,
        index,
        fill,
        engine,
    )
    return read(frame, lambda pixels: tensor.edit(lambda edit: _write(pixels, tensor, edit, asked)))


def _write(pixels: Pixels, tensor: Tensor, edit: Edit, asked: tuple[Any, ...]) -> Placement:
    plan = _plan(edit.shape, tensor.layout, tensor.dtype, *asked)
    reason = plan.not_for_rga or (_draw_by_rga(plan, pixels, edit, tensor.row_pitch) if pixels.buffer else _IN_AN_ARRAY)
    if reason and plan.engine == "rga":
        raise UnsupportedError(f"engine is 'rga', and {reason}")
    if reason:
        _draw_by_cpu(plan, pixels, edit)
    return plan.placement(reason)


class _Plan:
    """All that stays the same from one frame of a stream to the next."""

    def __init__(
        self,
        shape: tuple[int, ...],
        layout: str,
        dtype: np.dtype[Any],
        frame: Kind,
        region: Rect | None,
        mode: str,
        order: str,
        index: int,
        fill: int,
        engine: str,
    ) -> None:
        one_of("mode", mode, MODES)
        one_of("order", order, ("rgb", "bgr"))
        self.engine = one_of("engine", engine, ("auto", "rga", "cpu"))
        self.frame_format, self.color, self.frame_size = frame.format, frame.color, (frame.width, frame.height)
        self.channels_first = layout != "NHWC"
        self.batch, height, width, channels = (shape[axis] for axis in (0, 2, 3, 1)) if self.channels_first else shape
        self.format = "gray" if channels == 1 else order if channels == 3 else order + "a"
        self.size = width, height
        self.sample, self.fill = whole_number("index", index, 0, self.batch - 1), whole_number("fill", fill, 0, 255)
        self.source, self.target = place(FORMATS[self.frame_format], self.frame_size, region, self.size, mode)
        left, top, right, bottom = self.target
        self.inner = np.s_[self.sample, top:bottom, left:right]
        self.bars = self.target, self.fill
        self.is_packed_bytes = layout == "NHWC" and dtype == np.uint8
        unable = None if self.is_packed_bytes else f"RGA writes uint8 NHWC, and the input is {dtype} {layout}"
        self.not_for_rga = "engine is 'cpu'" if engine == "cpu" else unable
        self.painter: _cpu.Painter | None = None  # made when it is needed, since RGA needs no OpenCV
        self._placement: Placement | None = None

    def make_painter(self) -> _cpu.Painter:
        left, top, right, bottom = self.target
        size = right - left, bottom - top
        self.painter = _cpu.painter(self.frame_format, self.color, self.frame_size, self.source, self.format, size)
        return self.painter

    def placement(self, reason: str | None) -> Placement:
        placement = self._placement
        if placement is None or placement.reason != reason:
            engine = "cpu" if reason else "rga"
            placement = Placement(self.source, self.target, self.frame_size, self.size, engine, reason)
            self._placement = placement
        return placement


_plan = remembered(_Plan)


def _draw_by_rga(plan: _Plan, pixels: Pixels, edit: Edit, pitch: int) -> str | None:
    """The reason, if RGA did not."""
    assert pixels.buffer is not None
    assert pixels.layout is not None
    (width, height), (left, top, right, bottom) = plan.size, plan.target
    rows, above = plan.batch * height, plan.sample * height  # to RGA a batch is one tall picture
    canvas, target = Layout(plan.format, width, rows, pitch, rows), (left, above + top, right, above + bottom)
    try:
        drawing = Drawing(pixels.buffer, pixels.layout, plan.color, plan.source, canvas, target)
        drawing.aim(edit.for_device())
        if _paint_bars(plan, edit, edit.notes(fit)):
            edit.for_device()
        drawing.draw()
    except Refusal as refusal:
        return str(refusal)
    return None


def _draw_by_cpu(plan: _Plan, pixels: Pixels, edit: Edit) -> None:
    paint = plan.painter or plan.make_painter()
    inner, painted = _pictures(plan, edit)[plan.inner], edit.notes(fit)
    if plan.is_packed_bytes and painted:  # notes are kept only while nobody else has a view of the input
        pixels.read(functools.partial(paint, inner))
    else:
        pixels.read(functools.partial(_paint_with_care, plan, paint, inner))
    _paint_bars(plan, edit, painted)


def _paint_with_care(plan: _Plan, paint: _cpu.Painter, inner: NDArray[Any], planes: Sequence[Plane]) -> None:
    """By way of a copy, if OpenCV cannot write this input or the frame may be a view of it."""
    if plan.is_packed_bytes and not np.may_share_memory(planes[0], inner):
        paint(inner, planes)
    else:
        paint(drawn := np.empty(inner.shape, np.uint8), planes)
        inner[...] = drawn


def _paint_bars(plan: _Plan, edit: Edit, painted: dict[int, object]) -> bool:
    """Only if they are not there already. RGA's own fill would need memory below 4 GiB on most chips."""
    if is_due := painted.get(plan.sample) != plan.bars and plan.target != (0, 0, *plan.size):
        (left, top, right, bottom), picture = plan.target, _pictures(plan, edit)[plan.sample]
        for bar in (picture[:top], picture[bottom:], picture[top:bottom, :left], picture[top:bottom, right:]):
            bar[...] = plan.fill
            bar[:, :, 3:] = 255
    painted[plan.sample] = plan.bars
    return is_due


def _pictures(plan: _Plan, edit: Edit) -> NDArray[Any]:
    return edit.for_cpu().transpose(0, 2, 3, 1) if plan.channels_first else edit.for_cpu()
