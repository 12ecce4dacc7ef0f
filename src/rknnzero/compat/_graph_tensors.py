"""A compiled model's tensors as its ONNX graph has them, and the conversions between the two."""

from typing import Any, NamedTuple, Optional, Union

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz

Shape = tuple[int, ...]

_ONNX_NAMES = {"float32": "float", "float64": "double"}
_INTEGERS = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


class NodeArg(NamedTuple):
    """An input or output of the graph. An axis whose length differs between the compiled shapes has a name."""

    name: str
    shape: list[Union[int, str]]
    type: str


class GraphTensor:
    def __init__(self, about: rz.TensorDescription) -> None:
        self.about, self.name = about, about.name
        self.is_real = about.scale is not None or about.dtype not in _INTEGERS
        known = about.source_dtype in (*_INTEGERS, "float16", "float32", "float64")
        self.dtype = np.dtype(about.source_dtype if known else "float32" if self.is_real else about.dtype)
        self.shapes = about.shapes or (about.source_shape or about.shape,)
        self.came_quantised = about.scale is not None and self.dtype.name in ("int8", "uint8")

    def node(self) -> NodeArg:
        axes = enumerate(zip(*self.shapes))
        shape: list[Union[int, str]] = [sizes[0] if len(set(sizes)) == 1 else f"{self.name}_{k}" for k, sizes in axes]
        return NodeArg(self.name, shape, f"tensor({_ONNX_NAMES.get(self.dtype.name, self.dtype.name)})")

    def _compiled_shape(self, index: int, batch: int) -> Shape:
        shape = self.about.shapes[index] if self.about.shapes else self.about.shape
        return batched(shape, batch)


def batched(shape: Shape, batch: int) -> Shape:
    return (shape[0] * batch, *shape[1:]) if shape else shape


class GraphInput(GraphTensor):
    def __init__(self, about: rz.TensorDescription) -> None:
        super().__init__(about)
        self.session_dtype: Optional[str] = None
        self._normalisation: Optional[tuple[NDArray[np.float32], NDArray[np.float32]]] = None
        if not self.is_real or self.came_quantised:
            return
        if about.mean is None or about.std is None:
            raise rz.UnsupportedError(
                f"the file does not state the mean and std of {about.name!r}, so they cannot be undone. "
                "Compile it with toolkit 1.6 or later"
            )
        if (about.mean, about.std) != (about.applied_mean, about.applied_std):
            self.session_dtype = "native"  # runtimes use only some of these values, so go round them
            return
        self.session_dtype = "float32"
        if any(about.mean) or set(about.std) != {1}:
            per_channel = slice(None if len(about.shape) == 4 else 1)
            mean, std = (np.array(values[per_channel], np.float32) for values in (about.mean, about.std))
            self._normalisation = mean, std

    def checked(self, value: Any) -> NDArray[Any]:
        try:
            array: NDArray[Any] = np.asanyarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise rz.InputError(f"input {self.name!r} cannot be made an array: {error}") from error
        # Integers for a float input are most likely pixels that nobody normalised.
        is_pixels = isinstance(value, np.ndarray) and self.dtype.kind == "f" and array.dtype.kind != "f"
        if is_pixels or array.dtype.kind not in "biuf":
            raise rz.InputError(f"input {self.name!r} takes {self.node().type}, and got {array.dtype}")
        return array

    def for_session(self, array: NDArray[Any], index: int, batch: int, tensor: rz.Tensor) -> NDArray[Any]:
        """Raw values, as NHWC if they are 4-D."""
        array = array.reshape(self._compiled_shape(index, batch) or (1,))
        if array.ndim == 4 and self.about.layout != "NHWC":
            array = array.transpose(0, 2, 3, 1)
        if self._normalisation:
            mean, std = self._normalisation
            return np.asarray(array * std + mean)
        if self.session_dtype == "native" and tensor.quantization:
            if np.isnan(array).any():
                raise rz.InputError(
                    f"input {self.name!r} has a NaN, which a quantised model would take for some number"
                )
            return _quantised(array, tensor.quantization, tensor.dtype)
        return array


class GraphOutput(GraphTensor):
    def from_session(self, array: NDArray[Any], index: int, batch: int, tensor: rz.Tensor) -> NDArray[Any]:
        if array.ndim == 4 and self.about.layout == "NHWC":
            array = array.transpose(0, 2, 3, 1)
        if self.came_quantised and tensor.quantization:  # the NPU holds uint8 as int8
            scale, zero_point = tensor.quantization
            array = _quantised(array, rz.Quantization(scale, zero_point + 128 * (self.dtype == np.uint8)), self.dtype)
        elif self.dtype.kind != "f" and array.dtype.kind == "f":
            array = np.rint(array)
        return np.ascontiguousarray(array, self.dtype).reshape(batched(self.shapes[index], batch))


def _quantised(array: NDArray[Any], quantization: rz.Quantization, dtype: np.dtype[Any]) -> NDArray[Any]:
    limits, levels = np.iinfo(dtype), np.rint(array / np.float32(quantization.scale)) + quantization.zero_point
    return np.asarray(np.clip(levels, limits.min, limits.max), dtype)
