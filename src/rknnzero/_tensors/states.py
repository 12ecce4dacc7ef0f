"""Outputs that feed inputs: which pairs can match, how such an input is bound, and the copies between the two."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import numpy as np

from .._base.arrays import Array
from .._errors import InputError, UnsupportedError
from .._formats.attr import Attr
from .._formats.description import TensorDescription
from .feeding import relayout
from .plans import NATIVE, Plan, plan_input

# A swap costs two binds, and the runtime's descriptors for them. Below this many bytes a copy costs less.
LEAST_SWAPPED = 1 << 20


def state_pairs(state: Mapping[str, str] | None, inputs: Sequence[str], outputs: Sequence[str]) -> dict[int, int]:
    """The position of the output that feeds each input."""
    for pair in (state or {}).items():
        for name, side, names in zip(pair, ("input", "output"), (inputs, outputs)):
            if name not in names:
                raise InputError(
                    f"state maps inputs to outputs, and there is no {side} {name!r}. "
                    f"The {side}s are {', '.join(map(repr, names))}"
                )
    return {inputs.index(name): outputs.index(source) for name, source in (state or {}).items()}


def plan_state(
    shapes: Sequence[tuple[Attr, Attr]],
    described: TensorDescription | None,
    source: Attr,
    may_be_native: Callable[[Plan], bool],
) -> list[Plan]:
    """`shapes` are the input's attributes and native attributes at each shape. `source` is its output.

    It takes the output's stored values only where the runtime's conversion would give just those back. Otherwise the
    runtime converts real numbers, so either way the result is that of feeding the state by hand.
    """

    def planned(dtype: str | None) -> list[Plan]:
        return [plan_input(attr, native, described, dtype)._replace(is_state=True) for attr, native in shapes]

    if _numbers(shapes[0][0]) == _numbers(source) and described and _is_unchanged(described):
        with contextlib.suppress(UnsupportedError):  # a native layout that is not known to work
            plans = planned(NATIVE)
            if all(may_be_native(plan) and not plan.has_padded_rows for plan in plans):
                return plans
    plans = planned(None)
    return plans if plans[0].is_integer else planned("float32")


def _numbers(attr: Attr) -> tuple[Any, ...]:
    return attr.type, attr.qnt_type, attr.fl, attr.zp, attr.scale


def _is_unchanged(described: TensorDescription) -> bool:
    """Whether the file says that an input's raw values are the model's own. Old toolkits do not say."""
    came_quantised = described.scale is not None and described.source_dtype in ("int8", "uint8")
    return set(described.mean or ()) == {0} and set(described.std or ()) == {1} and not came_quantised


def check_pair(target: Sequence[Plan], source: Sequence[Plan]) -> None:
    for taken, given in zip(target, source):
        pair = f"output {given.name!r} cannot be the state of input {taken.name!r}"
        if taken.graph_shape != given.graph_shape:
            raise InputError(f"{pair}: it has the shape {given.graph_shape}, and the input {taken.graph_shape}")
        values = given.storage.dtype if given.is_integer else np.dtype(np.float32)
        if taken.is_integer and not np.can_cast(values, taken.storage.dtype):
            raise InputError(f"{pair}: it gives {values}, which the input's {taken.storage.dtype} cannot hold")


def as_input(values: Array, source: Plan, target: Plan) -> Array:
    """An output's values, with the input's axes."""
    given, wanted = ("NHWC" if plan.logical_layout == "NHWC" else "NCHW" for plan in (source, target))
    return relayout(values, given, wanted)


def swapping(target: Plan, source: Plan) -> tuple[list[Plan], list[Plan]]:
    """A static model's pair, marked if it is to swap buffers."""
    storage = target.storage
    # An output's spare channels hold junk, and a NaN among them would spread.
    has_spare = storage.layout == "NC1HWC2" and storage.shape[1] * storage.shape[4] != target.graph_shape[1]
    agree = storage == source.storage and target.zero_copy and source.zero_copy
    if agree and not has_spare and storage.size >= LEAST_SWAPPED:
        size = max(target.preferred_size, source.preferred_size)
        target, source = (plan._replace(swaps=True, preferred_size=size) for plan in (target, source))
    return [target], [source]


def direct_copies(target: Array, taken: Plan, source: Array, given: Plan) -> list[tuple[Array, Array]] | None:
    """Views to copy into and from, between two tensors' stored values. None if these need converting."""
    layouts = taken.storage.layout, given.storage.layout
    blocks = {array.shape[4] for array, layout in zip((target, source), layouts) if layout == "NC1HWC2"}
    same_numbers = taken.storage.quantization == given.storage.quantization and np.can_cast(source.dtype, target.dtype)
    may_refuse = taken.quantization and target.dtype.kind == "f"  # a NaN
    if not same_numbers or may_refuse or len(blocks) > 1:
        return None
    if len(taken.attr.dims) != 4:
        return [(target, source)]
    channels = taken.graph_shape[1]
    block = blocks.pop() if blocks else channels
    parts = (_by_blocks(array, layout, channels, block) for array, layout in zip((target, source), layouts))
    return [(into, out_of) for into, out_of in zip(*parts) if into.size]


def _by_blocks(array: Array, layout: str, channels: int, block: int) -> tuple[Array, Array]:
    """Views in NC1HWC2 order: of the whole blocks of channels, and of the channels left over."""
    whole, rest = divmod(channels, block)
    if layout == "NC1HWC2":
        return array[:, :whole], array[:, whole : whole + 1, :, :, :rest]
    pixels = relayout(array, "NHWC" if layout == "NHWC" else "NCHW", "NHWC")
    split = pixels[..., : whole * block].reshape(*pixels.shape[:3], whole, block)  # splitting an axis never copies
    return split.transpose(0, 3, 1, 2, 4), pixels[:, np.newaxis, :, :, whole * block :]
