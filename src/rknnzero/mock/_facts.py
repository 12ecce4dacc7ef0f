"""What a user can say of a model where its file is silent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError
from .._formats.description import ModelDescription, TensorDescription
from ._tensor import STORED_TYPES

_FIELDS = ("dtype", "scale", "zero_point", "mean", "std", "layout")


class Facts(NamedTuple):
    description: ModelDescription
    on_cpu: frozenset[str] = frozenset()
    weightless: bool = False
    scaled: frozenset[str] = frozenset()  # The tensors whose scale the user gave.
    graph: str | None = None


def complete(model: ModelDescription, tensors: Mapping[str, Mapping[str, Any]] | None, on_cpu: Sequence[str]) -> Facts:
    tensors = {} if tensors is None else tensors
    if not isinstance(tensors, Mapping) or not all(isinstance(fields, Mapping) for fields in tensors.values()):
        raise InputError("`tensors` maps names to dicts, as in {'image': {'mean': 0, 'std': 255}}.")
    if not isinstance(on_cpu, (list, tuple, set, frozenset)):
        raise InputError(f"`on_cpu` is a list of tensor names, not {on_cpu!r}.")
    names = [tensor.name for tensor in model.inputs + model.outputs]
    if unknown := [name for name in (*tensors, *on_cpu) if name not in names]:
        raise InputError(f"The model has no tensor {unknown[0]!r}. It has: {', '.join(names)}.")
    inputs, outputs = (
        tuple(completed(tensor, tensors.get(tensor.name, {})) for tensor in side)
        for side in (model.inputs, model.outputs)
    )
    scaled = frozenset(name for name, fields in tensors.items() if "scale" in fields)
    return Facts(model._replace(inputs=inputs, outputs=outputs), frozenset(on_cpu), scaled=scaled)


def completed(tensor: TensorDescription, fields: Mapping[str, Any]) -> TensorDescription:
    for field in sorted(fields, key=lambda field: field != "layout"):  # The layout says how many channels there are.
        if field not in _FIELDS:
            raise InputError(f"A tensor has no field {field!r}. Use: {', '.join(_FIELDS)}.")
        try:
            tensor = tensor._replace(**{field: _parsed(tensor, field, fields[field])})
        except (TypeError, ValueError) as error:
            raise InputError(f"{fields[field]!r} cannot be the {field} of {tensor.name!r}: {error}.") from None
    return tensor


def _parsed(tensor: TensorDescription, field: str, value: Any) -> Any:
    if field == "dtype":
        name = value if isinstance(value, str) and value in STORED_TYPES else np.dtype(value).name
        if name not in STORED_TYPES:
            raise ValueError(f"use one of {', '.join(STORED_TYPES)}")
        return name
    if field == "layout":
        if value not in ("NCHW", "NHWC") or len(tensor.shape) != 4:
            raise ValueError("a 4-D tensor is NCHW or NHWC, and others have none")
        return value
    numbers = np.array(value, np.float64, ndmin=1)
    if not np.isfinite(numbers).all() or (field in ("scale", "std") and not (numbers > 0).all()):
        raise ValueError("it must be finite, and a scale or std positive")
    if field == "scale":
        return numbers.item()
    if field == "zero_point":
        if numbers.item() % 1 or abs(numbers.item()) > 1 << 15:
            raise ValueError("it must be a value of the tensor's type")
        return int(numbers.item())
    channels = tensor.shape[3] if tensor.layout == "NHWC" else (*tensor.shape, 1, 1)[1]
    if numbers.shape not in ((1,), (channels,)):
        raise ValueError(f"give one number, or one for each of the {channels} channels")
    return tuple(numbers.tolist())
