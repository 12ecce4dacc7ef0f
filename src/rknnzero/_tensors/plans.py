"""How each tensor is bound and laid out. Only combinations that were seen to work come out of here.

The runtime returns 0 for many others and then ignores the data: docs/runtime.md lists them.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rknnzero_sys import constants as c

from .._errors import InputError, ModelError, UnsupportedError
from .._formats.attr import DTYPES, LAYOUTS, Attr
from .._formats.description import TensorDescription, source_offset
from .._formats.quantization import Quantization, quantization_of

NATIVE = "native"
_FLOATS = (c.RKNN_TENSOR_FLOAT32, c.RKNN_TENSOR_FLOAT16, c.RKNN_TENSOR_BFLOAT16)
_CONVERTED_BY_RUNTIME = (c.RKNN_TENSOR_UINT8, c.RKNN_TENSOR_FLOAT16, c.RKNN_TENSOR_FLOAT32)
_IMAGE_CHANNELS = (1, 3, 4)


class Storage(NamedTuple):
    """What the bytes of a tensor's buffer mean."""

    dtype: np.dtype[Any]
    layout: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    quantization: Quantization | None  # of the stored values; None when they are real numbers or raw pixels

    @property
    def size(self) -> int:
        return self.shape[0] * self.strides[0] if self.shape else self.dtype.itemsize

    @property
    def row_pitch(self) -> int:
        if self.layout == "NHWC":
            return self.strides[1]
        return self.strides[2] if self.layout != "UNDEFINED" else math.prod(self.shape[-1:]) * self.dtype.itemsize

    def __str__(self) -> str:
        scale = f", {self.quantization}" if self.quantization else ""
        return f"{self.dtype} {self.layout} {self.shape} with rows of {self.row_pitch} bytes{scale}"


class Plan(NamedTuple):
    attr: Attr  # the logical tensor
    quantization: Quantization | None  # the model's own, whatever the buffer holds
    storage: Storage
    bind_type: int
    bind_fmt: int
    pass_through: bool
    zero_copy: bool
    preferred_size: int  # what the vendor's examples would allocate, in case a newer runtime insists
    native_stage: Storage | None = None  # where the library, and not the runtime, converts an input at each run
    takes_pixels: bool = False
    npu_may_write: bool = False  # of an output
    is_state: bool = False  # of an input that an output feeds. It takes real numbers, even if it is native
    swaps: bool = False  # whether it and the other tensor of its state take turns with two buffers

    @property
    def name(self) -> str:
        return self.attr.name

    @property
    def logical_layout(self) -> str:
        return _layout(self.attr)

    @property
    def graph_shape(self) -> tuple[int, ...]:
        """NCHW if it is 4-D."""
        return _nchw(self.attr)

    @property
    def is_integer(self) -> bool:
        """Whether the model's values are plain integers or bools, which keep their type."""
        return self.attr.type not in _FLOATS and self.quantization is None

    @property
    def is_fused(self) -> bool:
        """Of an input: whether the NPU itself normalises its uint8 pixels, as part of the first layer."""
        return self.zero_copy and not self.pass_through

    @property
    def is_copied_verbatim(self) -> bool:
        """Of an input: whether the runtime is asked to convert it, and sees nothing to do."""
        return not self.pass_through and self.bind_type == self.attr.type and len(self.attr.dims) != 4

    @property
    def has_padded_rows(self) -> bool:
        return self.storage.size > math.prod(self.storage.shape) * self.storage.dtype.itemsize

    @property
    def may_overrun(self) -> bool:
        """Whether the NPU may write past the end of `storage`, up to `preferred_size`."""
        return self.npu_may_write and not self.zero_copy and self.preferred_size > self.storage.size

    @property
    def cpu_may_touch(self) -> bool:
        """Whether the runtime may use the buffer with the CPU: to convert it, or in a first or last CPU layer."""
        return not self.zero_copy or self.storage.layout in ("NCHW", "UNDEFINED")


def plan_input(attr: Attr, native: Attr, described: TensorDescription | None, wanted: Any) -> Plan:
    _check_supported(attr)
    quantization = quantization_of(attr, described=bool(described and described.scale))
    plain_integers = attr.type not in _FLOATS and quantization is None
    name = attr.name
    if isinstance(wanted, str) and wanted == NATIVE:
        return _pass_through(attr, native, quantization)
    if plain_integers:
        if wanted is not None and _type_of(wanted, name) != attr.type:
            raise InputError(f"input {name!r} holds ids or a mask, so its dtype must stay {DTYPES[attr.type]}")
        plan = _pass_through(attr, native, None)
        is_bytes = plan.storage.dtype == np.uint8 and plan.storage.layout in ("NHWC", "NCHW")
        return plan._replace(takes_pixels=is_bytes and is_picture(attr))
    if wanted is None:
        bind_type = c.RKNN_TENSOR_UINT8 if _takes_bytes(attr, described, quantization) else c.RKNN_TENSOR_FLOAT32
    elif (bind_type := _type_of(wanted, name)) not in _CONVERTED_BY_RUNTIME:
        raise InputError(
            f"input {name!r} can be uint8, float16 or float32, not {DTYPES[bind_type]}. For data that is already "
            f"normalised and quantised, use input_dtypes='{NATIVE}'"
        )
    if len(attr.dims) == 4 and attr.fmt != c.RKNN_TENSOR_NHWC:
        raise UnsupportedError(
            f"the runtime ignores data for the {_layout(attr)} input {name!r}, unless it is '{NATIVE}'"
        )
    storage = _storage(DTYPES[bind_type], _layout(attr), attr.dims, None, attr.w_stride)
    normalised = described and (any(described.mean or ()) or any(std != 1 for std in described.std or ()))
    if len(attr.dims) == 1:  # asked to convert a 1-D input, the runtime takes its size from uninitialised memory
        if normalised:
            raise UnsupportedError(f"the runtime cannot normalise the 1-D input {name!r}. Make it '{NATIVE}'")
        offset = source_offset(described) if described else None
        plan = _pass_through(attr, native, quantization if offset is None else Quantization(1, -offset))
        preferred = max(plan.preferred_size, storage.size)
        return plan._replace(
            quantization=quantization,
            storage=storage,
            native_stage=plan.storage,
            zero_copy=False,
            preferred_size=preferred,
        )
    if normalised and bind_type == attr.type and len(attr.dims) != 4:
        raise UnsupportedError(
            f"the runtime skips the mean and std of input {name!r} if it is given in the model's own type, "
            f"{DTYPES[bind_type]}. Use float32, or normalise it yourself and use '{NATIVE}'"
        )
    fused = attr.type == c.RKNN_TENSOR_INT8 and bind_type == c.RKNN_TENSOR_UINT8 and native.fmt == c.RKNN_TENSOR_NHWC
    preferred = max(storage.size, attr.size_with_stride)
    # Only a calibrated range can show that a model wants other values than pixels, and uint8 overrules it.
    in_range = bind_type == c.RKNN_TENSOR_UINT8 or quantization is None or _takes_bytes(attr, described, quantization)
    pixels = in_range and is_picture(attr)
    return Plan(attr, quantization, storage, bind_type, _fmt(attr), False, fused, preferred, takes_pixels=pixels)


def plan_output(
    attr: Attr,
    native: Attr,
    described: TensorDescription | None,
    *,
    mode: str,
    batch: int,
    packed_rows: bool,
    repacks_on_cpu: bool,
) -> Plan:
    """`mode` is "native", "repacked" (the model's type, in its own layout) or "float32".

    The flags are traits of the runtime: it takes native rows as it reports them, and only its CPU repacks.
    """
    _check_supported(attr)
    if attr.type == c.RKNN_TENSOR_BFLOAT16 and described is not None and described.dtype == "bool":
        raise _unknown_type(attr)
    quantization = quantization_of(attr, described=bool(described and described.scale))
    if batch > 1 and described and math.prod(attr.dims) < batch * math.prod(described.shape):
        raise UnsupportedError(
            f"the runtime reports too small a shape for output {attr.name!r} of this batch model, and would write "
            "past its end. Give it a first dimension of 1 in the graph, or compile it without rknn_batch_size"
        )
    is_real = attr.type in _FLOATS or quantization is not None
    # In any type but float32, the runtime rounds the step between a batch's samples up to 64 bytes, and garbles them.
    if is_real and (mode == "float32" or batch > 1 or attr.type not in DTYPES):
        storage = _storage(DTYPES[c.RKNN_TENSOR_FLOAT32], _layout(attr), attr.dims, None)
        return Plan(attr, quantization, storage, c.RKNN_TENSOR_FLOAT32, _fmt(attr), False, False, storage.size)
    storage = _storage(DTYPES[attr.type], _layout(attr), attr.dims, quantization)
    if batch > 1 and storage.size % (64 * batch):
        raise UnsupportedError(
            f"the runtime garbles the integer output {attr.name!r} of a batch model. Compile it without one"
        )
    if mode == NATIVE and batch == 1 and _same_bytes(attr, native):
        if native.fmt in (attr.fmt, c.RKNN_TENSOR_UNDEFINED) and native.dims == attr.dims:
            if native.fmt != c.RKNN_TENSOR_NHWC:  # a native NHWC output may have padded channels
                return _native_output(attr, native, storage)
        # Runtime 1.5.2 reports packed rows, yet takes a bound output's as padded to 4. No board has shown which the
        # NPU writes, so there only widths at which both agree are bound natively. A plane that is no multiple of 4 is
        # reported as one long row, which no runtime that was tried reads consistently.
        elif _is_blocked(native, attr) and attr.fmt == c.RKNN_TENSOR_NCHW:
            unpadded = attr.dims[2] * attr.dims[3] if packed_rows else attr.dims[3]
            if unpadded % 4 == 0:
                return _native_output(attr, native, _storage(DTYPES[attr.type], "NC1HWC2", native.dims, quantization))
    by_npu = not repacks_on_cpu
    size = max(storage.size, attr.size_with_stride) if by_npu else storage.size
    return Plan(attr, quantization, storage, attr.type, _fmt(attr), False, False, size, npu_may_write=by_npu)


def _native_output(attr: Attr, native: Attr, storage: Storage) -> Plan:
    size = max(storage.size, native.size_with_stride)
    return Plan(attr, storage.quantization, storage, native.type, native.fmt, False, True, size, npu_may_write=True)


def _pass_through(attr: Attr, native: Attr, quantization: Quantization | None) -> Plan:
    layout = _layout(native)
    if layout == "UNDEFINED" and native.dims == attr.dims + (1,) * (len(native.dims) - len(attr.dims)):
        native = native._replace(dims=attr.dims)  # it may add dimensions of 1
    if layout == "NC1HWC2":
        # Where a plane is no multiple of 4 pixels, the runtime pads it and does not say so.
        known = _is_blocked(native, attr) and native.dims[2] * native.dims[3] % 4 == 0
    elif layout == "UNDEFINED":
        known = native.dims == attr.dims
    else:
        known = len(attr.dims) == 4 and _nchw(native) == _nchw(attr)
        known = known and (layout == "NHWC" or native.w_stride in (0, native.dims[3]))
    if len(attr.dims) == 1:
        remedy = "The runtime cannot convert a 1-D input either: give it a second dimension in the graph"
    else:
        remedy = "Leave it out of input_dtypes, and the runtime will convert it"
    if native.type not in DTYPES:
        kind = "bfloat16" if native.type == c.RKNN_TENSOR_BFLOAT16 else f"type {native.type}"
        raise UnsupportedError(f"input {attr.name!r} is stored as {kind}, which numpy does not have. {remedy}")
    if not known:
        raise UnsupportedError(
            f"the native layout of input {attr.name!r} ({layout} {native.dims}) is not one "
            f"that is known to work. {remedy}"
        )
    dtype = DTYPES[attr.type if _same_bytes(attr, native) else native.type]
    storage = _storage(dtype, layout, native.dims, quantization, native.w_stride)
    preferred = max(storage.size, native.size_with_stride)
    return Plan(attr, quantization, storage, native.type, native.fmt, True, True, preferred)


def is_picture(attr: Attr) -> bool:
    return _layout(attr) != "UNDEFINED" and len(attr.dims) == 4 and _nchw(attr)[1] in _IMAGE_CHANNELS


def _takes_bytes(attr: Attr, described: TensorDescription | None, quantization: Quantization | None) -> bool:
    """Whether raw values run to about 255, going by the source's type, by mean and std or by the calibrated range."""
    if described and (offset := source_offset(described)) is not None:
        return offset > 0
    if len(attr.dims) != 4 or _nchw(attr)[1] not in _IMAGE_CHANNELS:
        return False
    if described and described.source_dtype == "uint8":
        return True
    if described is None or not described.mean or not described.std:
        return True  # toolkits before 1.6 do not say
    mean, std = described.mean[0], described.std[0]
    if quantization is None:
        return min(described.mean) >= 0 and max(mean, std) >= 16 and max(mean, std) <= 256
    limits = np.iinfo(DTYPES[attr.type])
    low, high = ((end - quantization.zero_point) * quantization.scale * std + mean for end in (limits.min, limits.max))
    # One range covers all channels, and a symmetric one mirrors the top, so the ends are only roughly 0 and 255.
    lowest_top = 32 if max(mean, std) >= 16 else 200  # with nothing else to go by, 0 to 80 could be metres
    return lowest_top <= high <= 400 and (low >= -high / 2 or (quantization.zero_point == 0 and max(mean, std) >= 16))


def _same_bytes(attr: Attr, native: Attr) -> bool:
    return attr.type == native.type or (attr.type, native.type) == (c.RKNN_TENSOR_BOOL, c.RKNN_TENSOR_INT8)


def _is_blocked(native: Attr, attr: Attr) -> bool:
    if native.fmt != c.RKNN_TENSOR_NC1HWC2 or len(native.dims) != 5 or len(attr.dims) != 4:
        return False
    count, channels, height, width = _nchw(attr)
    n, c1, h, w, c2 = native.dims
    return (n, h, w) == (count, height, width) and c1 * c2 >= channels


def _nchw(attr: Attr) -> tuple[int, ...]:
    dims = attr.dims
    return (dims[0], dims[3], dims[1], dims[2]) if _layout(attr) == "NHWC" else dims


def _layout(attr: Attr) -> str:
    rank = 5 if attr.fmt == c.RKNN_TENSOR_NC1HWC2 else 4
    return LAYOUTS.get(attr.fmt, "UNDEFINED") if len(attr.dims) == rank else "UNDEFINED"


def _fmt(attr: Attr) -> int:
    return attr.fmt if len(attr.dims) == 4 else c.RKNN_TENSOR_UNDEFINED


def _storage(
    dtype: np.dtype[Any], layout: str, shape: tuple[int, ...], quantization: Quantization | None, w_stride: int = 0
) -> Storage:
    padded = list(shape)
    if layout == "NHWC":
        padded[2] = max(w_stride, shape[2])
    strides = tuple(math.prod(padded[axis + 1 :]) * dtype.itemsize for axis in range(len(shape)))
    return Storage(dtype, layout, shape, strides, quantization)


def _type_of(wanted: Any, name: str) -> int:
    try:
        dtype = np.dtype(wanted)
    except (TypeError, ValueError):
        raise InputError(f"input_dtypes has {wanted!r} for {name!r}, which is neither a dtype nor '{NATIVE}'") from None
    for code, known in DTYPES.items():
        if known == dtype:
            return code
    raise InputError(f"the NPU cannot take {dtype} for {name!r}. Use float32: run() converts arrays to it")


def _check_supported(attr: Attr) -> None:
    if attr.type not in DTYPES and attr.type != c.RKNN_TENSOR_BFLOAT16:
        raise _unknown_type(attr)
    if 0 in attr.dims:
        raise ModelError(f"tensor {attr.name!r} has the empty shape {attr.dims}")


def _unknown_type(attr: Attr) -> UnsupportedError:
    return UnsupportedError(
        f"the runtime gives tensor {attr.name!r} type {attr.type}, which is int4 or one that it does not know "
        "(1.5.2 does so for int16, and it and 1.6.0 for bool outputs). Update librknnrt, or compile the model with "
        "int8 or float16 inputs and outputs"
    )
