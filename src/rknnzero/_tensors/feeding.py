"""From arrays as people have them to the shape and type of an input, or a clear refusal."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._errors import InputError
from .._formats.quantization import quantize_into
from .plans import Plan, Storage

_AXES = {("NCHW", "NHWC"): (0, 2, 3, 1), ("NHWC", "NCHW"): (0, 3, 1, 2)}


def by_position(arguments: tuple[Any, ...], names: tuple[str, ...], optional: Container[int] = ()) -> dict[int, Any]:
    """`optional` are the inputs that a dict may leave out."""
    if len(arguments) == 1:
        (given,) = arguments
        if isinstance(given, Mapping):
            positions = {name: position for position, name in enumerate(names)}
            missing = [name for name, position in positions.items() if name not in given and position not in optional]
            unknown = [name for name in given if name not in positions]
            if missing or unknown:
                problem = f"there is no input {unknown[0]!r}" if unknown else f"input {missing[0]!r} is missing"
                raise InputError(f"{problem}. The model takes {', '.join(map(repr, names))}")
            return {positions[name]: value for name, value in given.items()}
        is_list = isinstance(given, (list, tuple)) and len(given) == len(names)
        if is_list and all(isinstance(item, np.ndarray) for item in given):  # as RKNNLite takes them
            arguments = tuple(given)
    if len(arguments) != len(names):
        takes = f"{len(names)} input{'s' * (len(names) != 1)} ({', '.join(map(repr, names))})"
        raise InputError(f"the model takes {takes}, and got {len(arguments)}")
    return dict(enumerate(arguments))


def conform(
    values: Mapping[int, Any], plans: Sequence[Sequence[Plan]], layout: str | None, first: Sequence[int] = ()
) -> tuple[int, dict[int, Array]]:
    """The index of the shapes that the values fit, and each value ready to store.

    `plans` is by input, then by shape. The shapes in `first` are tried before the others.
    """
    layouts = layouts_to_try(layout)
    arrays = {position: as_array(value, plans[position][0].name) for position, value in values.items()}
    shape_count = len(plans[0]) if plans else 1
    # Every shape is tried as NHWC before any as NCHW.
    for accepted in (layouts[:1], layouts):
        for index in (*first, *range(shape_count)):
            fitted = {}
            for position, array in arrays.items():
                if (view := logical_view(array, plans[position][index], accepted)) is None:
                    break
                fitted[position] = view
            else:
                return index, {position: convert(view, plans[position][index]) for position, view in fitted.items()}
    if shape_count > 1:
        raise unlisted([array.shape for array in arrays.values()], plans)
    wrong = next(
        position for position, array in arrays.items() if logical_view(array, plans[position][0], layouts) is None
    )
    raise misfit(arrays[wrong], plans[wrong][0], layout)


def unlisted(given: Sequence[object], plans: Sequence[Sequence[Plan]]) -> InputError:
    listed = "; ".join(" + ".join(str(plan.attr.dims) for plan in row) for row in zip(*plans))
    return InputError(f"the model was not compiled for {' + '.join(map(str, given))}. Its shapes are {listed}")


def as_array(value: Any, name: str) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.any(value.mask):
        raise InputError(f"input {name!r} has masked values. Fill them first")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {name!r} cannot be made an array: {error}") from error
    if array.dtype.kind not in "biuf":
        given = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        hint = ". If it came from cv2.imread, the file could not be read" if value is None else ""
        raise InputError(f"input {name!r} takes an array of real numbers, not {given}{hint}")
    return array


def layouts_to_try(layout: str | None) -> tuple[str, ...]:
    if layout is None:
        return ("NHWC", "NCHW")
    if not isinstance(layout, str) or layout.upper() not in ("NHWC", "NCHW"):
        raise InputError(f"layout must be 'NHWC' or 'NCHW', not {layout!r}")
    return (layout.upper(),)


def relayout(array: Array, given: str, wanted: str) -> Array:
    return array if given == wanted else array.transpose(_AXES[given, wanted])


def logical_view(array: Array, plan: Plan, layouts: tuple[str, ...]) -> Array | None:
    """A view in the tensor's logical shape, or None if no reading of the array gives it."""
    shape, own = plan.attr.dims, plan.logical_layout
    if own == "UNDEFINED":
        return array.reshape(shape) if shape in (array.shape, (1, *array.shape)) else None
    for layout in layouts:
        full = shape if layout == own else tuple(shape[axis] for axis in _AXES[own, layout])
        channel = layout.index("C")
        forms = [full, full[:channel] + full[channel + 1 :]] if full[channel] == 1 else [full]
        if any(form in (array.shape, (1, *array.shape)) for form in forms):
            return relayout(array.reshape(full), layout, own)
    return None


def misfit(array: Array, plan: Plan, layout: str | None) -> InputError:
    order = "" if plan.logical_layout == "UNDEFINED" else f" {plan.logical_layout}"
    given = f"{array.shape} {array.dtype}{f' as {layout}' if layout and order else ''}"
    return InputError(f"input {plan.name!r} takes {plan.attr.dims}{order} {plan.storage.dtype}, and got {given}")


def convert(array: Array, plan: Plan) -> Array:
    """An array that can be assigned to the tensor without changing what it means."""
    dtype = plan.storage.dtype
    if dtype.kind == "f":
        return _to_floats(array, plan)
    if plan.is_state and plan.storage.quantization:
        _check_no_nan(array, plan)
        quantize_into(stored := np.empty(array.shape, dtype), array, plan.storage.quantization)
        return stored
    if np.can_cast(array.dtype, dtype):
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    changed = converted != array
    if array.dtype.kind == "f" and dtype.itemsize == 8:  # ARM saturates, and the largest int64 compares as 2**63
        changed |= np.abs(array) >= np.float64(2**63)
    if changed.any():
        if plan.storage.quantization:
            advice = "It is native, so quantise the values first, or leave it out of input_dtypes"
        elif plan.zero_copy and plan.pass_through:
            advice = "It holds ids or a mask"
        else:
            advice = "Pixels run from 0 to 255, before mean and std. For other values, pass input_dtypes='float32'"
        raise InputError(f"input {plan.name!r} is {dtype}, which cannot hold the value {array[changed][0]}. {advice}")
    return converted


def _to_floats(array: Array, plan: Plan) -> Array:
    dtype = plan.storage.dtype
    if not np.can_cast(array.dtype, dtype):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        overflowed = np.isinf(converted)
        if overflowed.any() and (overflowed := overflowed & np.isfinite(array)).any():
            raise InputError(f"input {plan.name!r} is {dtype}, which cannot hold the value {array[overflowed][0]}")
        array = converted
    _check_no_nan(array, plan)
    return array


def _check_no_nan(array: Array, plan: Plan) -> None:
    if plan.quantization and array.dtype.kind == "f" and np.isnan(array.min()):
        raise InputError(f"input {plan.name!r} has a NaN, which a quantised model would take for some number")


def store(array: Array, plan: Plan, target: Array) -> None:
    """Copy an array of the logical shape into the tensor's view."""
    storage: Storage = plan.storage
    if storage.layout != "NC1HWC2":
        target[...] = relayout(array, plan.logical_layout, storage.layout)
        return
    pixels = relayout(array, plan.logical_layout, "NHWC")
    if np.may_share_memory(pixels, target):
        pixels = pixels.copy()
    block = storage.shape[4]
    for index, first in enumerate(range(0, pixels.shape[3], block)):
        channels = pixels[..., first : first + block]
        target[:, index, :, :, : channels.shape[3]] = channels
