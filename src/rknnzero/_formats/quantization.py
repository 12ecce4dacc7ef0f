"""Quantised values, and the real numbers that they stand for."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rknnzero_sys import constants as c

from .._base.arrays import Array
from .attr import Attr

_QUANTIZED_TYPES = (c.RKNN_TENSOR_INT8, c.RKNN_TENSOR_UINT8, c.RKNN_TENSOR_INT16, c.RKNN_TENSOR_UINT16)


class Quantization(NamedTuple):
    """real = (stored - zero_point) * scale. Fixed point with n fractional bits is scale 2**-n and zero point 0."""

    scale: float
    zero_point: int


def quantize_into(target: Array, values: Array, quantization: Quantization | None) -> None:
    with np.errstate(all="ignore"):
        if quantization:
            limits = np.iinfo(target.dtype)
            levels = np.rint(values.astype(np.float64) / quantization.scale) + quantization.zero_point
            values = np.clip(levels, limits.min, limits.max)
        target[...] = values


def quantization_of(attr: Attr, *, described: bool) -> Quantization | None:
    """`described` is whether the model file calls the tensor quantised."""
    if attr.type not in _QUANTIZED_TYPES or attr.qnt_type == c.RKNN_TENSOR_QNT_NONE:
        return None
    if attr.qnt_type == c.RKNN_TENSOR_QNT_DFP:
        return Quantization(2.0**-attr.fl, 0)
    # The runtime reports plain numbers of any type as affine with scale 1 and zero point 0.
    return Quantization(attr.scale, attr.zp) if described or (attr.scale, attr.zp) != (1, 0) else None
