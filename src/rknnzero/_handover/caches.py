"""The cache maintenance around a run that the runtime does not do, worked out once per change of bindings."""

from __future__ import annotations

import functools
import mmap
from collections.abc import Iterable
from typing import Callable, NamedTuple

from .._backend import FLUSH, INVALIDATE, Kernel
from .._runtime.context import LAST_OBSERVED_VERSION
from .._session.options import log
from .._session.slot import Slot
from ..memory import Buffer
from ..memory._mapping import Mapping

Step = Callable[[], object]


class Range(NamedTuple):
    mapping: Mapping
    offset: int
    size: int

    @classmethod
    def of(cls, buffer: Buffer, size: int) -> Range:
        return cls(buffer._open()[0], buffer.offset, size)


def is_safe_for_tensors(buffer: Buffer, kernel: Kernel) -> bool:
    """False for a part of a dma-buf that can only be synced whole: each run would drop what others write beside it."""
    mapping, _ = buffer._open()
    is_part = buffer.offset > 0 or mapping.size - buffer.size >= mmap.PAGESIZE
    if is_part and mapping.cached and not mapping.made_by_runtime and not mapping.syncs_ranges(kernel):
        log.warning(
            "a tensor stays in the runtime's own memory: its allocator gives parts of a dma-buf that can only be "
            "synced whole. Use a buffer for each tensor, as the default allocator does, or uncached memory"
        )
        return False
    return True


class Caches:
    def __init__(self, kernel: Kernel, runtime_version: tuple[int, int, int]) -> None:
        self._kernel = kernel
        # These were seen to sync zero-copy tensors in foreign dma-bufs, by partial syncs only. The manuals of later
        # ones leave that to the caller.
        self._runtime_syncs_fds = runtime_version <= LAST_OBSERVED_VERSION

    def runtime_can_sync(self, mapping: Mapping) -> bool:
        """Whether the runtime's own syncs, between the layers of a run too, have any effect on this memory."""
        if not mapping.cached or mapping.made_by_runtime:
            return True
        return mapping.fd is not None and mapping.syncs_ranges(self._kernel)

    def before_run(
        self, inputs: Iterable[Slot], scratch: Buffer | None, *, scratch_is_shared: bool, flush: bool
    ) -> list[Step]:
        flushed, refreshed = [], []
        for slot, where in _ranges(inputs):
            # A device may have written what the CPU is about to read.
            if (slot.plan.cpu_may_touch or slot.staged) and (slot.shared or slot.is_foreign):
                refreshed.append(where)
            if slot.zero_copy and flush and not self._runtime_syncs(where.mapping):
                flushed.append(where)
        if scratch is not None and (scratch_is_shared or not self._runtime_syncs(scratch._open()[0])):
            # Another model's CPU layers may have left it dirty. The vendor's example for 2.x flushes it too.
            flushed.append(Range.of(scratch, scratch.size))
        return self.steps(flushed + refreshed, refreshed)

    def after_run(self, outputs: Iterable[Slot], *, runtime_invalidates: bool) -> list[Step]:
        flushed, invalidated = [], []
        for slot, where in _ranges(outputs):
            if not slot.zero_copy:  # the CPU wrote it, which matters only to other devices
                if slot.shared or slot.is_foreign:
                    flushed.append(where)
            elif not (runtime_invalidates and self._runtime_syncs(where.mapping)):
                invalidated.append(where)
                # Invalidating may drop what the CPU wrote: as a last layer, or anywhere else in a whole dma-buf.
                whole = not where.mapping.syncs_ranges(self._kernel)
                if slot.plan.cpu_may_touch or (whole and where.mapping.size - where.size >= 4096):
                    flushed.append(where)
        return self.steps(flushed, invalidated)

    def steps(self, flushed: Iterable[Range], invalidated: Iterable[Range] = ()) -> list[Step]:
        """Flushes first, and each sync once."""
        syncs: dict[tuple[int, Range], None] = {}
        for flags, ranges in ((FLUSH, flushed), (INVALIDATE, invalidated)):
            for where in ranges:
                if where.mapping.cached:
                    whole = Range(where.mapping, 0, where.mapping.size)
                    syncs[flags, where if where.mapping.syncs_ranges(self._kernel) else whole] = None
        return [functools.partial(at.mapping.sync, self._kernel, flags, at.offset, at.size) for flags, at in syncs]

    def _runtime_syncs(self, mapping: Mapping) -> bool:
        return (
            not mapping.cached
            or mapping.made_by_runtime
            or (self._runtime_syncs_fds and self.runtime_can_sync(mapping))
        )


def _ranges(slots: Iterable[Slot]) -> list[tuple[Slot, Range]]:
    return [(slot, Range.of(slot.held, slot.plan.storage.size)) for slot in slots if slot.held is not None]
