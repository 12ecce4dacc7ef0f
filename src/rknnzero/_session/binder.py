"""The zero-copy way between a session's buffers and the runtime: `rknn_set_io_mem`."""

from __future__ import annotations

import functools
from typing import Callable

from rknnzero_sys import ffi

from .._base.interrupts import uninterrupted
from .._handover.caches import Step
from .._handover.descriptors import Descriptor, Descriptors
from ..memory._buffer import Buffer
from .loading import Loaded
from .shape_switch import ShapeSwitch
from .slot import ANCHOR_OFFSET, Slot, has_anchor


class Binder:
    """Used under the context's lock. With `stages_all`, the runtime gets only copies in its own memory."""

    def __init__(self, loaded: Loaded, slots: list[Slot], descriptors: Descriptors, *, stages_all: bool) -> None:
        self._loaded = loaded
        self._slots = slots
        self._descriptors = descriptors
        self._stages_all = stages_all
        self._is_batch = loaded.description.batch_size > 1
        self.can_repeat = not (self._is_batch or loaded.description.dynamic)  # whether a bind is one call
        self._writes_attrs = False  # whether `rknn_set_io_mem` has been seen to change its argument
        inputs = [slot.plans for slot in slots if slot.is_input]
        self._switch = ShapeSwitch(loaded.context, inputs) if loaded.description.dynamic else None
        self._anchor_imports()

    @uninterrupted
    def attach(self, slot: Slot, part: Buffer, shape_index: int, *, is_foreign: bool) -> None:
        """Tell the runtime. If it refuses, the slot keeps its buffer, and is bound to it again before the next run."""
        self._select_shape(shape_index)
        staged = self._needs_staging(slot, part, is_foreign)
        if staged:
            slot.staging_buffer = slot.staging_buffer or self._loaded.borrow(slot.bind_size, from_runtime=True)
            part = slot.staging_buffer.slice(0, slot.bind_size)
        self._detach(slot)
        slot.descriptor, slot.staged = self._set_io_mem(slot, part), staged

    def prepare(self, shape_index: int) -> tuple[list[Step], list[Step]]:
        """Bind whatever is not bound, and give the copies to make before and after a run."""
        self._select_shape(shape_index)
        for slot in self._slots:
            if slot.descriptor is None:
                assert slot.bound_slice is not None
                self.attach(slot, slot.bound_slice, shape_index, is_foreign=slot.is_foreign)
        staged = [slot for slot in self._slots if slot.staged]
        before = [slot.stage_step() for slot in staged if slot.is_input]
        return before, [slot.stage_step() for slot in staged if not slot.is_input]

    def repetition(self, slot: Slot) -> tuple[list[Step], Callable[[], int]]:
        """The call that tells the runtime of the slot's descriptor again, and the steps that undo what it wrote."""
        assert slot.descriptor is not None
        context, attr = self._loaded.context, slot.bind_attr()
        restoring: list[Step] = [functools.partial(attr.__setitem__, 0, slot.bind_attr()[0])]
        call = functools.partial(context.runtime.rknn_set_io_mem, context.handle, slot.descriptor.pointer, attr)
        return restoring if self._writes_attrs else [], call

    def exchange(self, first: Slot, second: Slot) -> None:
        """Give each the other's own buffer, for `prepare` to bind."""
        for slot, buffer in ((first, second.own_buffer), (second, first.own_buffer)):
            assert buffer is not None
            self._detach(slot)
            slot.take(buffer)

    def _needs_staging(self, slot: Slot, part: Buffer, is_foreign: bool) -> bool:
        return (
            self._stages_all
            or slot.plan.native_stage is not None
            # Batch models ignore a descriptor's offset, and would use the start of the dma-buf.
            or (self._is_batch and part.offset != 0 and part.fd is not None)
            # The user vouches only for `nbytes`.
            or (is_foreign and any(plan.may_overrun for plan in slot.plans))
            or self._descriptors.serves_another(part, slot.plan.name)
            or (self._is_batch and not self._descriptors.reserve(part, slot.plan.name))
        )

    def _detach(self, slot: Slot) -> None:
        previous, slot.descriptor = slot.descriptor, None
        if previous:
            self._descriptors.release(previous)

    def _set_io_mem(self, slot: Slot, buffer: Buffer) -> Descriptor:
        plan = slot.plan
        # Runtime 1.6.0 fails a run if a dynamic model's output has more than its shape needs.
        size = min(buffer.size, plan.preferred_size) if self._switch and not slot.is_input else buffer.size
        if slot.is_input and plan.is_copied_verbatim:  # and it copies all of such an input's memory into its own
            size = plan.storage.size
        descriptor = self._descriptors.acquire(buffer, size, plan.name)
        try:
            doing = f"for {plan.name!r}"
            # A batch model's bind reports success if any sample's import worked, and the samples before that one get
            # no memory. A second bind finds the import already made, and so reaches them all.
            for _ in range(2 if self._is_batch else 1):
                self._loaded.context.call("rknn_set_io_mem", descriptor.pointer, attr := slot.bind_attr(), doing=doing)
                self._writes_attrs = self._writes_attrs or ffi.buffer(attr) != ffi.buffer(slot.bind_attr())
        except BaseException:
            self._descriptors.release(descriptor, refused=True)
            raise
        if self._switch and slot.is_input:
            self._switch.note_input_bound(plan)
        return descriptor

    def _select_shape(self, index: int) -> None:
        if self._switch and self._switch.current != index:
            self._switch_shape(self._switch, index)

    @uninterrupted
    def _switch_shape(self, switch: ShapeSwitch, index: int) -> None:
        # The runtime never lets go of an import whose descriptor was bound under two shapes, and would then take
        # a later buffer at that address for this one.
        for slot in self._slots:
            self._detach(slot)
        self._descriptors.drop_idle()
        switch.select(index)

    def _anchor_imports(self) -> None:
        """A change of shape or a swap destroys descriptors. A spare one per buffer saves importing it again."""
        self._select_shape(0)
        for slot in self._slots:
            if has_anchor(slot.plans) and slot.own_buffer and slot.plan.native_stage is None and not self._is_batch:
                self._set_io_mem(slot, slot.own_buffer.slice(ANCHOR_OFFSET, slot.bind_size))
