"""Plain arrays, and one sample of a batch, read as a family reads tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import InputError, Tensor
from .._checks import whole_number
from .family import Cells, Output


class _Array:
    def __init__(self, values: NDArray[np.float32]) -> None:
        self._values = values

    def cells_above(self, threshold: float, channels: slice | None = None, *, axis: int = 1) -> NDArray[Any]:
        return np.flatnonzero((np.moveaxis(self._values, axis, -1)[..., channels or slice(None)] > threshold).any(-1))

    def cells(self, positions: NDArray[Any], *, axis: int = 1) -> NDArray[Any]:
        moved = np.moveaxis(self._values, axis, -1)
        values: NDArray[Any] = moved[np.unravel_index(positions, moved.shape[:-1])]
        return values


class Readers:
    def __init__(self, outputs: Sequence[Output]) -> None:
        self._outputs = outputs
        self._shapes = [(1, *output.shape) for output in outputs]

    def of(self, given: Sequence[Any], index: int) -> Sequence[Cells]:
        if not isinstance(given, (list, tuple)) or len(given) != len(self._outputs):
            raise InputError(
                f"outputs must be a list of the model's {len(self._outputs)} outputs, as tensors or arrays"
            )
        if index == 0 and [isinstance(value, Tensor) and value.shape for value in given] == self._shapes:
            return list(given)  # whose items are quicker to get than those of `session.outputs`
        return [_sample(value, output, index) for value, output in zip(given, self._outputs)]


def _sample(value: Any, output: Output, index: int) -> Cells:
    if isinstance(value, Tensor):
        value = value.numpy()
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        kind = getattr(value, "dtype", type(value).__name__)
        raise InputError(f"output {output.name!r} must be a Tensor or an array of floats, not {kind}")
    if value.size % math.prod(output.shape) or _long_axes(value.shape[1:]) != _long_axes(output.shape):
        raise InputError(f"output {output.name!r} must have the shape {(1, *output.shape)}, not {value.shape}")
    sample = value[whole_number("index", index, 0, len(value) - 1)]
    return _Array(np.asarray(sample, np.float32).reshape(1, *output.shape))


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
