"""From the arguments of `RKNNLite.inference` to what a `Session` takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz

_NCHW_TO_NHWC = (0, 2, 3, 1)

Signature = tuple[object, ...]  # each array's shape and dtype


class Expected(NamedTuple):
    """One input of the model."""

    name: str
    shapes: tuple[tuple[int, ...], ...]  # NHWC; a static model has one
    usual_dtype: str  # what a session takes by default
    quantized_to_int8: bool


class Call(NamedTuple):
    """Each list has an entry for each input."""

    arrays: list[NDArray[Any]]  # 4-D ones as NHWC
    dtypes: tuple[str, ...]  # the `input_dtypes` that carry them unchanged
    raw: list[bool]  # whether the bytes are in the NPU's own order, whatever the shape

    @classmethod
    def of(cls, model: Sequence[Expected], inputs: Any, data_type: Any, data_format: Any, pass_through: Any) -> Call:
        values = inputs if isinstance(inputs, (list, tuple)) else [inputs]
        if len(values) != len(model):
            names = ", ".join(repr(expected.name) for expected in model)
            raise rz.InputError(f"inputs has {len(values)} entries, and the model takes {len(model)} ({names})")
        arrays, dtypes, raw = [], [], []
        for expected, value, declared, layout, passes in zip(
            model,
            values,
            _per_input("data_type", data_type, len(model)),
            _per_input("data_format", data_format, len(model)),
            _per_input("inputs_pass_through", pass_through, len(model)),
        ):
            array = _as_array(value, declared, expected.name)
            layout = layout.lower() if isinstance(layout, str) else layout
            if layout not in (None, "nhwc", "nchw"):
                raise rz.InputError(f"data_format must be 'nhwc' or 'nchw', not {layout!r}")
            if passes not in (None, 0, 1):
                raise rz.InputError(f"inputs_pass_through takes 0 or 1 for each input, not {passes!r}")
            dtypes.append("native" if passes else _carrier(array.dtype, expected))
            raw.append(bool(passes) and layout != "nchw" and expected.usual_dtype in ("uint8", "float32"))
            arrays.append(array if raw[-1] else _arranged(array, layout, expected))
        return cls(arrays, tuple(dtypes), raw)


def plain_signature(inputs: Any, data_format: Any) -> Signature | None:
    """None unless they are a list of arrays that are not said to be NCHW."""
    if type(inputs) is not list:
        return None
    if data_format is not None and not (
        type(data_format) in (str, list) and data_format in ("nhwc", ["nhwc"] * len(inputs))
    ):
        return None
    signature: Signature = ()
    for array in inputs:
        if type(array) is not np.ndarray:
            return None
        signature += array.shape, array.dtype
    return signature


def fits(arrays: list[NDArray[Any]], model: Sequence[Expected]) -> bool:
    """Whether each has one of its input's shapes already, or is one picture of it."""
    return all(
        array.shape in expected.shapes or (array.ndim == 3 and (1, *array.shape) in expected.shapes)
        for array, expected in zip(arrays, model)
    )


def _per_input(option: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, (list, tuple, np.ndarray)):
        return [value] * count
    if len(value) != count:
        raise rz.InputError(f"{option} has {len(value)} entries, and needs one for each of {count} inputs")
    return list(value)


def _as_array(value: Any, declared: Any, name: str) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.asanyarray(value)
        agrees = declared is None or np.dtype(declared).name == array.dtype.name
    except (TypeError, ValueError, RuntimeError) as error:
        raise rz.InputError(f"input {name!r} or its data_type is not one that NumPy understands: {error}") from error
    if array.dtype.kind not in "biuf":
        given = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise rz.InputError(f"input {name!r} takes an array of real numbers, not {given}")
    if not agrees:
        raise rz.InputError(f"data_type says {declared}, and input {name!r} is {array.dtype}. Leave data_type out")
    return array


def _carrier(given: np.dtype[Any], expected: Expected) -> str:
    if given == np.int8 and expected.quantized_to_int8:  # the runtime takes these as already quantised
        return "native"
    return "float32" if expected.usual_dtype == "uint8" and given != np.uint8 else expected.usual_dtype


def _arranged(array: NDArray[Any], layout: str | None, expected: Expected) -> NDArray[Any]:
    shapes = expected.shapes
    if len(shapes[0]) == 4 and array.ndim in (3, 4):
        full = array if array.ndim == 4 else array[np.newaxis]
        turned = full.transpose(_NCHW_TO_NHWC)
        samples = [shape[1:] for shape in shapes]
        if layout == "nchw" or (layout is None and full.shape[1:] not in samples and turned.shape[1:] in samples):
            array = turned
    # Axes of length 1 can stand anywhere without changing the order of the values.
    if len(shapes) == 1 and [n for n in array.shape if n != 1] == [n for n in shapes[0] if n != 1]:
        return array.reshape(shapes[0])
    return array


def split_batch(arrays: list[NDArray[Any]], model: Sequence[Expected]) -> list[list[NDArray[Any]]]:
    """The arrays of each run: several, if every input holds the same whole multiple of the model's batch."""
    counts = set()
    for array, expected in zip(arrays, model):
        if array.ndim < 2 or array.shape in expected.shapes:
            return [arrays]
        batches = [shape[0] for shape in expected.shapes if shape[1:] == array.shape[1:] and len(array) % shape[0] == 0]
        counts.add(len(array) // max(batches) if batches else 0)
    if len(counts) != 1 or 0 in counts:
        return [arrays]  # the session says what is wrong with them
    count = counts.pop()
    return [list(part) for part in zip(*(np.split(array, count) for array in arrays))]


def in_logical_order(arrays: list[NDArray[Any]], raw: list[bool], session: rz.Session) -> list[NDArray[Any]]:
    """Views that `Session.run` stores as the very bytes that were passed through."""
    if not any(raw):
        return arrays
    if len(session.shapes) > 1:
        session.set_shapes(*(array.shape for array in arrays))
    return [_unpacked(a, tensor) if is_raw else a for a, is_raw, tensor in zip(arrays, raw, session.inputs)]


def _unpacked(array: NDArray[Any], tensor: rz.Tensor) -> NDArray[Any]:
    shape, dtype = tensor.array.shape, tensor.dtype
    same_type = array.dtype == dtype or (array.dtype == np.uint8 and dtype == np.int8)
    if not same_type or array.size != np.prod(shape):
        raise rz.InputError(
            f"passed through, input {tensor.name!r} takes {shape} {tensor.layout} {dtype}, and got {array.shape} "
            f"{array.dtype}. Leave out inputs_pass_through to have it converted"
        )
    stored = array.view(dtype).reshape(shape)
    if tensor.layout == "NC1HWC2":
        return stored.transpose(0, 2, 3, 1, 4).reshape(*tensor.shape[:3], -1)[..., : tensor.shape[3]]
    return stored.transpose(_NCHW_TO_NHWC) if tensor.layout == "NCHW" else stored
