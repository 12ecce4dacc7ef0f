"""A frame into a model's input."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import Edit, InputError, Tensor, UnsupportedError
from . import _cpu
from ._checks import one_of, remembered, whole_number
from ._frame import Frame, Pixels, color_of, read
from ._layout import FORMATS, Color, Layout, Plane
from ._placement import MODES, Placement, Rect, place, region_in
from ._rga.engine import Drawing
from ._rga.limits import Refusal

_IN_AN_ARRAY = "the frame is in an array, and RGA reads dma-bufs"
_placement = functools.lru_cache(maxsize=256)(Placement)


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
    size = frame.width, frame.height
    asked = frame.format, size, None if region is None else region_in(region, *size), mode, order, index, fill, engine

    def write(pixels: Pixels, edit: Edit) -> Placement:
        plan = _plan(edit.shape, tensor.layout, tensor.dtype, *asked)
        reason = plan.not_for_rga or (
            _draw_by_rga(plan, pixels, color_of(frame), edit, tensor.row_pitch) if pixels.buffer else _IN_AN_ARRAY
        )
        if reason and engine == "rga":
            raise UnsupportedError(f"engine is 'rga', and {reason}")
        if reason:
            _draw_by_cpu(plan, pixels, color_of(frame), edit)
        return _placement(plan.source, plan.target, size, plan.size, "cpu" if reason else "rga", reason)

    return read(frame, lambda pixels: tensor.edit(functools.partial(write, pixels)))


class _Plan(NamedTuple):
    """All that stays the same from one frame of a stream to the next."""

    frame_format: str
    source: Rect
    format: str  # this and the rest are the input's
    target: Rect
    size: tuple[int, int]
    batch: int
    sample: int
    fill: int
    channels_first: bool
    is_packed_bytes: bool
    not_for_rga: str | None


@remembered
def _plan(
    shape: tuple[int, ...],
    layout: str,
    dtype: np.dtype[Any],
    frame_format: str,
    frame_size: tuple[int, int],
    region: Rect | None,
    mode: str,
    order: str,
    index: int,
    fill: int,
    engine: str,
) -> _Plan:
    one_of("mode", mode, MODES)
    one_of("order", order, ("rgb", "bgr"))
    one_of("engine", engine, ("auto", "rga", "cpu"))
    count, height, width, channels = shape if layout == "NHWC" else (shape[axis] for axis in (0, 2, 3, 1))
    source, target = place(FORMATS[frame_format], frame_size, region, (width, height), mode)
    is_packed_bytes = layout == "NHWC" and dtype == np.uint8
    unable = None if is_packed_bytes else f"RGA writes uint8 NHWC, and the input is {dtype} {layout}"
    return _Plan(
        frame_format,
        source,
        "gray" if channels == 1 else order if channels == 3 else order + "a",
        target,
        (width, height),
        count,
        whole_number("index", index, 0, count - 1),
        whole_number("fill", fill, 0, 255),
        layout != "NHWC",
        is_packed_bytes,
        "engine is 'cpu'" if engine == "cpu" else unable,
    )


def _draw_by_rga(plan: _Plan, pixels: Pixels, color: Color, edit: Edit, pitch: int) -> str | None:
    """The reason, if RGA did not."""
    assert pixels.buffer is not None
    assert pixels.layout is not None
    (width, height), (left, top, right, bottom) = plan.size, plan.target
    rows, above = plan.batch * height, plan.sample * height  # to RGA a batch is one tall picture
    canvas, target = Layout(plan.format, width, rows, pitch, rows), (left, above + top, right, above + bottom)
    try:
        drawing = Drawing(pixels.buffer, pixels.layout, color, plan.source, canvas, target)
        drawing.aim(edit.for_device())
        if _paint_bars(plan, edit):
            edit.for_device()
        drawing.draw()
    except Refusal as refusal:
        return str(refusal)
    return None


def _draw_by_cpu(plan: _Plan, pixels: Pixels, color: Color, edit: Edit) -> None:
    left, top, right, bottom = plan.target
    inner = _picture(plan, edit)[top:bottom, left:right]
    is_unseen = bool(edit.notes(fit))  # notes are kept only while nobody else has a view of the input

    def draw(planes: Sequence[Plane]) -> None:
        in_place = plan.is_packed_bytes and (is_unseen or not np.may_share_memory(planes[0], inner))
        drawn = inner if in_place else np.empty(inner.shape, np.uint8)
        _cpu.draw(plan.frame_format, color, plan.source, drawn, plan.format, planes)
        if not in_place:
            inner[...] = drawn

    pixels.read(draw)
    _paint_bars(plan, edit)


def _paint_bars(plan: _Plan, edit: Edit) -> bool:
    """Only if they are not there already. RGA's own fill would need memory below 4 GiB on most chips."""
    painted, bars = edit.notes(fit), (plan.target, plan.fill)
    if is_due := painted.get(plan.sample) != bars and plan.target != (0, 0, *plan.size):
        (left, top, right, bottom), picture = plan.target, _picture(plan, edit)
        for bar in (picture[:top], picture[bottom:], picture[top:bottom, :left], picture[top:bottom, right:]):
            bar[...] = plan.fill
            bar[:, :, 3:] = 255
    painted[plan.sample] = bars
    return is_due


def _picture(plan: _Plan, edit: Edit) -> NDArray[Any]:
    picture: NDArray[Any] = edit.for_cpu()[plan.sample]
    return picture.transpose(1, 2, 0) if plan.channels_first else picture
