"""Which memory the runtime syncs by itself, and the steps that sync the rest."""

from __future__ import annotations

import functools
import mmap
from collections.abc import Iterable
from typing import Callable, NamedTuple

from .._backend import FLUSH, INVALIDATE, Kernel
from .._base.log import log_warning
from .._runtime.context import LAST_OBSERVED_VERSION
from ..memory._buffer import Buffer, mapping_of
from ..memory._mapping import Mapping

Step = Callable[[], object]


class Range(NamedTuple):
    mapping: Mapping
    offset: int
    size: int

    @classmethod
    def of(cls, buffer: Buffer, size: int) -> Range:
        return cls(mapping_of(buffer), buffer.offset, size)


def is_safe_for_tensors(buffer: Buffer, kernel: Kernel) -> bool:
    """False for a part of a dma-buf that can only be synced whole: each run would drop what others write beside it."""
    mapping = mapping_of(buffer)
    is_part = buffer.offset > 0 or mapping.size - buffer.size >= mmap.PAGESIZE
    if is_part and mapping.cached and not mapping.made_by_runtime and not mapping.syncs_ranges(kernel):
        log_warning(
            "a tensor stays in the runtime's own memory: its allocator gives parts of a dma-buf that can only be "
            "synced whole. Use a buffer for each tensor, as the default allocator does, or uncached memory"
        )
        return False
    return True


class Caches:
    def __init__(self, kernel: Kernel, runtime_version: tuple[int, int, int]) -> None:
        self.kernel = kernel
        # Runtime 1.5.2 was seen to sync zero-copy tensors in our dma-bufs, where the kernel has partial syncs.
        # The manuals of later runtimes leave that to the caller.
        self._runtime_syncs_fds = runtime_version <= LAST_OBSERVED_VERSION

    def runtime_can_sync(self, mapping: Mapping) -> bool:
        """Whether the runtime's own syncs, between the layers of a run too, have any effect on this memory."""
        if not mapping.cached or mapping.made_by_runtime:
            return True
        return mapping.fd is not None and mapping.syncs_ranges(self.kernel)

    def steps(self, flushed: Iterable[Range], invalidated: Iterable[Range] = ()) -> list[Step]:
        """Flushes first, and each sync once."""
        syncs: dict[tuple[int, Range], None] = {}
        for flags, ranges in ((FLUSH, flushed), (INVALIDATE, invalidated)):
            for where in ranges:
                if where.mapping.cached:
                    whole = Range(where.mapping, 0, where.mapping.size)
                    syncs[flags, where if where.mapping.syncs_ranges(self.kernel) else whole] = None
        return [functools.partial(at.mapping.sync, self.kernel, flags, at.offset, at.size) for flags, at in syncs]

    def runtime_syncs(self, mapping: Mapping) -> bool:
        """Whether the runtime can be trusted to sync a zero-copy tensor in this memory, before and after a run."""
        return (
            not mapping.cached
            or mapping.made_by_runtime
            or (self._runtime_syncs_fds and self.runtime_can_sync(mapping))
        )
