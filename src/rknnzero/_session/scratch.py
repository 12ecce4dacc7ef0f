"""The memory in which a model keeps what passes between its layers, when it comes from an allocator."""

from __future__ import annotations

import contextlib
import threading

from .._base.log import log_warning
from .._handover.caches import Caches, Range, keeps_cpu_writes
from .._handover.descriptors import Descriptors, check_reachable
from .._handover.regions import region_size
from ..memory._allocator import ScratchSharer, shared_scratch
from ..memory._buffer import Buffer, mapping_of
from .loading import Loaded


class Scratch:
    """Made under the context's lock. Making it undoes every earlier bind."""

    def __init__(self, loaded: Loaded, caches: Caches, descriptors: Descriptors, *, shared: bool) -> None:
        context, allocator = loaded.context, loaded.options.allocator
        size = region_size(context.memory_sizes().total_internal_size)
        self.lock: threading.RLock | None = None  # sessions that share it hold this while they run
        if shared and isinstance(allocator, ScratchSharer):
            self.buffer, self.lock = shared_scratch(allocator, size)
            check_reachable(self.buffer, size, loaded.iommu)
        else:
            self.buffer = loaded.borrow(size, "scratch")
        if not (keeps_cpu_writes(self.buffer) and _is_synced_between_layers(self.buffer, caches)):
            self.buffer, self.lock = loaded.borrow(size, from_runtime=True), None
        mapping = mapping_of(self.buffer)
        # Another model's CPU layers may have left it dirty.
        self.to_flush = self.buffer if self.lock else None
        with self.lock or contextlib.nullcontext():
            for step in caches.steps([Range.of(self.buffer, size)]):
                step()
            if caches.runtime_syncs_scratch(mapping):
                context.call("rknn_set_internal_mem", descriptors.acquire(self.buffer, size, None).pointer)
            else:
                context.call("rknn_set_internal_mem", mapping.runtime_struct)


def _is_synced_between_layers(buffer: Buffer, caches: Caches) -> bool:
    """Every runtime syncs what it allocated, if it is given the very struct that it returned."""
    mapping = mapping_of(buffer)
    if caches.runtime_syncs_scratch(mapping) or (mapping.made_by_runtime and buffer.offset == 0):
        return True
    log_warning(
        "scratch stays in the runtime's own memory: CPU layers sync it in the middle of a run, which this runtime or "
        "kernel is not known to do for cached memory of ours. Use rz.arena_for, or uncached memory"
    )
    return False
