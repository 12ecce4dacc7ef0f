"""The copying way between a session's buffers and the runtime: `rknn_inputs_set` and `rknn_outputs_get`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._base.arrays import Array
from .._formats.quantization import quantize_into
from .._handover.caches import Step
from .._runtime.context import Context
from ..memory._buffer import Buffer
from .loading import Loaded
from .shape_switch import ShapeSwitch
from .slot import Slot


class Copier:
    """It does a `Binder`'s job, and binds nothing: a context that has copied must never bind."""

    def __init__(self, loaded: Loaded, slots: list[Slot]) -> None:
        self._context = loaded.context
        self._inputs = [slot for slot in slots if slot.is_input]
        self._outputs = [slot for slot in slots if not slot.is_input]
        plans = [slot.plans for slot in self._inputs]
        self._switch = ShapeSwitch(loaded.context, plans) if loaded.description.dynamic else None
        for slot in slots:
            slot.staged = True

    def attach(self, slot: Slot, part: Buffer, shape_index: int, *, is_foreign: bool) -> None:
        """The runtime learns of the buffer at each run."""

    def prepare(self, shape_index: int) -> tuple[list[Step], list[Step]]:
        """The copies to make before and after a run."""
        if self._switch and self._switch.current != shape_index:
            self._switch.select(shape_index)
        before: list[Step] = []
        given = [_as_the_runtime_takes(slot, before) for slot in self._inputs]
        inputs = ffi.new("rknn_input[]", len(given))
        for entry, slot, array in zip(inputs, self._inputs, given):
            plan = slot.plan
            entry.index, entry.buf, entry.size = plan.attr.position, _address(array), array.nbytes
            entry.type, entry.fmt, entry.pass_through = plan.bind_type, plan.bind_fmt, plan.pass_through
        taken = [slot.array() for slot in self._outputs]
        outputs = ffi.new("rknn_output[]", len(taken))
        for entry, slot, array in zip(outputs, self._outputs, taken):
            entry.index, entry.buf, entry.size = slot.plan.attr.position, _address(array), array.nbytes
            entry.is_prealloc, entry.want_float = True, slot.plan.bind_type == c.RKNN_TENSOR_FLOAT32
        before.append(functools.partial(_set_inputs, self._context, inputs, given))
        return before, [functools.partial(_get_outputs, self._context, outputs, taken)]


def _as_the_runtime_takes(slot: Slot, steps: list[Step]) -> Array:
    """The input's bytes, or a copy that an added step keeps up to date."""
    plan, view = slot.plan, slot.array()
    if native := plan.native_stage:
        copy = np.empty(native.shape, native.dtype)
        steps.append(functools.partial(quantize_into, copy, view, native.quantization))
        return copy
    if plan.pass_through or view.flags.c_contiguous:  # native rows keep their padding
        assert slot.bound_slice is not None
        return slot.bound_slice.view(np.uint8, plan.storage.size)
    copy = np.empty(view.shape, view.dtype)
    steps.append(functools.partial(np.copyto, copy, view))
    return copy


def _address(array: Array) -> Any:
    return ffi.cast("void *", array.ctypes.data)


def _set_inputs(context: Context, inputs: Any, _kept_alive: list[Array]) -> None:
    context.call("rknn_inputs_set", len(inputs), inputs)


def _get_outputs(context: Context, outputs: Any, _kept_alive: list[Array]) -> None:
    context.call("rknn_outputs_get", len(outputs), outputs, ffi.NULL)
    context.call("rknn_outputs_release", len(outputs), outputs)
