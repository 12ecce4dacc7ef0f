"""A model's input or output, and the conversions between its real and its stored values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array
from .._formats.attr import DTYPES
from .._formats.description import TensorDescription
from ._layout import Layout
from ._socs import Soc

TYPE_CODES = {dtype.name: code for code, dtype in DTYPES.items()}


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
        return sample.transpose(0, 2, 3, 1) if self.description.layout == "NHWC" else sample

    @property
    def scale(self) -> float:
        return float(np.float32(self.description.scale or 1))

    @property
    def zero_point(self) -> int:
        return self.description.zero_point or 0

    @property
    def holds_reals(self) -> bool:
        """False for ids, masks and other plain integers, which are neither normalised nor quantised."""
        return self.description.scale is not None or self.dtype.kind == "f"

    @property
    def unknown_to_old_runtimes(self) -> bool:
        return self.dtype == np.int16 or (self.dtype == np.bool_ and not self.is_input)

    def normalize(self, raw: Array) -> Array:
        """Apply mean and std. `rgb2bgr` is not applied: it concerns only the toolkit's calibration pictures."""
        if not self.holds_reals:
            return raw
        per_channel = (-1,) + (1,) * (raw.ndim - 2)
        mean = np.array(self.description.mean or 0, np.float32).reshape(per_channel)
        std = np.array(self.description.std or 1, np.float32).reshape(per_channel)
        if not mean.any() and (std == 1).all():
            return raw
        return np.asarray((raw.astype(np.float32) - mean) / std)

    def quantize(self, real: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):  # The NPU saturates without a word, too.
            if self.description.scale is None:
                return real.astype(self.dtype)
            limits = np.iinfo(self.dtype)
            steps = np.rint(real.astype(np.float32) / np.float32(self.scale)) + self.zero_point
            return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype)

    def dequantize(self, stored: Array) -> Array:
        if not self.holds_reals:
            return stored
        return np.asarray((stored.astype(np.float32) - self.zero_point) * np.float32(self.scale), np.float32)


class Signature(NamedTuple):
    """The tensors at one of the model's shapes."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
