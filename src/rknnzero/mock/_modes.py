"""The types and formats in which a caller may give or take a tensor, and what each means."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rknnzero_sys import constants as c

from .._base.arrays import Array
from .._errors import UnsupportedError
from .._formats.attr import LAYOUTS
from . import _layout_rules as rules
from ._layout import NC1HWC2, NCHW, NHWC, OPAQUE, Layout
from ._misuse import Refused, bad_argument
from ._quirks import Quirks
from ._tensor import BFLOAT16, TYPES, Tensor


class Fed(NamedTuple):
    """A tensor's values as the caller gave them."""

    tensor: Tensor
    values: Array
    native: bool  # Otherwise they are raw: before mean, std and quantisation.

    def stored(self) -> Array:
        if self.native:
            return self.values
        raw = self.tensor.dequantize(self.values) if self.values.dtype == BFLOAT16 else self.values
        return self.tensor.quantize(self.tensor.normalize(raw))


class Mode(NamedTuple):
    tensor: Tensor
    layout: Layout
    native: bool  # The memory holds stored values, in the native layout.
    zero_copy: bool

    def read(self, memory: Array) -> Fed:
        values, native = self.layout.read(memory), self.native
        if values.dtype == self.tensor.dtype and len(self.tensor.shape) != 4:
            native = True  # The runtime sees nothing to convert, and so does not normalise either.
        if not native and values.dtype == self.tensor.dtype and self.tensor.description.scale is not None:
            # The runtime takes an int8 image as pixels less 128, and any other such tensor as already quantised.
            native = values.dtype != np.int8 or not rules.is_image(self.tensor)
            values = values if native else values.astype(np.int16) + 128
        return Fed(self.tensor, values, native)

    def write(self, memory: Array, stored: Array) -> None:
        """It also takes a recording's float32 numbers, which stay as they are where float32 is asked for."""
        if stored.dtype == self.layout.dtype:
            self.layout.write(memory, stored)
            return
        if stored.dtype != self.tensor.dtype:
            stored = self.tensor.quantize(stored)
        if self.layout.dtype == self.tensor.dtype:
            self.layout.write(memory, stored)
        elif self.layout.dtype == np.uint8:
            self.layout.write(memory, stored.astype(np.int16) + 128)
        else:
            self.layout.write(memory, self.tensor.dequantize(stored))

    def check_convertible(self, quirks: Quirks) -> None:
        if self.tensor.is_one_of(quirks.unknown_types) and not self.native:
            tensor = self.tensor
            raise bad_argument(f"This runtime cannot convert the {tensor.dtype} {tensor.label}. Use a newer one.")


def check_batch_output(tensor: Tensor, dtype: np.dtype[Any]) -> None:
    sample = math.prod(tensor.sample_shape) * dtype.itemsize
    if tensor.batch_size > 1 and dtype != np.float32 and sample % 64:
        raise bad_argument(
            f"The runtime writes the samples of {tensor.label} over each other, at steps rounded up to 64 bytes. "
            "Bind a batch's outputs as float32."
        )


def input_mode(tensor: Tensor, type_code: int, fmt: int, pass_through: int, row: int = 0, rows: int = 0) -> Mode:
    four_dims = len(tensor.shape) == 4
    if pass_through:
        if not four_dims and fmt == NHWC:
            raise Refused(c.RKNN_ERR_FAIL)
        layout = rules.native(tensor)
        if layout.fmt == OPAQUE:
            raise _unexplained(tensor)
        if layout.fmt == NC1HWC2 and layout.plane != rules.padded_plane(layout.plane):
            raise bad_argument(
                f"The runtime pads the planes of {tensor.label} to 4 pixels and does not report it. "
                "Give it as NHWC, without pass_through."
            )
        return Mode(tensor, layout, native=True, zero_copy=True)
    if fmt == NC1HWC2:
        raise Refused(c.RKNN_ERR_FAIL)
    if tensor.dtype == np.bool_ or len(tensor.shape) == 1:
        kind = "bool" if tensor.dtype == np.bool_ else "1-D"
        raise bad_argument(f"The runtime fails to convert the {kind} {tensor.label}. Give it with pass_through.")
    dtype = _checked_dtype(tensor, type_code, _input_dtypes(tensor))
    if four_dims and fmt == NCHW and not tensor.holds_reals:
        return Mode(tensor, rules.graph_order(tensor, dtype), native=False, zero_copy=False)
    if four_dims and fmt != NHWC:
        raise bad_argument(f"The runtime ignores {tensor.label} given as {LAYOUTS.get(fmt, fmt)}. Give it as NHWC.")
    zero_copy = rules.is_image(tensor) and tensor.dtype == np.int8 and dtype == np.uint8
    return Mode(tensor, rules.interleaved(tensor, dtype, row, rows), native=False, zero_copy=zero_copy)


def output_mode(tensor: Tensor, type_code: int, fmt: int, quirks: Quirks) -> Mode:
    allowed = ["int32"] if tensor.dtype == np.int32 else [tensor.dtype.name, "float32"]
    if tensor.dtype == np.int8:
        allowed += ["uint8", "float16"] if fmt != NHWC and rules.native(tensor).fmt == NC1HWC2 else ["uint8"]
    if tensor.dtype == np.bool_ and type_code == c.RKNN_TENSOR_INT8:  # Its native type.
        type_code = c.RKNN_TENSOR_BOOL
    dtype, native = _checked_dtype(tensor, type_code, allowed), rules.native(tensor)
    if native.fmt == OPAQUE:
        if fmt == NC1HWC2:
            raise _unexplained(tensor)
    elif dtype == native.dtype and (fmt == native.fmt or len(tensor.shape) != 4):
        packed = quirks.packs_native_rows and native.fmt == NC1HWC2 and native.plane == native.row * tensor.shape[2]
        return Mode(tensor, native if packed else rules.bound_native_output(tensor), native=True, zero_copy=True)
    if len(tensor.shape) == 4 and fmt not in (NCHW, NHWC, NC1HWC2):
        raise bad_argument(f"The {tensor.label} is 4-D. Bind it as NCHW, NHWC or NC1HWC2.")
    if len(tensor.shape) == 4 and fmt == NHWC and tensor.on_cpu:
        raise bad_argument(f"The runtime garbles a CPU layer's {tensor.label} as NHWC. Bind it as NCHW.")
    layout = (rules.interleaved if fmt == NHWC else rules.graph_order)(tensor, dtype)
    return Mode(tensor, layout, native=False, zero_copy=False)


def _unexplained(tensor: Tensor) -> UnsupportedError:
    return UnsupportedError(f"The mock cannot lay out {tensor.label} as it was recorded. Let the runtime convert it.")


def _input_dtypes(tensor: Tensor) -> list[str]:
    if not tensor.holds_reals:
        return ["int64", "int32"] if tensor.dtype == np.int64 else [tensor.dtype.name]
    own = [tensor.dtype.name] if len(tensor.shape) == 4 else []
    return ["uint8", "float16", "float32", *own]


def _checked_dtype(tensor: Tensor, type_code: int, allowed: list[str]) -> np.dtype[Any]:
    dtype = TYPES.get(type_code)
    if dtype is None or dtype.name not in allowed:
        raise bad_argument(
            f"The runtime reports success but does not convert {tensor.label} ({tensor.dtype}) as "
            f"{f'type {type_code}' if dtype is None else dtype}. Use one of: {', '.join(dict.fromkeys(allowed))}."
        )
    return dtype
