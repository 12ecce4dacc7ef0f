"""How the runtime describes a tensor."""

from typing import Any, NamedTuple

import numpy as np

from rknnzero_sys import constants as c

_NAMES = ("float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool")
DTYPES: "dict[int, np.dtype[Any]]" = {getattr(c, f"RKNN_TENSOR_{name.upper()}"): np.dtype(name) for name in _NAMES}
LAYOUTS: dict[int, str] = {getattr(c, f"RKNN_TENSOR_{name}"): name for name in ("NCHW", "NHWC", "NC1HWC2", "UNDEFINED")}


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
