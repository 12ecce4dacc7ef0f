"""A model's tensors as a recording's attributes describe them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rknnzero_sys import constants as c

from .._errors import ModelError, UnsupportedError
from .._formats.attr import DTYPES, Attr
from .._formats.description import TensorDescription
from .._formats.quantization import quantization_of
from .._formats.recording import Recording, manifest_of
from .._formats.recording_manifest import answers_by_shape
from ._facts import Facts
from ._layout import NC1HWC2, NCHW, NHWC, OPAQUE, UNDEFINED, Layout
from ._socs import Soc
from ._tensor import Signature, Tensor

_MOST_PADDING = 1024  # As a factor. Padding one channel and one column to the NPU's groups makes 512.


def signatures(recording: Recording, facts: Facts, soc: Soc) -> list[Signature]:
    model = facts.description

    def side(answers: dict[str, Any], query: str, described: tuple[TensorDescription, ...]) -> tuple[Tensor, ...]:
        by_name = {tensor.name[: c.RKNN_MAX_NAME_LEN - 1]: tensor for tensor in described}
        if (names := sorted(attr["name"] for attr in answers[query])) != sorted(by_name):
            raise _misfit(recording, f"it has the tensors {names}, not {sorted(by_name)}")
        return tuple(
            _tensor(recording, facts, soc, by_name[attr["name"]], position, query == "INPUT", attr, native)
            for position, (attr, native) in enumerate(zip(answers[query], answers[f"NATIVE_{query}"]))
        )

    if model.dynamic != bool(manifest_of(recording)["dynamic_attributes"]):
        raise _misfit(recording, "only one of them has dynamic shapes")
    return [
        Signature(side(answers, "INPUT", model.inputs), side(answers, "OUTPUT", model.outputs))
        for answers in answers_by_shape(manifest_of(recording))
    ]


def _tensor(
    recording: Recording,
    facts: Facts,
    soc: Soc,
    described: TensorDescription,
    position: int,
    is_input: bool,
    attr: dict[str, Any],
    native: dict[str, Any],
) -> Tensor:
    name, batch, shape = described.name, facts.description.batch_size, _nchw(attr)
    count = math.prod(shape)
    if (
        not shape
        or shape[0] % batch
        or count not in [batch * math.prod(s) for s in described.shapes or [described.shape]]
    ):
        raise _misfit(recording, f"{name!r} has the shape {attr['dims']}, not {list(described.shape)}")
    if attr["type"] not in DTYPES:
        raise UnsupportedError(
            f"The mock cannot replay {name!r}, which has type {attr['type']}. Compile it as float16."
        )
    dtype = DTYPES[attr["type"]]
    rows = math.prod(shape[:3])
    sizes = (
        math.prod(native["dims"]),
        *(n for a in (attr, native) for n in (a["size_with_stride"], rows * a["w_stride"])),
    )
    if max(sizes) > _MOST_PADDING * count * dtype.itemsize + (1 << 16):
        raise _misfit(recording, f"the strides of {name!r} are far beyond its shape")
    fields = {field: attr[field] for field in Attr._fields if field != "position"}
    quantization = quantization_of(Attr(position, **fields), described=bool(described.scale))
    scale, zero_point = quantization or (None, None)
    if quantization and not (1e-37 < quantization.scale < 1e30 and abs(quantization.zero_point) <= 1 << 16):
        raise _misfit(recording, f"{name!r} has the impossible {quantization}")
    described = described._replace(dtype=dtype.name, scale=scale, zero_point=zero_point)
    layout = _native_layout(shape, dtype, native, is_input)
    on_cpu = name in facts.on_cpu or layout.fmt == NCHW
    sample = (shape[0] // batch, *shape[1:])
    w_stride = max(attr["w_stride"], shape[3]) if is_input and len(shape) == 4 else 0
    return Tensor(described, position, is_input, sample, batch, dtype, soc, on_cpu, layout, w_stride)


def _nchw(attr: dict[str, Any]) -> tuple[int, ...]:
    dims = attr["dims"]
    return (dims[0], dims[3], dims[1], dims[2]) if len(dims) == 4 and attr["fmt"] == NHWC else tuple(dims)


def _native_layout(shape: tuple[int, ...], dtype: np.dtype[Any], native: dict[str, Any], is_input: bool) -> Layout:
    fmt, dims = native["fmt"], native["dims"]
    if native["type"] not in DTYPES:
        return Layout(shape, dtype, OPAQUE)
    if (dtype.name, native["type"]) != ("bool", c.RKNN_TENSOR_INT8):
        dtype = DTYPES[native["type"]]
    if fmt in (NCHW, UNDEFINED) and tuple(dims) == shape:
        return Layout(shape, dtype, fmt if len(shape) == 4 else UNDEFINED)
    if len(shape) == 4:
        n, channels, height, width = shape
        if fmt == NHWC and is_input and _nchw(native) == shape:
            row = max(native["w_stride"], width)
            return Layout(shape, dtype, NHWC, row, row * height, 1, channels)
        if fmt == NC1HWC2 and len(dims) == 5 and dims[0] == n and dims[1] * dims[4] >= channels:
            plane = dims[2] * dims[3]
            if dims[2:4] == [height, width] or (dims[2] == 1 and plane >= height * width):
                return Layout(shape, dtype, NC1HWC2, width, plane, dims[1], dims[4])
    return Layout(shape, dtype, OPAQUE)


def _misfit(recording: Recording, difference: str) -> ModelError:
    return ModelError(f"The recording {recording.path!r} does not fit its model: {difference}. Record it again.")
