"""A context with all its tensors bound: the state behind a `Session` and its `Tensor`s."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Callable

import numpy as np

from rknnzero_sys import ffi

from .._base.arrays import Array
from .._base.exit import close_at_exit
from .._base.guard import guarded
from .._base.interrupts import uninterrupted
from .._base.log import log_warning
from .._board.soc import core_count
from .._errors import StateError
from .._handover.caches import Caches, Range, Step, is_safe_for_tensors
from .._handover.descriptors import Descriptor, Descriptors, check_reachable
from .._handover.regions import region_size
from .._named import Named
from .._runtime.calls import failure
from .._runtime.context import Context
from .._runtime.cores import assign_cores
from .._tensors.feeding import store
from ..memory._allocator import ScratchSharer, shared_scratch
from ..memory._buffer import Buffer, mapping_of
from .foreign import check_apart, check_memory
from .loading import Loaded
from .planning import plan_model
from .shape_switch import ShapeSwitch
from .slot import ANCHOR_OFFSET, Slot, own_size
from .syncs import after_run, before_run

_UNSHARED = contextlib.nullcontext()


class Engine:
    """Everything but `close` and the `guarded` methods is called under `guard.lock`, after `check_open`."""

    takes_shortcuts = True  # whether `Session.run` may write an input without calling `check_open` first

    def __init__(self, loaded: Loaded, *, shares_scratch: bool = True) -> None:
        context = loaded.context
        self.guard = self._guard = context.guard
        self._loaded: Loaded | None = loaded
        self.description = loaded.description
        self.options = loaded.options._replace(allocator=None)
        self.backend_name = context.backend.name
        self.inputs: list[Slot] = []
        self.outputs: list[Slot] = []
        self.shape_index = 0
        self.has_results = False
        self.late_steps: list[Step] = []  # what must happen before the CPU reads the outputs
        self._descriptors = Descriptors(context)
        self._scratch: Buffer | None = None
        self._scratch_lock: threading.RLock | None = None
        self._rknn_run = functools.partial(context.runtime.rknn_run, context.handle, ffi.NULL)
        self._ready = False  # whether every slot is bound at `shape_index`, and the steps below are up to date
        self._before: list[Step] = []
        self._after: list[Step] = []
        self._job: Callable[[], int] = self._rknn_run
        self._switch: ShapeSwitch | None = None
        try:
            with self._guard.lock:
                close_at_exit(self)
                self._set_up(loaded, shares_scratch)
        except BaseException:
            self.close()
            raise
        self._guard.drain()

    @property
    def closed(self) -> bool:
        return self._loaded is None

    def check_open(self) -> Loaded:
        self._guard.check_process()
        if self._loaded is None:
            raise StateError("this session is closed")
        return self._loaded

    def open_context(self) -> Context:
        return self.check_open().context

    def run(self) -> None:
        if not self._ready or self._guard.forked:
            self._prepare()
        self.has_results = False
        if code := self._job():
            raise failure("rknn_run", code)
        self.has_results = True

    @guarded
    def run_arrays(self, shape_index: int, arrays: dict[int, Array]) -> Named[Array]:
        """Copy in what `conform` gave, run, and read the outputs."""
        self.check_open()
        self.use_shapes(shape_index)
        if len(arrays) > 1:  # one input's view, given for another, must be read before either is written
            views = [slot.array() for slot in self.inputs]
            arrays = {
                position: array.copy() if any(np.may_share_memory(array, view) for view in views) else array
                for position, array in arrays.items()
            }
        for position, array in arrays.items():
            slot = self.inputs[position]
            self.note_cpu_write(slot)
            store(array, slot.plan, slot.array())
            if not slot.shortcuts and self.takes_shortcuts:
                slot.open_shortcuts()
        return self.run_and_read()

    def run_and_read(self) -> Named[Array]:
        self.run()
        if self.late_steps:
            self.make_readable()
        results = Named([slot.read() for slot in self.outputs])
        results.names = self.output_names
        return results

    def _run_with_steps(self) -> int:
        with self._scratch_lock or _UNSHARED:
            for step in self._before:
                step()
            code: int = self._rknn_run()
        for step in [] if code else self._after:
            step()
        return code

    def make_readable(self) -> None:
        while self.late_steps:
            self.late_steps[0]()
            del self.late_steps[0]  # after the call, so that a step that fails is tried again

    def expose(self, slot: Slot) -> None:
        """The user has the slot's buffer, so from now on another device may use it."""
        if not slot.exposed:
            if slot.own_buffer is not None:  # that device must see what the CPU wrote, and not be overwritten by it
                for step in self._caches.steps([Range.of(slot.own_buffer, slot.own_buffer.size)]):
                    step()
            slot.exposed, self._ready = True, False

    def note_cpu_write(self, slot: Slot) -> None:
        if not slot.cpu_wrote:
            slot.cpu_wrote, self._ready = True, self._ready and self.options.flush_inputs

    @uninterrupted
    def bind(self, slot: Slot, buffer: Buffer, recheck: Step | None = None) -> None:
        loaded = self.check_open()
        part = buffer.slice(0, min(buffer.size, slot.bind_size))
        if buffer is not slot.own_buffer:
            check_memory(part, slot, loaded)
            check_apart(part, slot, self.inputs, self.outputs, self._scratch)
        if not slot.is_input:  # lines left dirty by the buffer's last user must not land on the NPU's result
            for step in self._caches.steps([Range.of(part, part.size)]):
                step()
        self._attach(slot, part)
        slot.show(buffer, part)
        slot.recheck = recheck
        slot.cpu_wrote = slot.cpu_wrote and not slot.is_foreign
        if not slot.is_input:
            self.has_results = False

    def reset(self) -> None:
        """Go back to the first shapes, with no results to read."""
        self.use_shapes(0)
        self.has_results = False

    def use_shapes(self, index: int) -> None:
        if index != self.shape_index:
            self._change_shapes(index)

    @uninterrupted
    def _change_shapes(self, index: int) -> None:
        self._ready = self.has_results = False
        for slot in self.inputs + self.outputs:
            slot.use_shape(index)
        self.shape_index = index

    def close(self) -> None:
        self._guard.finish(self._tear_down)

    def abandon(self) -> None:
        """Close from a finalizer."""
        self._guard.defer(self._tear_down)

    def _set_up(self, loaded: Loaded, shares_scratch: bool) -> None:
        context, options = loaded.context, loaded.options
        self._caches = Caches(context.backend.kernel, context.version)
        assign_cores(context, options.cores, options.batch_cores, core_count(loaded.soc))
        plans = plan_model(loaded)
        self.inputs = [Slot(shapes, is_input=True) for shapes in plans.inputs]
        self.outputs = [Slot(shapes, is_input=False) for shapes in plans.outputs]
        self.input_plans = plans.inputs  # by input, then by shape
        self.input_names, self.output_names = (tuple(shapes[0].name for shapes in side) for side in plans)
        if self.description.dynamic:
            self._switch = ShapeSwitch(context, plans.inputs)
        if options.external != "io":  # before the tensors, because setting the scratch undoes their binds
            self._place_scratch(loaded, shares_scratch)
        allocator_serves = options.allocator is not None
        for slot in self.inputs + self.outputs:
            size, holder = own_size(slot.plans), f"tensor {slot.plan.name!r}"
            if allocator_serves:
                slot.own_buffer = loaded.borrow(size, holder)
                if not is_safe_for_tensors(slot.own_buffer, context.backend.kernel):
                    slot.own_buffer, allocator_serves = None, False
            slot.own_buffer = slot.own_buffer or loaded.borrow(size, holder, from_runtime=True)
            slot.own_buffer.view()[:] = 0
            slot.use_shape(0)
            slot.show(slot.own_buffer, slot.own_buffer.slice(0, slot.bind_size))
        for step in self._caches.steps(
            Range.of(slot.own_buffer, slot.own_buffer.size) for slot in self.outputs if slot.own_buffer
        ):
            step()  # flush the zeros, which the cache could otherwise write back over a result
        if self._switch and len(plans.outputs[0]) > 1:
            self._anchor_imports()
        self._prepare()

    def _place_scratch(self, loaded: Loaded, shared: bool) -> None:
        context, allocator = loaded.context, loaded.options.allocator
        size = region_size(context.memory_sizes().total_internal_size)
        if shared and isinstance(allocator, ScratchSharer):
            self._scratch, self._scratch_lock = shared_scratch(allocator, size)
            check_reachable(self._scratch, size, loaded.iommu)
        else:
            self._scratch = loaded.borrow(size, "scratch")
        if not self._caches.runtime_can_sync(mapping_of(self._scratch)):
            log_warning(
                "scratch stays in the runtime's own memory: CPU layers sync it in the middle of a run, which needs "
                "a dma-buf on a kernel with partial syncs, or uncached memory"
            )
            self._scratch, self._scratch_lock = loaded.borrow(size, from_runtime=True), None
        with self._scratch_lock or _UNSHARED:
            for step in self._caches.steps([Range.of(self._scratch, size)]):
                step()
            context.call("rknn_set_internal_mem", self._descriptors.acquire(self._scratch, size).pointer)

    @uninterrupted
    def _attach(self, slot: Slot, part: Buffer) -> None:
        """Tell the runtime. If it refuses, the slot keeps its buffer, and is bound to it again before the next run."""
        loaded = self.check_open()
        self._ready = False
        self._select_shape()
        # Batch models ignore a descriptor's offset, and would use the start of the dma-buf.
        misplaced = self.description.batch_size > 1 and part.offset != 0 and part.fd is not None
        staged = misplaced or slot.plan.native_stage is not None
        if staged:
            slot.staging_buffer = slot.staging_buffer or loaded.borrow(slot.bind_size, from_runtime=True)
            part = slot.staging_buffer.slice(0, slot.bind_size)
        self._detach(slot)
        slot.descriptor, slot.staged = self._set_io_mem(slot, part), staged

    def _detach(self, slot: Slot) -> None:
        previous, slot.descriptor = slot.descriptor, None
        if previous:
            self._descriptors.release(previous)

    def _set_io_mem(self, slot: Slot, buffer: Buffer) -> Descriptor:
        descriptor = self._descriptors.acquire(buffer, buffer.size)
        try:
            doing = f"for {slot.plan.name!r}"
            # A batch model's bind reports success if any sample's import worked, and the samples before that one get
            # no memory. A second bind finds the import already made, and so reaches them all.
            for _ in range(2 if self.description.batch_size > 1 else 1):
                self.open_context().call("rknn_set_io_mem", descriptor.pointer, slot.bind_attr(), doing=doing)
        except BaseException:
            self._descriptors.release(descriptor, refused=True)
            raise
        if self._switch and slot.is_input:
            self._switch.note_input_bound(slot.plan)
        return descriptor

    def _select_shape(self) -> None:
        if self._switch and self._switch.current != self.shape_index:
            self._switch_shape(self._switch)

    @uninterrupted
    def _switch_shape(self, switch: ShapeSwitch) -> None:
        # The runtime never lets go of an import whose descriptor was bound under two shapes, and would then take
        # a later buffer at that address for this one.
        for slot in self.inputs + self.outputs:
            self._detach(slot)
        self._descriptors.drop_idle()
        switch.select(self.shape_index)

    def _anchor_imports(self) -> None:
        """Each change of shape destroys the tensors' descriptors. A spare one per buffer saves importing it again."""
        self._select_shape()
        for slot in self.inputs + self.outputs:
            if slot.own_buffer and slot.plan.native_stage is None and self.description.batch_size == 1:
                self._set_io_mem(slot, slot.own_buffer.slice(ANCHOR_OFFSET, slot.bind_size))

    def _prepare(self) -> None:
        self.check_open()
        self._select_shape()
        for slot in self.inputs + self.outputs:
            if slot.descriptor is None:
                assert slot.bound_slice is not None
                self._attach(slot, slot.bound_slice)
        caches, options = self._caches, self.options
        self._before = [slot.recheck for slot in self.inputs + self.outputs if slot.recheck]
        shared, flush = self._scratch_lock is not None, options.flush_inputs
        self._before += before_run(caches, self.inputs, self._scratch, scratch_is_shared=shared, flush=flush)
        self._before += [slot.stage_step() for slot in self.inputs if slot.staged]
        self._after = [slot.stage_step() for slot in self.outputs if slot.staged]
        syncs = after_run(caches, self.outputs, runtime_invalidates=options.flush_outputs)
        if options.flush_outputs:
            self._after += syncs
        else:
            self._after.append(functools.partial(self.late_steps.__setitem__, slice(None), syncs))
        self._job = self._run_with_steps if self._before or self._after or self._scratch_lock else self._rknn_run
        self._ready = True

    def _tear_down(self) -> None:
        loaded, self._loaded = self._loaded, None
        self._ready = self.has_results = False
        self._before, self._after, self._job = [], [], self._rknn_run
        self.late_steps.clear()
        try:
            self._descriptors.clear()
        finally:
            for slot in self.inputs + self.outputs:
                slot.release()
            self._scratch = None
            if loaded:
                loaded.context.release()
