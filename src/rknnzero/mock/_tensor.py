"""A model's input or output, and the conversions between its real and its stored values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from rknnzero_sys import constants as c

from .._base.arrays import Array
from .._formats.attr import DTYPES
from .._formats.description import TensorDescription, source_offset
from ._layout import Layout
from ._socs import Soc

BFLOAT16 = np.dtype("V2")  # NumPy has no such type, so it is two bytes that only this module reads.
TYPES = {**DTYPES, c.RKNN_TENSOR_BFLOAT16: BFLOAT16}
TYPE_CODES = {dtype.name: code for code, dtype in TYPES.items()}
STORED_TYPES = {**{dtype.name: dtype for dtype in DTYPES.values()}, "bfloat16": BFLOAT16}


class Padding(NamedTuple):
    """How many channel groups a native output has. The default is as after a convolution."""

    multiple: int = 2
    copies: int = 1


class Tensor(NamedTuple):
    """One input or output at one shape. Its stored values have `dtype` and `shape`, and are what the NPU sees."""

    description: TensorDescription
    position: int
    is_input: bool
    sample_shape: tuple[int, ...]  # The graph's shape, as NCHW if it is 4-D.
    batch_size: int
    dtype: np.dtype[Any]
    soc: Soc
    on_cpu: bool = False  # Whether its layer runs on the CPU.
    recorded_native: Layout | None = None  # What a recording says takes the place of the rules.
    recorded_w_stride: int = 0
    padding: Padding = Padding()

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def label(self) -> str:
        return f"{'input' if self.is_input else 'output'} {self.name!r}"

    @property
    def shape(self) -> tuple[int, ...]:
        first, *rest = self.sample_shape or (1,)
        return (first * self.batch_size, *rest)

    def for_graph(self, sample: Array) -> Array:
        """One sample in the graph's shape and order."""
        sample = sample.reshape(self.sample_shape)
        sample = sample.transpose(0, 2, 3, 1) if self.description.layout == "NHWC" else sample
        return sample.reshape(self._source_shape or sample.shape)

    def from_graph(self, sample: Array) -> Array:
        if self.description.layout != "NHWC":
            return sample.reshape(self.sample_shape)
        n, channels, height, width = self.sample_shape
        return sample.reshape(n, height, width, channels).transpose(0, 3, 1, 2)

    @property
    def _source_shape(self) -> tuple[int, ...] | None:
        return None if self.description.shapes else self.description.source_shape

    @property
    def source_offset(self) -> int | None:
        return source_offset(self.description)

    @property
    def scale(self) -> float:
        return float(np.float32(self.description.scale or 1))

    @property
    def zero_point(self) -> int:
        return self.description.zero_point or 0

    @property
    def holds_reals(self) -> bool:
        """False for ids, masks and other plain integers, which are neither normalised nor quantised."""
        return self.description.scale is not None or self.dtype.kind == "f" or self.dtype == BFLOAT16

    def is_one_of(self, unknown_types: tuple[str, ...]) -> bool:
        """Every runtime knows bool inputs."""
        return self.dtype.name in unknown_types and not (self.dtype == np.bool_ and self.is_input)

    def normalize(self, raw: Array) -> Array:
        """Apply mean and std. `rgb2bgr` is not applied: it concerns only the toolkit's calibration pictures."""
        if not self.holds_reals:
            return raw
        if self.source_offset is not None:
            return self.dequantize(raw.astype(np.float32) - self.source_offset)
        mean = self._per_channel(self.description.applied_mean or (0,))
        std = self._per_channel(self.description.applied_std or (1,))
        if not mean.any() and (std == 1).all():
            return raw
        return np.asarray((raw.astype(np.float32) - mean) / std)

    def _per_channel(self, values: tuple[float, ...]) -> Array:
        if len(self.shape) != 4:
            return np.array(values[0], np.float32)
        return np.array((values + values[:1] * self.shape[1])[: self.shape[1]], np.float32).reshape(-1, 1, 1)

    def to_source(self, stored: Array) -> Array:
        """The values that the source model has for these."""
        if self.source_offset is None:
            return self.dequantize(stored)
        return (stored.astype(np.int16) + self.source_offset).astype(str(self.description.source_dtype))

    def from_source(self, values: Array) -> Array:
        if self.source_offset is None:
            return self.quantize(values)
        return self.quantize(self.dequantize(values.astype(np.float32) - self.source_offset))

    def quantize(self, real: Array) -> Array:
        if self.dtype == BFLOAT16:  # The upper half of a float32, rounded to even.
            bits = np.array(real, np.float32).view(np.uint32)
            return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16).view(BFLOAT16)
        with np.errstate(over="ignore", invalid="ignore"):  # The NPU saturates without a word, too.
            if self.description.scale is None:
                return real.astype(self.dtype)
            limits = np.iinfo(self.dtype)
            steps = np.rint(real.astype(np.float32) / np.float32(self.scale)) + self.zero_point
            return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype)

    def dequantize(self, stored: Array) -> Array:
        if not self.holds_reals:
            return stored
        if stored.dtype == BFLOAT16:
            return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return np.asarray((stored.astype(np.float32) - self.zero_point) * np.float32(self.scale), np.float32)


class Signature(NamedTuple):
    """The tensors at one of the model's shapes."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
