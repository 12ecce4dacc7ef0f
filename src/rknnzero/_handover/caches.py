"""Which memory the runtime syncs by itself, and the steps that sync the rest."""

from __future__ import annotations

import functools
import mmap
from collections.abc import Iterable
from typing import Callable, NamedTuple

from .._backend import FLUSH, INVALIDATE, Kernel
from .._base.log import log_warning
from .._runtime.traits import Traits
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
            "synced whole. Use rz.arena_for, the default allocator, or uncached memory"
        )
        return False
    return keeps_cpu_writes(buffer)


def keeps_cpu_writes(buffer: Buffer) -> bool:
    """On a board with runtime 2.3.2, its uncached memory was seen to lose up to half of what the CPU wrote."""
    mapping = mapping_of(buffer)
    if mapping.made_by_runtime and not mapping.cached:
        log_warning("using cached memory, because RuntimeMemory(cached=False) can lose what the CPU writes")
        return False
    return True


class Caches:
    def __init__(self, kernel: Kernel, traits: Traits) -> None:
        self.kernel = kernel
        self.traits = traits

    def steps(self, flushed: Iterable[Range], invalidated: Iterable[Range] = ()) -> list[Step]:
        """Flushes first, and each sync once."""
        syncs: dict[tuple[int, Range], None] = {}
        for flags, ranges in ((FLUSH, flushed), (INVALIDATE, invalidated)):
            for where in ranges:
                if where.mapping.cached:
                    whole = Range(where.mapping, 0, where.mapping.size)
                    syncs[flags, whole if self.syncs_whole(where.mapping) else where] = None
        return [functools.partial(at.mapping.sync, self.kernel, flags, at.offset, at.size) for flags, at in syncs]

    def syncs_whole(self, mapping: Mapping) -> bool:
        """Whether each of our syncs covers all of it. For a block of tensors that is one request in place of many."""
        return mapping.packed or mapping.made_by_runtime or not mapping.syncs_ranges(self.kernel)

    def runtime_syncs(self, mapping: Mapping) -> bool:
        """Whether the runtime can be trusted to sync a zero-copy tensor in this memory, before and after a run."""
        return self._reaches(mapping, self.traits.syncs_foreign_tensors)

    def runtime_syncs_scratch(self, mapping: Mapping) -> bool:
        """Whether it can be trusted to sync scratch in this memory between the layers of a run."""
        return self._reaches(mapping, self.traits.syncs_foreign_scratch)

    def runtime_syncs_matrix(self, mapping: Mapping) -> bool:
        return self.traits.syncs_matrices and self._reaches(mapping, True)

    def _reaches(self, mapping: Mapping, syncs_foreign: bool) -> bool:
        if not mapping.cached:
            return True
        if mapping.made_by_runtime:
            return self.traits.knows_own_memory
        return syncs_foreign and mapping.fd is not None and mapping.syncs_ranges(self.kernel)
