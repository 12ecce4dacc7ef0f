"""The cache syncs around a run that the runtime leaves to us. They are worked out once per change of bindings."""

from __future__ import annotations

import mmap
from collections.abc import Iterable

from .._handover.caches import Caches, Range, Step
from ..memory._buffer import Buffer, mapping_of
from ..memory._mapping import CACHE_LINE, Mapping
from .slot import Slot


def before_run(caches: Caches, inputs: list[Slot], scratch: Buffer | None, *, flush: bool) -> list[Step]:
    """`scratch` is given if it must be flushed. Without `flush`, only inputs that the CPU has written are."""
    flushed, refreshed, written = [], [], []
    for slot, where in _ranges(inputs):
        if slot.is_flushed:
            continue
        if cpu_may_read(caches, slot) and (slot.exposed or slot.is_foreign):  # a device may have written it
            refreshed.append(where)
        if slot.zero_copy and flush and not caches.runtime_syncs(where.mapping):
            flushed.append(where)
        if not flush and slot.cpu_wrote:
            written.append(where)
    if scratch is not None:
        flushed.append(Range.of(scratch, scratch.size))
    return caches.steps(flushed + refreshed + written, refreshed)


def cpu_may_read(caches: Caches, slot: Slot) -> bool:
    """Whether a run may read this input through the CPU's cache."""
    plan = slot.plan
    return plan.cpu_may_touch or slot.staged or (plan.is_fused and not caches.traits.reads_pixels_in_place)


def before_device_write(caches: Caches, slot: Slot) -> list[Step]:
    """A line that the CPU left dirty could be written back over the device's data."""
    return caches.steps([_bound_range(slot)])


def after_device_write(caches: Caches, slot: Slot) -> list[Step]:
    where = _bound_range(slot)
    # Invalidating a whole dma-buf may drop what the CPU wrote elsewhere in it.
    return caches.steps([where] if _may_be_shared(slot, where) and caches.syncs_whole(where.mapping) else [], [where])


def after_staging(caches: Caches, inputs: list[Slot]) -> list[Step]:
    """Flush the copies that the NPU reads in place of the user's buffers."""
    return caches.steps(
        where
        for slot, where in _staging_ranges(inputs)
        if (slot.plan.zero_copy or slot.plan.native_stage) and not caches.runtime_syncs(where.mapping)
    )


def before_unstaging(caches: Caches, outputs: list[Slot]) -> list[Step]:
    """Refresh the copies that the NPU wrote in place of the user's buffers."""
    stale = [
        where
        for slot, where in _staging_ranges(outputs)
        if slot.plan.npu_may_write and not caches.runtime_syncs(where.mapping)
    ]
    return caches.steps(stale, stale)


def after_run(caches: Caches, outputs: list[Slot], *, runtime_invalidates: bool) -> list[Step]:
    flushed, invalidated = [], []
    # A tensor that was bound elsewhere has left its own buffer to the user.
    lent = {mapping_of(slot.block) for slot in outputs if slot.block and (slot.is_foreign or slot.staged)}
    for slot, where in _ranges(outputs):
        if not slot.zero_copy and (slot.exposed or slot.is_foreign):  # other devices must see what the CPU wrote
            flushed.append(where)
        if slot.staged or not slot.plan.npu_may_write or (runtime_invalidates and caches.runtime_syncs(where.mapping)):
            continue
        invalidated.append(where)
        # Invalidating may drop what the CPU wrote: as a last layer, or anywhere else in a whole dma-buf.
        if slot.plan.cpu_may_touch or (caches.syncs_whole(where.mapping) and _has_neighbours(slot, where, lent)):
            flushed.append(where)
    return caches.steps(flushed, invalidated)


def _has_neighbours(slot: Slot, where: Range, lent: set[Mapping]) -> bool:
    """Whether its dma-buf may hold more than outputs that only the NPU writes."""
    if slot.block and not slot.is_foreign:
        return where.mapping in lent
    return _may_be_shared(slot, where)


def _may_be_shared(slot: Slot, where: Range) -> bool:
    """The rest of the last page of its own buffer is unused. That of a user's may hold their other slices."""
    spare = where.mapping.size - where.size
    return where.mapping.packed or spare >= (CACHE_LINE if slot.is_foreign else mmap.PAGESIZE)


def _bound_range(slot: Slot) -> Range:
    assert slot.bound_slice is not None
    return Range.of(slot.bound_slice, slot.bound_slice.size)


def _ranges(slots: Iterable[Slot]) -> list[tuple[Slot, Range]]:
    return [(slot, Range.of(slot.bound_slice, slot.plan.storage.size)) for slot in slots if slot.bound_slice]


def _staging_ranges(slots: Iterable[Slot]) -> list[tuple[Slot, Range]]:
    staged = [(slot, slot.staging_buffer) for slot in slots if slot.staged]
    return [(slot, Range.of(buffer, buffer.size)) for slot, buffer in staged if buffer]
