"""The tensor attributes that programs read from `RKNNLite.rknn_runtime`."""

import math
from typing import NamedTuple

import numpy as np

import rknnzero as rz

_MAX_DIMS = 16
_NCHW, _NHWC, _UNDEFINED = 0, 1, 3
_TYPES = ("float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool")
INT8 = _TYPES.index("int8")


class TensorAttr(NamedTuple):
    """Named and numbered as in the C API's `rknn_tensor_attr`."""

    index: int  # type: ignore[assignment]
    name: bytes
    n_dims: int
    dims: tuple[int, ...]
    n_elems: int
    size: int
    fmt: int
    type: int
    zp: int
    scale: float


def _attrs(tensors: rz.Named[rz.Tensor], about: tuple[rz.TensorDescription, ...], fmt: int) -> list[TensorAttr]:
    dtypes = {tensor.name: tensor.dtype for tensor in about}
    attrs = []
    for index, tensor in enumerate(tensors):
        stated = dtypes.get(tensor.name)
        dtype = np.dtype(stated) if stated in _TYPES else tensor.dtype
        rank, count, quantization = len(tensor.shape), math.prod(tensor.shape), tensor.quantization
        attrs.append(
            TensorAttr(
                index=index,
                name=tensor.name.encode(),
                n_dims=rank,
                dims=tensor.shape + (0,) * (_MAX_DIMS - rank),
                n_elems=count,
                size=count * dtype.itemsize,
                fmt=fmt if rank == 4 else _UNDEFINED,
                type=_TYPES.index(dtype.name),
                zp=quantization.zero_point if quantization else 0,
                scale=quantization.scale if quantization else 1.0,
            )
        )
    return attrs


class Runtime:
    """`RKNNLite.rknn_runtime`."""

    def __init__(self, session: rz.Session) -> None:
        about = session.description
        self._attrs = _attrs(session.inputs, about.inputs, _NHWC), _attrs(session.outputs, about.outputs, _NCHW)

    def get_in_out_num(self) -> tuple[int, int]:
        return len(self._attrs[0]), len(self._attrs[1])

    def get_tensor_attr(self, index: int, is_output: bool = False) -> TensorAttr:
        attrs = self._attrs[bool(is_output)]
        if index not in range(len(attrs)):
            raise rz.InputError(f"there is no {'output' if is_output else 'input'} {index!r}: there are {len(attrs)}")
        return attrs[index]
