"""Taking memory for the NPU from an allocator."""

from __future__ import annotations

import os

from .. import memory
from .._backend import Backend
from .._base.checks import round_up
from .._base.log import log_warning
from .._errors import AllocationError, InputError
from ..memory._allocator import DEFAULT_ALIGNMENT, Allocator, borrow, check_allocator, source_of_tensors
from .descriptors import check_reachable


def chosen_allocator(allocator: Allocator | None, backend: Backend) -> Allocator | None:
    """None where the runtime's own memory must stand in."""
    if allocator is not None:
        check_allocator("allocator", allocator)
        return allocator
    if os.environ.get("RKNNZERO_ALLOCATOR"):
        return memory.create_allocator(backend=backend)
    try:
        return memory.default_source(backend)
    except AllocationError as error:
        log_warning("using the runtime's own memory, because %s", str(error))  # a log record must hold no traceback
        return None


def region_size(size: int) -> int:
    """Whole cache lines, so that no neighbour shares one."""
    return round_up(max(size, 1), DEFAULT_ALIGNMENT)


def borrow_region(allocator: Allocator, size: int, iommu: bool | None, holder: str = "a session") -> memory.Buffer:
    """Memory that the NPU can reach and write. `holder` names its user in the allocator's memory map."""
    if holder not in ("weights", "scratch"):
        allocator = source_of_tensors(allocator)
    buffer = borrow(allocator, region_size(size), DEFAULT_ALIGNMENT, holder)
    try:
        check_reachable(buffer, buffer.size, iommu)
        if not buffer.writable:
            raise InputError("the allocator gave read-only memory")
    except BaseException:
        buffer.close()
        raise
    return buffer
