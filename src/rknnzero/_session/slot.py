"""One input or output of a context, and the memory that is bound to it."""

from __future__ import annotations

import functools
import math
import weakref
from typing import Any, Callable

import numpy as np

from rknnzero_sys import ffi

from .._base.arrays import Array
from .._formats.quantization import quantize_into
from .._handover.descriptors import Descriptor
from .._tensors.cells import Cells
from .._tensors.plans import Plan
from .._tensors.reading import reader
from ..memory._buffer import Buffer, move_binding, pin, revoke, set_label, unpin

ANCHOR_OFFSET = 128  # where the descriptor of `Binder._anchor_imports` starts in a tensor's own buffer


def own_size(plans: list[Plan]) -> int:
    """What a tensor asks of the allocator. Some need room for an anchor too."""
    return max(plan.preferred_size for plan in plans) + (ANCHOR_OFFSET if has_anchor(plans) else 0)


def has_anchor(plans: list[Plan]) -> bool:
    """Whether its descriptor is made anew now and then: at a change of shape, or at a swap."""
    return len(plans) > 1 or plans[0].swaps


class Contents:
    """What a tensor's own buffer holds now. Whoever binds that buffer keeps this, and not the tensor's session.

    It is the buffer's label, so that a bind to another tensor can be checked in full.
    """

    def __init__(self, plans: list[Plan]) -> None:
        self.storage = plans[0].storage
        self.can_change = len(plans) > 1


class Slot:
    """Only the engine changes a slot, under the context's lock."""

    def __init__(self, plans: list[Plan], *, is_input: bool) -> None:
        self.plans = plans
        self.plan = plans[0]
        self.is_input = is_input
        self.least_size = max(plan.storage.size for plan in plans)
        # One size for every shape, so that a switch needs no new descriptor and no new import.
        self.bind_size = max(plan.preferred_size for plan in plans)
        self.own_buffer: Buffer | None = None  # what the session allocated for it
        self.block: Buffer | None = None  # what `own_buffer` is a part of, if it shares that with other tensors
        self.users_buffer: Buffer | None = None  # what `Tensor.buffer` gives: `own_buffer`, or a foreign one
        self.bound_slice: Buffer | None = None  # our own slice of `users_buffer`, which the user cannot close
        self.staging_buffer: Buffer | None = None  # bound in its place where the runtime cannot use it directly
        self.staged = False  # whether each run copies it: through `staging_buffer`, or by the copying calls
        self.contents = Contents(plans)
        self.recheck: Callable[[], object] | None = None  # raises if the foreign buffer no longer fits the shape
        self.descriptor: Descriptor | None = None
        self.exposed = False  # whether another device may have got hold of `own_buffer`
        self.was_viewed = False  # whether a user has ever taken its `array`
        self.cpu_wrote = False
        self.is_flushed = False  # an edit flushed it for a device, and the CPU cannot have written since
        self.is_stale = False  # a device wrote it in an edit, and the CPU's cache has not been told
        self.notes: tuple[object, dict[Any, Any]] | None = None  # the last edit's, while nothing else has written
        self._lent: Array | None = None
        self._lent_memory: list[weakref.ref[Array]] = []  # each stays while the user has a view of it
        self.view: Array | None = None
        self.cells: Cells | None = None  # as last asked for
        self.read: Callable[[], Array] = self._read_first
        # By an array's shape, the view that `run` may copy it into with no check but of its dtype.
        self.shortcuts: dict[tuple[int, ...], Array] = {}
        self._attrs: dict[int, Any] = {}

    @property
    def is_foreign(self) -> bool:
        return self.users_buffer is not self.own_buffer

    @property
    def zero_copy(self) -> bool:
        return self.plan.zero_copy and not self.staged

    def array(self) -> Array:
        if self.view is None:
            assert self.bound_slice is not None
            storage = self.plan.storage
            memory = self.bound_slice.__array__()  # `view` would check its arguments again after every bind
            self.view = np.ndarray(storage.shape, storage.dtype, memory, strides=storage.strides)
            if not self.is_input:  # a line that the CPU dirtied could later be written back over the NPU's result
                self.view.flags.writeable = False
        return self.view

    def lend(self) -> Array:
        """As `array`, for a user who may keep it and write through it later."""
        if self._lent is None:
            view: Any = self.array()
            memory = np.asarray(view.base.data)  # over a memoryview, so that it is the base of all the user's views
            self._lent_memory.append(weakref.ref(memory, self._lent_memory.remove))
            self._lent = np.ndarray(view.shape, view.dtype, memory, 0, view.strides)
        return self._lent

    def is_private(self) -> bool:
        """Whether nobody can write to it but through the engine."""
        self._lent = None
        return not (self.exposed or self._lent_memory or self.is_foreign)

    def take(self, own_buffer: Buffer) -> None:
        self.own_buffer = own_buffer
        self.use_shape(0)
        self.show(own_buffer, own_buffer.slice(0, self.bind_size))

    def show(self, buffer: Buffer | None, bound_slice: Buffer | None) -> None:
        if self.users_buffer is not None and self.users_buffer is not self.own_buffer:
            unpin(self.users_buffer, self)
        if buffer is not None:
            pin(buffer, self)
        self.users_buffer, self.bound_slice = buffer, bound_slice
        self.forget_views()

    def move_to(self, buffer: Buffer, size: int) -> None:
        """As `show`, with the slice that it has."""
        assert self.bound_slice is not None
        foreign = None if self.users_buffer is self.own_buffer else self.users_buffer
        move_binding(self, self.bound_slice, foreign, buffer, size)
        self.users_buffer = buffer
        if self.view is not None or self._lent is not None or self.notes:
            self.forget_views()

    def use_shape(self, index: int) -> None:
        self.plan = self.plans[index]
        self.forget_views()
        self.contents.storage = self.plan.storage
        if self.own_buffer is not None:
            set_label(self.own_buffer, self.contents)

    def bind_attr(self) -> Any:
        """The `rknn_tensor_attr` for `rknn_set_io_mem`. A copy each time, since the runtime may write to it."""
        plan = self.plan
        if id(plan) not in self._attrs:
            attr, storage = plan.attr, plan.native_stage or plan.storage
            fields = {
                **{name: getattr(attr, name) for name in ("w_stride", "qnt_type", "fl", "zp", "scale")},
                "index": attr.position,
                "name": attr.name.encode(),
                "n_dims": len(storage.shape),
                "dims": storage.shape,
                "n_elems": math.prod(storage.shape),
                "size": math.prod(storage.shape) * storage.dtype.itemsize,
                "size_with_stride": storage.size,
                "type": plan.bind_type,
                "fmt": plan.bind_fmt,
                "pass_through": plan.pass_through,
            }
            self._attrs[id(plan)] = ffi.new("rknn_tensor_attr *", fields)
        return ffi.new("rknn_tensor_attr *", self._attrs[id(plan)][0])

    def stage_step(self) -> Callable[[], object]:
        """The copy between the buffer that the user sees and the one that the runtime was given."""
        shown, stage = self.bound_slice, self.staging_buffer
        assert shown is not None
        assert stage is not None
        if native := self.plan.native_stage:
            target = stage.view(native.dtype, native.shape)
            return functools.partial(quantize_into, target, self.array(), native.quantization)
        views = stage.view(np.uint8, self.plan.storage.size), shown.view(np.uint8, self.plan.storage.size)
        return functools.partial(np.copyto, *(views if self.is_input else (views[1], views[0])))

    def open_shortcuts(self) -> None:
        plan, view = self.plan, self.array()
        needs_nan_check = plan.quantization and view.dtype.kind == "f"
        if plan.storage.layout == plan.logical_layout and not needs_nan_check:
            self.shortcuts = {view.shape: view, **({view.shape[1:]: view} if view.shape[:1] == (1,) else {})}

    def _read_first(self) -> Array:
        self.read = reader(self.array(), self.plan)
        return self.read()

    def forget_views(self) -> None:
        self.view, self.read, self.shortcuts = None, self._read_first, {}
        self._lent = self.notes = None

    def leave_block(self) -> None:
        if self.block is not None:
            unpin(self.block, self)
        self.block = None

    def release(self) -> None:
        self.show(None, None)
        for buffer in (self.own_buffer, self.staging_buffer):
            if buffer is not None:
                revoke(buffer)  # another session may have it bound
        self.leave_block()
        self.own_buffer = self.staging_buffer = self.descriptor = self.recheck = None
