"""How the runtime lays tensors out in memory, by rule.

A model file does not say when a first or last layer runs on the CPU, so only the user can set `Tensor.on_cpu`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.checks import round_up
from ._layout import NC1HWC2, NCHW, NHWC, UNDEFINED, Layout
from ._tensor import Tensor

IMAGE_CHANNELS = (1, 3, 4)


def lanes(tensor: Tensor) -> int:
    """Elements that the NPU reads at once: C2."""
    return max(1, tensor.soc.atom // tensor.dtype.itemsize)


def padded_plane(pixels: int) -> int:
    return pixels if pixels == 1 else round_up(pixels, 4)


def _on_npu(tensor: Tensor) -> bool:
    return len(tensor.shape) == 4 and tensor.holds_reals and tensor.dtype.itemsize <= 2 and not tensor.on_cpu


def is_image(tensor: Tensor) -> bool:
    """Whether the NPU reads this input as rows of interleaved pixels."""
    if tensor.recorded_native:
        return tensor.recorded_native.fmt == NHWC
    return tensor.is_input and _on_npu(tensor) and tensor.shape[1] in IMAGE_CHANNELS


def w_stride(tensor: Tensor) -> int:
    if not tensor.is_input or len(tensor.shape) != 4:
        return 0
    if tensor.recorded_native:
        return tensor.recorded_w_stride
    return round_up(tensor.shape[3], lanes(tensor)) if is_image(tensor) else tensor.shape[3]


def graph_order(tensor: Tensor, dtype: np.dtype[Any]) -> Layout:
    return Layout(tensor.shape, dtype, NCHW if len(tensor.shape) == 4 else UNDEFINED)


def interleaved(tensor: Tensor, dtype: np.dtype[Any], row: int = 0, rows: int = 0) -> Layout:
    """NHWC if the tensor is 4-D, packed unless `row` (pixels) or `rows` (per image) say otherwise."""
    if len(tensor.shape) != 4:
        return graph_order(tensor, dtype)
    _, channels, height, width = tensor.shape
    row = row or width
    return Layout(tensor.shape, dtype, NHWC, row, row * max(rows, height), 1, channels)


def native(tensor: Tensor) -> Layout:
    if tensor.recorded_native:
        return tensor.recorded_native
    if is_image(tensor):
        return interleaved(tensor, tensor.dtype, w_stride(tensor))
    if not _on_npu(tensor):
        return graph_order(tensor, tensor.dtype)
    _, channels, height, width = tensor.shape
    c2 = lanes(tensor)
    if tensor.is_input:
        return Layout(tensor.shape, tensor.dtype, NC1HWC2, width, height * width, round_up(channels, c2) // c2, c2)
    c1 = round_up(channels, tensor.padding.multiple * c2) // c2 * tensor.padding.copies
    return Layout(tensor.shape, tensor.dtype, NC1HWC2, width, padded_plane(height * width), c1, c2)


def bound_native_output(tensor: Tensor) -> Layout:
    """Once a native output is bound, the runtime takes its rows to be padded to 4 pixels."""
    layout = native(tensor)
    if layout.fmt != NC1HWC2:
        return layout
    row = round_up(layout.row, 4)
    return layout._replace(row=row, plane=row * tensor.shape[2])
