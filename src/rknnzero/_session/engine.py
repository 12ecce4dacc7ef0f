"""A context with all its tensors bound: the state behind a `Session` and its `Tensor`s."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, Callable

from rknnzero_sys import ffi

from .._base.arrays import Array
from .._base.exit import close_at_exit
from .._base.fds import check_spare_fds
from .._base.guard import guarded
from .._base.interrupts import uninterrupted
from .._board.soc import core_count
from .._errors import StateError
from .._handover.caches import Caches, Range, Step
from .._handover.descriptors import Descriptor, Descriptors
from .._named import Named
from .._runtime.calls import failure
from .._runtime.context import Context
from .._runtime.cores import assign_cores
from .._tensors.feeding import by_position, store
from ..memory._buffer import Buffer, may_view_a_buffer, place_of, revoke
from .arrangements import Arrangement, Arrangements
from .binder import Binder
from .copier import Copier
from .foreign import Occupancy, check_memory
from .loading import Loaded
from .placement import fds_to_bind, place_tensors, replacement
from .planning import plan_model
from .route import Route
from .scratch import Scratch
from .slot import Slot
from .syncs import (
    after_device_write,
    after_run,
    after_staging,
    before_device_write,
    before_run,
    before_unstaging,
    cpu_may_read,
)

_UNSHARED = contextlib.nullcontext()


def given_values(arrays: tuple[Any, ...], names: tuple[str, ...], slots: list[Slot]) -> dict[int, Any]:
    bound = {position for position, slot in enumerate(slots) if slot.is_foreign}
    values = by_position(arrays, names, bound)
    for position in sorted(bound):
        if position in values:
            raise StateError(
                f"input {names[position]!r} is still bound to a foreign buffer, which run() will not overwrite. "
                "Call invoke() to use that buffer, or unbind() first"
            )
    return values


class Engine:
    """Everything but `close` and the `guarded` methods is called under `guard.lock`, after `check_open`."""

    takes_shortcuts = True  # whether `Session.run` may write an input without calling `check_open` first

    def __init__(self, loaded: Loaded, *, shares_scratch: bool = True) -> None:
        context = loaded.context
        self.guard = self._guard = context.guard
        self._loaded: Loaded | None = loaded
        self.description = loaded.description
        self.options = loaded.options._replace(allocator=None, operators=None)  # these may refer to the session
        self.backend_name = context.backend.name
        self.inputs: list[Slot] = []
        self.outputs: list[Slot] = []
        self.shape_index = 0
        self.has_results = False
        self.late_steps: list[Step] = []  # what must happen before the CPU reads the outputs
        self._arrangements = Arrangements()  # its current one is true while `_ready` is
        tensors = len(self.description.inputs) + len(self.description.outputs)
        self._descriptors = Descriptors(context, self._arrangements.forget, tensors)
        self._link: Binder | Copier | None = None
        self._scratch: Scratch | None = None
        self._turn: contextlib.AbstractContextManager[object] = _UNSHARED  # held by whoever uses a shared scratch
        self._rknn_run = functools.partial(context.runtime.rknn_run, context.handle, ffi.NULL)
        if loaded.operators:
            self._rknn_run = functools.partial(loaded.operators.raising, self._rknn_run)
        self._ready = False  # whether every slot is bound at `shape_index`, and the steps below are up to date
        self._before: list[Step] = []
        self._after: list[Step] = []
        self._job: Callable[[], int] = self._rknn_run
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

    def values_of(self, arrays: tuple[Any, ...]) -> dict[int, Any]:
        """The arguments of `Session.run`, by the position of their input."""
        return given_values(arrays, self.input_names, self.inputs)

    def shapes_to_prefer(self) -> Sequence[int]:
        """Those that suit the state, if there is one."""
        return ()

    def clear_state(self) -> None:
        """There is none."""

    @guarded
    def run_arrays(self, shape_index: int, arrays: dict[int, Array]) -> Named[Array]:
        """Copy in what `conform` gave, run, and read the outputs."""
        self.check_open()
        self.use_shapes(shape_index)
        if len(arrays) > 1:  # one input's view, given for another, must be read before either is written
            arrays = {
                position: array.copy() if may_view_a_buffer(array) else array for position, array in arrays.items()
            }
        for position, array in arrays.items():
            slot = self.inputs[position]
            self.note_cpu_write(slot)
            store(array, slot.plan, slot.array())
            if not slot.shortcuts and self.takes_shortcuts:
                slot.open_shortcuts()
        return self.run_and_read()

    def write(self, slot: Slot, array: Array) -> None:
        """Replace all of an input with what `conform` gave."""
        self.note_cpu_write(slot)
        store(array, slot.plan, slot.array())

    def run_and_read(self) -> Named[Array]:
        self.run()
        if self.late_steps:
            self.make_readable()
        results = Named([slot.read() for slot in self.outputs])
        results.names = self.output_names
        return results

    def _run_with_steps(self) -> int:
        with self._turn:  # until the outputs are out, since those that are not bound lie in the scratch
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
            self._lose_track(slot)
            if slot.own_buffer is not None:  # that device must see what the CPU wrote, and not be overwritten by it
                for step in self._caches.steps([Range.of(slot.own_buffer, slot.own_buffer.size)]):
                    step()
            slot.exposed, self._ready = True, False

    def note_cpu_write(self, slot: Slot) -> None:
        if slot.is_flushed or slot.is_stale or slot.notes:
            self._lose_track(slot)
        if not slot.cpu_wrote:
            slot.cpu_wrote, self._ready = True, self._ready and self.options.flush_inputs

    def note_device_write(self, slot: Slot) -> None:
        if not slot.is_flushed:
            for step in before_device_write(self._caches, slot):
                step()
            if slot.is_private():
                self._ready, slot.is_flushed = False, True
        slot.is_stale = True

    def end_edit(self, slot: Slot, *, is_private: bool) -> None:
        """Where the CPU can read the input only by asking, the refresh is put off until it does."""
        if slot.is_stale and (not is_private or cpu_may_read(self._caches, slot)):
            self.refresh(slot)

    def refresh(self, slot: Slot) -> None:
        """Let the CPU see what a device wrote in an edit."""
        if slot.is_stale:
            for step in after_device_write(self._caches, slot):
                step()
            slot.is_stale = False

    def _lose_track(self, slot: Slot) -> None:
        """Something other than an edit's device may write next."""
        self.refresh(slot)
        slot.notes = None
        if slot.is_flushed:
            self._ready = slot.is_flushed = False

    def bind(self, slot: Slot, buffer: Buffer, recheck: Step | None = None) -> None:
        if recheck or not self.bind_again(slot, buffer):
            self._bind_anew(slot, buffer, recheck)

    def bind_again(self, slot: Slot, buffer: Buffer) -> bool:
        """Repeat a bind that has passed every check in this arrangement. False, with nothing done, if none has."""
        is_own = buffer is slot.own_buffer
        move = self._arrangements.current.moves.get(place_of(buffer, slot, is_own))
        if move is None or not self._ready or slot.is_stale or slot.is_flushed:
            return False
        target, arriving, first, set_io_mem = move
        leaving = slot.descriptor
        if leaving is None or arriving.root() is None:  # the last: a sweep is about to take it
            return False
        code = None
        try:  # putting off Ctrl-C would cost more than all the rest
            self._ready = False
            self._occupancy.moved.add(slot)
            if first:
                for step in first:
                    step()
            if code := set_io_mem():
                raise failure("rknn_set_io_mem", code, f"for {slot.plan.name!r}")
            leaving.users, arriving.users, slot.descriptor = 0, 1, arriving
            slot.move_to(buffer, arriving.size)
            slot.cpu_wrote, self.has_results = slot.cpu_wrote and is_own, self.has_results and slot.is_input
            self._arrangements.current = target
            self._before, self._after, self._job = target.steps
            self._ready = True
        except BaseException:
            self._mend(slot, buffer if code == 0 else None, leaving, arriving)
            raise
        return True

    @uninterrupted
    def _mend(self, slot: Slot, accepted: Buffer | None, leaving: Descriptor, arriving: Descriptor) -> None:
        """After `bind_again` was cut short: the slot has one buffer or the other, and is bound before the next run."""
        self._ready, leaving.users, arriving.users, slot.descriptor = False, 0, 1, None
        self._descriptors.release(arriving, refused=True)
        if accepted is not None:
            slot.show(accepted, accepted.slice(0, arriving.size))
            slot.forget_views()
            self.has_results = self.has_results and slot.is_input

    @uninterrupted
    def _bind_anew(self, slot: Slot, buffer: Buffer, recheck: Step | None) -> None:
        loaded = self.check_open()
        part = buffer.slice(0, min(buffer.size, slot.bind_size))
        if buffer is not slot.own_buffer:
            check_memory(part, slot, loaded)
            self._occupancy.check_apart(part, slot)
        self._occupancy.moved.add(slot)
        # Lines left dirty by the buffer's last user must not land on the NPU's result.
        flushes = [] if slot.is_input else self._caches.steps([Range.of(part, part.size)])
        for step in flushes:
            step()
        assert self._link is not None
        self._lose_track(slot)
        is_known, self._ready = self._ready and not slot.staged, False
        self._link.attach(slot, part, self.shape_index, is_foreign=buffer is not slot.own_buffer)
        slot.show(buffer, part)
        slot.recheck = recheck
        slot.cpu_wrote = slot.cpu_wrote and not slot.is_foreign
        if not slot.is_input:
            self.has_results = False
        if is_known and self._arrangements.knows_current() and slot.descriptor and not (slot.staged or recheck):
            assert isinstance(self._link, Binder)
            restoring, set_io_mem = self._link.repetition(slot)
            target = Arrangement(([], [], self._prepare_and_run))
            move = target, slot.descriptor, flushes + restoring, set_io_mem
            self._arrangements.follow(place_of(buffer, slot, not slot.is_foreign), move)
            self._before, self._after, self._job = target.steps
            self._ready = True

    def _can_repeat_binds(self) -> bool:
        return self.takes_shortcuts and isinstance(self._link, Binder) and self._link.can_repeat

    def _prepare_and_run(self) -> int:
        reached = self._arrangements.current
        self._prepare()
        self._arrangements.recognize(reached)
        return self._job()

    @uninterrupted
    def renew(self, slot: Slot) -> None:
        """Give the slot fresh memory, and leave the old to the arrays that still show it."""
        old = slot.own_buffer
        assert old is not None
        new = replacement(self.check_open(), old)
        self.refresh(slot)
        new.view()[:] = old.view()
        slot.own_buffer = new
        try:
            self.bind(slot, new)
        except BaseException:
            slot.own_buffer = old
            raise
        slot.leave_block()
        slot.use_shape(self.shape_index)
        slot.cpu_wrote, self._ready = slot.is_input, False
        self._arrangements.forget()
        revoke(old)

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
        self._caches = Caches(context.backend.kernel, context.traits)
        assign_cores(context, options.cores, options.batch_cores, core_count(loaded.soc))
        plans = plan_model(loaded)
        self.inputs = [Slot(shapes, is_input=True) for shapes in plans.inputs]
        self.outputs = [Slot(shapes, is_input=False) for shapes in plans.outputs]
        self.input_plans = plans.inputs  # by input, then by shape
        self.input_names = self.fed_names = tuple(slot.plan.name for slot in self.inputs)
        self.output_names = tuple(slot.plan.name for slot in self.outputs)
        if options.external != "io":  # before the tensors, because setting the scratch undoes their binds
            self._scratch = Scratch(loaded, self._caches, self._descriptors, shared=shares_scratch)
        slots = self.inputs + self.outputs
        place_tensors(loaded, slots)
        self._occupancy = Occupancy(slots, self._scratch.buffer if self._scratch else None)
        check_spare_fds(fds_to_bind(slots), "binding this model's tensors")
        for step in self._caches.steps(
            Range.of(slot.own_buffer, slot.own_buffer.size) for slot in self.outputs if slot.own_buffer
        ):
            step()  # flush the zeros, which the cache could otherwise write back over a result
        self.copying = plans.route is not Route.BOUND
        if plans.route is Route.COPIED:
            self._link = Copier(loaded, slots)
        else:
            self._link = Binder(loaded, slots, self._descriptors, stages_all=self.copying)
        self._prepare()

    def _prepare(self) -> None:
        self.check_open()
        self._ready = False
        assert self._link is not None
        copies_in, copies_out = self._link.prepare(self.shape_index)
        caches, options, scratch = self._caches, self.options, self._scratch
        self._before = [slot.recheck for slot in self.inputs + self.outputs if slot.recheck]
        self._before += before_run(
            caches, self.inputs, scratch.to_flush if scratch else None, flush=options.flush_inputs
        )
        self._before += copies_in + after_staging(caches, self.inputs)
        self._after = before_unstaging(caches, self.outputs) + copies_out
        syncs = after_run(caches, self.outputs, runtime_invalidates=options.flush_outputs)
        if options.flush_outputs:
            self._after += syncs
        else:
            self._after.append(functools.partial(self.late_steps.__setitem__, slice(None), syncs))
        self._turn = (scratch and scratch.lock) or _UNSHARED
        is_bare = not self._before and not self._after and self._turn is _UNSHARED
        self._job = self._rknn_run if is_bare else self._run_with_steps
        if self._can_repeat_binds():
            steps = self._before, self._after, self._job
            self._arrangements.enter(self.inputs + self.outputs, steps, tracks_cpu_writes=not options.flush_inputs)
        self._ready = True

    def _tear_down(self) -> None:
        loaded, self._loaded = self._loaded, None
        self._ready = self.has_results = False
        self._rknn_run = functools.partial(int)  # lets go of the custom operators
        self._before, self._after, self._job = [], [], self._rknn_run
        self.late_steps.clear()
        self._arrangements.forget()
        try:
            self._descriptors.clear()
        finally:
            for slot in self.inputs + self.outputs:
                slot.release()
            self._scratch = self._link = None
            if loaded:
                loaded.context.release()
