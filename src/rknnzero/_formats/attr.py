"""How the runtime describes a tensor."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rknnzero_sys import constants as c

DTYPES: dict[int, np.dtype[Any]] = {
    c.RKNN_TENSOR_FLOAT32: np.dtype(np.float32),
    c.RKNN_TENSOR_FLOAT16: np.dtype(np.float16),
    c.RKNN_TENSOR_INT8: np.dtype(np.int8),
    c.RKNN_TENSOR_UINT8: np.dtype(np.uint8),
    c.RKNN_TENSOR_INT16: np.dtype(np.int16),
    c.RKNN_TENSOR_UINT16: np.dtype(np.uint16),
    c.RKNN_TENSOR_INT32: np.dtype(np.int32),
    c.RKNN_TENSOR_UINT32: np.dtype(np.uint32),
    c.RKNN_TENSOR_INT64: np.dtype(np.int64),
    c.RKNN_TENSOR_BOOL: np.dtype(np.bool_),
}


class Attr(NamedTuple):
    """One answer to a tensor query. Binding changes later answers, so they are read once and kept."""

    position: int
    name: str
    dims: tuple[int, ...]
    fmt: int
    type: int
    qnt_type: int
    fl: int
    zp: int
    scale: float
    w_stride: int
    size_with_stride: int
