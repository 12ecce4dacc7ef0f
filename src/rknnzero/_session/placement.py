"""Where a session's tensors lie. Each dma-buf costs an fd, so the tensors of a model that has many share a few."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence

import numpy as np

from .._errors import AllocationError
from .._handover.caches import is_safe_for_tensors
from .._handover.regions import region_size
from ..memory._adaptors import LimitAllocator
from ..memory._allocator import source_of_tensors, upstream_of
from ..memory._buffer import Buffer, mapping_of, pin
from ..memory._caching import CachingAllocator
from ..memory._heaps import Source
from .loading import Loaded
from .slot import Slot, own_size

_MOST_APART = 4


def place_tensors(loaded: Loaded, slots: Sequence[Slot]) -> None:
    """Give each slot its own buffer, full of zeros."""
    kernel, allocator = loaded.context.backend.kernel, loaded.options.allocator
    # A batch model ignores offsets.
    may_pack = len(slots) > _MOST_APART and loaded.description.batch_size == 1
    served = 0
    if allocator is not None:
        for group in _groups(slots, packed=may_pack and _maps_each_request(source_of_tensors(allocator))):
            block = _borrow(loaded, group, from_runtime=False)
            if not is_safe_for_tensors(block, kernel):
                break
            _share_out(block, group)
            served += len(group)
    if served < len(slots):
        for group in _groups([slot for slot in slots if slot.own_buffer is None], packed=may_pack):
            _share_out(_borrow(loaded, group, from_runtime=True), group)


def replacement(loaded: Loaded, old: Buffer) -> Buffer:
    """Memory like a tensor's own, in a buffer apart."""
    holder = "a tensor whose view an earlier call kept"
    if not mapping_of(old).made_by_runtime:
        with contextlib.suppress(AllocationError):  # an arena may have been sized exactly
            return loaded.borrow(old.size, holder)
    return loaded.borrow(old.size, holder, from_runtime=True)


def fds_to_bind(slots: Sequence[Slot]) -> int:
    """The most that the runtime takes: some for each dma-buf, and for its own copy of each tensor."""
    return 8 + 2 * len({mapping_of(slot.own_buffer) for slot in slots if slot.own_buffer})


def _maps_each_request(allocator: object) -> bool:
    """Other allocators hand out parts already, or have rules of their own for each buffer."""
    while isinstance(allocator, (LimitAllocator, CachingAllocator)):
        allocator = upstream_of(allocator)
    return isinstance(allocator, Source)


def _groups(slots: Sequence[Slot], *, packed: bool) -> list[list[Slot]]:
    """Tensors share a block only if they need the same cache syncs, since each sync covers the whole block."""
    groups: dict[Hashable, list[Slot]] = {}
    for slot in slots:
        # RGA takes no offset, so a picture starts its own dma-buf.
        is_picture = slot.is_input and slot.plan.takes_pixels and slot.plan.storage.dtype == np.uint8
        apart = not packed or is_picture or slot.plan.swaps
        groups.setdefault(slot if apart else (slot.is_input, slot.plan.cpu_may_touch), []).append(slot)
    return list(groups.values())


def _borrow(loaded: Loaded, group: list[Slot], *, from_runtime: bool) -> Buffer:
    holder = f"tensor {group[0].plan.name!r}" + (f" and {len(group) - 1} more" if group[1:] else "")
    return loaded.borrow(sum(region_size(own_size(slot.plans)) for slot in group), holder, from_runtime=from_runtime)


def _share_out(block: Buffer, group: list[Slot]) -> None:
    block.view()[:] = 0
    offset = 0
    for slot in group:
        size = region_size(own_size(slot.plans))
        slot.take(block.slice(offset, size) if group[1:] else block)
        offset += size
        if group[1:]:
            slot.block = block
            pin(block, slot)  # so that its allocator knows that it is in use
            mapping_of(block).packed = True
