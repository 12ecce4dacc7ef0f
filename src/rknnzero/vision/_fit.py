"""A frame into a model's input."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import InputError, Tensor
from . import _cpu
from ._checks import one_of, whole_number
from ._frame import Frame, color_of, reading
from ._layout import FORMATS
from ._placement import MODES, Placement, place, region_in


def fit(
    frame: Frame | NDArray[np.uint8],
    tensor: Tensor,
    *,
    mode: str = "letterbox",
    region: ArrayLike | None = None,
    order: str = "rgb",
    index: int = 0,
    fill: int = 114,
) -> Placement:
    """Crop, scale and convert a frame, or an RGB array, into an input."""
    frame = frame if isinstance(frame, Frame) else Frame.from_array(frame)
    if not isinstance(tensor, Tensor) or tensor.layout != "NHWC" or tensor.shape[3] not in (1, 3, 4):
        raise InputError(f"fit writes into a picture input, such as session.inputs[0], not {tensor!r}")
    count, height, width, channels = tensor.shape
    order = one_of("order", order, ("rgb", "bgr"))
    format = {1: "gray", 3: order, 4: order + "a"}[channels]
    size = frame.width, frame.height
    part = None if region is None else region_in(region, *size)
    source, target = place(FORMATS[frame.format], size, part, (width, height), one_of("mode", mode, MODES))
    sample = tensor.array[whole_number("index", index, 0, count - 1)]
    sample[...] = fill
    inner = sample[target[1] : target[3], target[0] : target[2]]
    drawn = inner if inner.dtype == np.uint8 else np.empty(inner.shape, np.uint8)
    with reading(frame) as pixels, pixels.planes() as planes:
        _cpu.draw(planes, frame.format, color_of(frame), source, drawn, format)
    if drawn is not inner:
        inner[...] = drawn
    return Placement(source, target, size, (width, height), "cpu", "this version does not drive RGA")
