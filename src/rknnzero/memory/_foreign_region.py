"""Physical memory that the caller mapped."""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy as np

from .._backend import FLUSH, SYNC_END, SYNC_READ
from .._base.checks import one_of, whole_number
from .._errors import InputError
from ._mapping import CACHE_LINE, Mapping, map_physical, register_physical

CacheOperation = Callable[[int, int], object]  # offset within the region, size

_SMALLEST_PAGE = 4096


def map_region(
    physical_address: int,
    region: Any,
    cached: bool,
    flush: CacheOperation | None,
    invalidate: CacheOperation | None,
    ignore_iommu: bool,
) -> Mapping:
    # An unprivileged process reads 0 from /proc/self/pagemap.
    physical_address = whole_number("physical_address", physical_address, 1, 2**48)
    one_of("cached", cached, (True, False))
    one_of("ignore_iommu", ignore_iommu, (True, False))
    sync = None
    if cached:
        if not (callable(flush) and callable(invalidate)):
            raise InputError(
                "the NPU does not see the CPU's caches, so cached memory needs flush(offset, size) and "
                "invalidate(offset, size). Pass both, or map the region uncached"
            )
        sync = functools.partial(_sync, flush, invalidate)
    elif flush is not None or invalidate is not None:
        raise InputError("flush and invalidate are for cached memory: pass cached=True, or leave them out")
    view = _export(region)
    address, size, writable = np.frombuffer(view, np.uint8).ctypes.data, view.nbytes, not view.readonly
    if physical_address % CACHE_LINE or (address - physical_address) % _SMALLEST_PAGE:
        view.release()
        raise InputError(
            f"a region mapped at {address:#x} cannot be used at physical address {physical_address:#x}: both must be "
            f"multiples of {CACHE_LINE}, and equally far into a page. Give the address of the region's first byte"
        )
    mapping = map_physical(address, size, physical_address, view, sync)
    # The runtime knows memory by its address, so destroying one of two descriptors there would undo the other.
    if not register_physical(mapping):
        view.release()
        raise InputError(
            "another Buffer, or a view of one, already covers some of this region. Use a slice of that one, "
            "or, for a CMA heap's memory, a PhysicalHeap"
        )
    mapping.writable, mapping.ignore_iommu = writable, ignore_iommu
    return mapping


def _export(region: Any) -> memoryview:
    """While the result lives, an mmap refuses to be closed or resized."""
    try:
        view = memoryview(region)
    except (TypeError, ValueError, BufferError) as error:
        raise InputError(f"the region must be an open mmap, or another object with a buffer: {error}") from None
    if not view.c_contiguous or not view.nbytes or "O" in view.format:
        view.release()
        raise InputError("the region must be one unbroken range of plain bytes, and not empty")
    return view


def _sync(flush: CacheOperation, invalidate: CacheOperation, flags: int, offset: int, size: int) -> None:
    if flags & FLUSH == FLUSH:
        flush(offset, size)
    elif flags & SYNC_READ and not flags & SYNC_END:
        invalidate(offset, size)
