"""Padding arrays up to a shape that the model was compiled for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Optional, Union

import numpy as np

from .._base.arrays import Array
from .._errors import InputError
from .feeding import as_array, convert, layouts_to_try, relayout
from .plans import Plan

Pad = Union[float, Sequence[Optional[float]], Mapping[str, Optional[float]], None]
Plans = Sequence[Sequence[Plan]]  # by input, then by shape


def fill_values(pad: Any, names: Sequence[str]) -> dict[str, Array]:
    """By name, of the inputs that may be padded. `pad` is one value for all, a list, or a dict by name."""
    if isinstance(pad, Mapping):
        if unknown := [name for name in pad if name not in names]:
            raise InputError(f"pad names {unknown[0]!r}, and the inputs are {', '.join(map(repr, names))}")
    elif isinstance(pad, (list, tuple)):
        if len(pad) != len(names):
            raise InputError(f"pad has {len(pad)} entries, and needs one for each of {', '.join(map(repr, names))}")
        pad = dict(zip(names, pad))
    elif isinstance(pad, (bool, np.bool_)):
        raise InputError(f"pad is the value to pad with, such as 0, not {pad!r}")
    else:
        pad = dict.fromkeys(names, pad)
    return {name: _number(value, name) for name, value in pad.items() if value is not None}


def _number(value: Any, name: str) -> Array:
    if isinstance(value, (int, float, np.generic, np.ndarray)):
        number = np.asarray(value)
        if number.ndim == 0 and number.dtype.kind in "biuf":
            return number.reshape(1)
    raise InputError(f"pad takes one number for input {name!r}, not {value!r}")


def conform_padded(
    values: Mapping[int, Any], plans: Plans, layout: str | None, fills: Mapping[str, Array], first: Sequence[int] = ()
) -> tuple[int, dict[int, Array]]:
    """As `conform`, with the smallest shape that holds the values."""
    layouts = layouts_to_try(layout)
    arrays = {position: as_array(value, plans[position][0].name) for position, value in values.items()}
    for position, array in arrays.items():
        if layout is None and plans[position][0].name in fills:
            _check_one_reading(array, plans[position])
    sizes = [sum(math.prod(plans[at][index].attr.dims) for at in arrays) for index in range(len(plans[0]))]
    by_size = sorted(range(len(sizes)), key=lambda index: (index not in first, sizes[index]))
    # Every shape is tried as NHWC before any as NCHW.
    for accepted in (layouts[:1], layouts):
        for index in by_size:
            views = {}
            for position, array in arrays.items():
                shapes = plans[position]
                if (view := _corner(array, shapes, index, accepted, may_grow=shapes[0].name in fills)) is None:
                    break
                views[position] = view
            else:
                return index, {at: _padded(view, plans[at][index], fills) for at, view in views.items()}
    given = " + ".join(str(array.shape) for array in arrays.values())
    listed = "; ".join(" + ".join(str(plans[at][index].attr.dims) for at in arrays) for index in by_size)
    fixed = [repr(plans[at][0].name) for at in arrays if plans[at][0].name not in fills]
    raise InputError(
        f"no shape of the model holds {given}, and nothing is ever cut. Its shapes are {listed}"
        + (f". There is no pad value for {', '.join(fixed)}, which must fit exactly" if fixed else "")
    )


def _check_one_reading(array: Array, shapes: Sequence[Plan]) -> None:
    """Lengths vary from run to run, so a guess would transpose only some of a program's arrays."""
    if shapes[0].logical_layout == "UNDEFINED":
        return
    nhwc, nchw = (_reading(array, shapes, layout) for layout in ("NHWC", "NCHW"))
    if nhwc and nchw and nhwc != nchw:
        raise InputError(
            f"with padding, an array of {array.shape} for input {shapes[0].name!r} fits both as NHWC and as NCHW. "
            "Pass layout='NHWC' or layout='NCHW'"
        )


def _reading(array: Array, shapes: Sequence[Plan], layout: str) -> list[tuple[int, int]] | None:
    """The length and step of each of the tensor's axes, if the array fits some shape in that layout."""
    for index in range(len(shapes)):
        if (view := _corner(array, shapes, index, [layout], may_grow=True)) is not None:
            return [(length, step * (length > 1)) for length, step in zip(view.shape, view.strides)]
    return None


def _corner(
    array: Array, shapes: Sequence[Plan], index: int, layouts: Sequence[str], *, may_grow: bool
) -> Array | None:
    """A view with the tensor's axes that fits inside it, or None."""
    dims, own = shapes[index].attr.dims, shapes[index].logical_layout
    if own == "UNDEFINED":
        views = [view for view in (array, array[np.newaxis]) if view.ndim == len(dims)]
    else:
        channel = own.index("C")
        views = [relayout(view, layout, own) for layout in layouts for view in _as_4d(array, layout, dims[channel])]
        # A grey picture with two more channels of padding is not the picture.
        if all(plan.attr.dims[channel] == dims[channel] for plan in shapes):
            views = [view for view in views if view.shape[channel] == dims[channel]]
    exact = [view for view in views if view.shape == dims]
    smaller = [view for view in views if may_grow and all(have <= room for have, room in zip(view.shape, dims))]
    return next(iter(exact + smaller), None)


def _as_4d(array: Array, layout: str, channels: int) -> list[Array]:
    """An array may lack the batch's axis, and that of a single channel."""
    views = [array, array[np.newaxis]]
    if channels == 1:
        views += [np.expand_dims(view, layout.index("C")) for view in views if view.ndim == 3]
    return [view for view in views if view.ndim == 4]


def _padded(view: Array, plan: Plan, fills: Mapping[str, Array]) -> Array:
    try:  # also where nothing is added, so that a bad value does not wait for the first short array
        fill = convert(fills[plan.name], plan) if plan.name in fills else None
    except InputError as error:
        raise InputError(f"the pad value does not suit: {error}") from None
    if view.shape == plan.attr.dims:
        return convert(view, plan)
    padded = np.full(plan.attr.dims, fill, plan.storage.dtype)
    if view.size:
        padded[tuple(map(slice, view.shape))] = convert(view, plan)
    return padded
