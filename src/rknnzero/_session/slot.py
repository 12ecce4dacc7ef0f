"""One input or output of a context, and the memory that is bound to it."""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable

import numpy as np

from rknnzero_sys import ffi

from .._base.arrays import Array
from .._formats.quantization import quantize_into
from .._handover.descriptors import Descriptor
from .._tensors.plans import Plan
from .._tensors.reading import reader
from ..memory._buffer import Buffer, pin, revoke, unpin

ANCHOR_OFFSET = 128


def own_size(plans: list[Plan]) -> int:
    """What a tensor asks of the allocator. With several shapes, there is room for a second descriptor beside it."""
    return max(plan.preferred_size for plan in plans) + (ANCHOR_OFFSET if len(plans) > 1 else 0)


class Contents:
    """What a tensor's own buffer holds now. Whoever binds that buffer keeps this, and not the tensor's session."""

    def __init__(self, plans: list[Plan]) -> None:
        self.storage = plans[0].storage
        self.can_change = len(plans) > 1


# Of the buffers that came from a tensor, so that binding one to another tensor can be checked in full.
known_contents: weakref.WeakKeyDictionary[Buffer, Contents] = weakref.WeakKeyDictionary()


class Slot:
    """The engine changes it, under the context's lock."""

    def __init__(self, plans: list[Plan], *, is_input: bool) -> None:
        self.plans = plans
        self.plan = plans[0]
        self.is_input = is_input
        self.needed = max(plan.storage.size for plan in plans)
        # One size for every shape, so that a switch needs no new descriptor and no new import.
        self.capacity = max(plan.preferred_size for plan in plans)
        self.own: Buffer | None = None
        self.buffer: Buffer | None = None  # what the user sees: `own`, or a foreign buffer
        self.held: Buffer | None = None  # a handle of ours on the same memory, which the user cannot close
        self.stage: Buffer | None = None  # the runtime's memory, for buffers that it cannot be given directly
        self.staged = False
        self.contents = Contents(plans)
        self.agreement: Callable[[], object] | None = None  # raises if the foreign buffer no longer fits the shape
        self.descriptor: Descriptor | None = None
        self.shared = False  # whether another device may have got hold of `own`
        self.cpu_wrote = False
        self.view: Array | None = None
        self.read: Callable[[], Array] = self._read_first
        # By shape, where `run` may copy an array of the right dtype with no more checks.
        self.shortcuts: dict[tuple[int, ...], Array] = {}
        self._attrs: dict[int, Any] = {}

    @property
    def is_foreign(self) -> bool:
        return self.buffer is not self.own

    @property
    def zero_copy(self) -> bool:
        return self.plan.zero_copy and not self.staged

    def array(self) -> Array:
        if self.view is None:
            assert self.held is not None
            storage = self.plan.storage
            self.view = np.ndarray(storage.shape, storage.dtype, self.held.view(), strides=storage.strides)
            if not self.is_input:  # a line that the CPU dirtied could later be written back over the NPU's result
                self.view.flags.writeable = False
        return self.view

    def show(self, buffer: Buffer | None, held: Buffer | None) -> None:
        if self.buffer is not None and self.is_foreign:
            unpin(self.buffer, self)
        if buffer is not None:
            pin(buffer, self)
        self.buffer, self.held = buffer, held
        self._forget_views()

    def use_shape(self, index: int) -> None:
        self.plan = self.plans[index]
        self._forget_views()
        self.contents.storage = self.plan.storage
        if self.own is not None:
            known_contents[self.own] = self.contents

    def bind_attr(self) -> Any:
        """The `rknn_tensor_attr` for `rknn_set_io_mem`. A copy each time, since the runtime may write to it."""
        plan = self.plan
        if id(plan) not in self._attrs:
            attr, storage = plan.attr, plan.native_stage or plan.storage
            self._attrs[id(plan)] = ffi.new(
                "rknn_tensor_attr *",
                {
                    "index": attr.position,
                    "name": attr.name.encode(),
                    "n_dims": len(storage.shape),
                    "dims": storage.shape,
                    "n_elems": int(np.prod(storage.shape)),
                    "size": int(np.prod(storage.shape)) * storage.dtype.itemsize,
                    "size_with_stride": storage.size,
                    "w_stride": attr.w_stride,
                    "type": plan.bind_type,
                    "fmt": plan.bind_fmt,
                    "pass_through": plan.pass_through,
                    "qnt_type": attr.qnt_type,
                    "fl": attr.fl,
                    "zp": attr.zp,
                    "scale": attr.scale,
                },
            )
        return ffi.new("rknn_tensor_attr *", self._attrs[id(plan)][0])

    def stage_step(self) -> Callable[[], object]:
        """The copy between the buffer that the user sees and the one that the runtime was given."""
        assert self.held is not None
        assert self.stage is not None
        if native := self.plan.native_stage:
            return functools.partial(
                quantize_into, self.stage.view(native.dtype, native.shape), self.array(), native.quantization
            )
        shown, stage = (buffer.view(np.uint8, self.plan.storage.size) for buffer in (self.held, self.stage))
        return functools.partial(np.copyto, *((stage, shown) if self.is_input else (shown, stage)))

    def open_shortcuts(self) -> None:
        plan, view = self.plan, self.array()
        needs_nan_check = plan.quantization and view.dtype.kind == "f"
        if plan.storage.layout == plan.logical_layout and not needs_nan_check:
            self.shortcuts = {view.shape: view, **({view.shape[1:]: view} if view.shape[:1] == (1,) else {})}

    def _read_first(self) -> Array:
        self.read = reader(self.array(), self.plan)
        return self.read()

    def _forget_views(self) -> None:
        self.view, self.read, self.shortcuts = None, self._read_first, {}

    def release(self) -> None:
        self.show(None, None)
        for buffer in (self.own, self.stage):
            if buffer is not None:
                revoke(buffer)  # another session may have it bound
        self.own = self.stage = self.descriptor = self.agreement = None
