"""Matching the arguments of a run to a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import InputError
from .feeding import as_array, convert, fit, layouts_to_try, misfit
from .plans import Plan

if TYPE_CHECKING:
    from numpy.typing import NDArray


def by_position(arguments: tuple[Any, ...], names: tuple[str, ...], optional: Sequence[int] = ()) -> dict[int, Any]:
    """`optional` are the inputs that a dict may leave out."""
    if len(arguments) == 1:
        (given,) = arguments
        if isinstance(given, Mapping):
            missing = [name for position, name in enumerate(names) if name not in given and position not in optional]
            unknown = [name for name in given if name not in names]
            if missing or unknown:
                problem = f"there is no input {unknown[0]!r}" if unknown else f"input {missing[0]!r} is missing"
                raise InputError(f"{problem}. The model takes {', '.join(map(repr, names))}")
            return {names.index(name): value for name, value in given.items()}
        is_list = isinstance(given, (list, tuple)) and len(given) == len(names)
        if is_list and all(isinstance(item, np.ndarray) for item in given):  # as RKNNLite takes them
            arguments = tuple(given)
    if len(arguments) != len(names):
        takes = f"{len(names)} input{'s' * (len(names) != 1)} ({', '.join(map(repr, names))})"
        raise InputError(f"the model takes {takes}, and got {len(arguments)}")
    return dict(enumerate(arguments))


def conform(
    values: Mapping[int, Any], plans: Sequence[Sequence[Plan]], layout: str | None, current: int = 0
) -> tuple[int, dict[int, NDArray[Any]]]:
    """The index of the shapes that the values fit, and each value ready to store. `plans` is by input, then shape."""
    layouts = layouts_to_try(layout)
    arrays = {position: as_array(value, plans[position][0].name) for position, value in values.items()}
    shape_count = len(plans[0]) if plans else 1
    # Every shape is tried as NHWC before any as NCHW.
    for accepted in (layouts[:1], layouts):
        for index in (current, *range(current), *range(current + 1, shape_count)):
            fitted = {}
            for position, array in arrays.items():
                if (view := fit(array, plans[position][index], accepted)) is None:
                    break
                fitted[position] = view
            else:
                return index, {position: convert(view, plans[position][index]) for position, view in fitted.items()}
    if shape_count > 1:
        raise unlisted([array.shape for array in arrays.values()], plans)
    wrong = next(position for position, array in arrays.items() if fit(array, plans[position][0], layouts) is None)
    raise misfit(arrays[wrong], plans[wrong][0], layout)


def unlisted(given: Sequence[object], plans: Sequence[Sequence[Plan]]) -> InputError:
    listed = "; ".join(" + ".join(str(plan.attr.dims) for plan in row) for row in zip(*plans))
    return InputError(f"the model was not compiled for {' + '.join(map(str, given))}. Its shapes are {listed}")
