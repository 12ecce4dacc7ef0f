"""The answers to the attribute queries."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._base.checks import round_up
from .._formats.recording_manifest import ATTR
from . import _layout_rules as rules
from ._layout import NC1HWC2, Layout
from ._misuse import Refused
from ._tensor import TYPE_CODES, Tensor


def fill_normal(attr: Any, tensor: Tensor, *, pads_all: bool) -> None:
    layout = (rules.interleaved if tensor.is_input else rules.graph_order)(tensor, tensor.dtype)
    _fill(attr, tensor, layout, _input_size(tensor, pads_all=pads_all) if tensor.is_input else _output_size(tensor))


def fill_native(attr: Any, tensor: Tensor, bound: Layout | None) -> None:
    """Binding changes the answer, so code that asks again afterwards goes wrong here as on a board."""
    layout = rules.native(tensor)
    if bound and bound.fmt == NC1HWC2:
        layout = bound
    _fill(attr, tensor, layout, layout.nbytes)
    attr.type = _native_type(bound or layout)
    if bound and rules.is_image(tensor) and bound.dtype.name == "uint8":
        attr.n_dims = 5
        attr.dims[0:5] = (layout.dims[0], 1, *layout.dims[1:])


def fill_native_nhwc_output(attr: Any, tensor: Tensor) -> None:
    layout = rules.interleaved(tensor, tensor.dtype)
    _fill(attr, tensor, layout, tensor.batch_size * round_up(layout.nbytes // tensor.batch_size, rules.lanes(tensor)))
    attr.type = _native_type(layout)


def fill_recorded(attr: Any, answer: dict[str, Any] | int) -> None:
    if isinstance(answer, int):
        raise Refused(answer)
    fields = {**{field: answer[field] for field in ATTR}, "name": answer["name"].encode()[: c.RKNN_MAX_NAME_LEN - 1]}
    whole = ffi.new("rknn_tensor_attr *", {**fields, "index": attr.index, "n_dims": len(answer["dims"])})
    attr[0] = whole[0]


def _native_type(layout: Layout) -> int:
    return c.RKNN_TENSOR_INT8 if layout.dtype.name == "bool" else TYPE_CODES[layout.dtype.name]


def _input_size(tensor: Tensor, *, pads_all: bool) -> int:
    """`size_with_stride`. Where it `pads_all`, a runtime reports the NPU's padding for tensors that do not have it."""
    if rules.is_image(tensor._replace(on_cpu=tensor.on_cpu and not pads_all)):
        return rules.native(tensor._replace(on_cpu=False)).nbytes
    if not pads_all or tensor.dtype == np.int64:
        return math.prod(tensor.shape) * tensor.dtype.itemsize
    n, channels, height, width, *rest = tensor.shape + (1,) * (4 - len(tensor.shape))
    if channels not in rules.IMAGE_CHANNELS or tensor.dtype.itemsize > 2:
        channels = round_up(channels, rules.lanes(tensor))
    return n * channels * rules.padded_plane(height * width) * math.prod(rest) * tensor.dtype.itemsize


def _output_size(tensor: Tensor) -> int:
    if len(tensor.shape) != 4:
        return math.prod(tensor.shape) * tensor.dtype.itemsize
    n, channels, height, width = tensor.shape
    lanes = rules.lanes(tensor)
    return n * round_up(channels, lanes) * height * round_up(width, lanes) * tensor.dtype.itemsize


def _fill(attr: Any, tensor: Tensor, layout: Layout, size_with_stride: int) -> None:
    dims = layout.dims
    ffi.buffer(attr)[:] = bytes(ffi.sizeof(attr[0]))
    attr.index = tensor.position
    attr.name = tensor.name.encode()[: c.RKNN_MAX_NAME_LEN - 1]
    attr.n_dims = len(dims)
    attr.dims[0 : len(dims)] = dims
    attr.n_elems = math.prod(dims)
    attr.size = attr.n_elems * layout.dtype.itemsize
    attr.size_with_stride = size_with_stride
    attr.w_stride = rules.w_stride(tensor)
    attr.fmt = layout.fmt
    attr.type = TYPE_CODES[layout.dtype.name]
    attr.qnt_type = c.RKNN_TENSOR_QNT_AFFINE_ASYMMETRIC  # Also for floats, with scale 1.
    attr.zp = tensor.zero_point
    attr.scale = tensor.scale
