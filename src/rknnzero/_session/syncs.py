"""The cache syncs around a run that the runtime leaves to us. They are worked out once per change of bindings."""

from __future__ import annotations

from collections.abc import Iterable

from .._handover.caches import Caches, Range, Step
from ..memory._buffer import Buffer, mapping_of
from .slot import Slot


def before_run(
    caches: Caches, inputs: list[Slot], scratch: Buffer | None, *, scratch_is_shared: bool, flush: bool
) -> list[Step]:
    """Without `flush`, only inputs that the CPU has written are flushed."""
    flushed, refreshed = [], []
    for slot, where in _ranges(inputs):
        # A device may have written what the CPU is about to read.
        if (slot.plan.cpu_may_touch or slot.staged) and (slot.exposed or slot.is_foreign):
            refreshed.append(where)
        if slot.zero_copy and flush and not caches.runtime_syncs(where.mapping):
            flushed.append(where)
    if scratch is not None and (scratch_is_shared or not caches.runtime_syncs(mapping_of(scratch))):
        # Another model's CPU layers may have left it dirty. The vendor's example for 2.x flushes it too.
        flushed.append(Range.of(scratch, scratch.size))
    written = [] if flush else [where for slot, where in _ranges(inputs) if slot.cpu_wrote]
    return caches.steps(flushed + refreshed, refreshed) + caches.steps(written)


def after_run(caches: Caches, outputs: Iterable[Slot], *, runtime_invalidates: bool) -> list[Step]:
    flushed, invalidated = [], []
    for slot, where in _ranges(outputs):
        if not slot.zero_copy:  # the CPU wrote it, which matters only to other devices
            if slot.exposed or slot.is_foreign:
                flushed.append(where)
        elif not (runtime_invalidates and caches.runtime_syncs(where.mapping)):
            invalidated.append(where)
            # Invalidating may drop what the CPU wrote: as a last layer, or anywhere else in a whole dma-buf.
            whole = not where.mapping.syncs_ranges(caches.kernel)
            if slot.plan.cpu_may_touch or (whole and where.mapping.size - where.size >= 4096):
                flushed.append(where)
    return caches.steps(flushed, invalidated)


def _ranges(slots: Iterable[Slot]) -> list[tuple[Slot, Range]]:
    return [
        (slot, Range.of(slot.bound_slice, slot.plan.storage.size)) for slot in slots if slot.bound_slice is not None
    ]
