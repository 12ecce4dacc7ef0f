"""Memory descriptors, and how the runtime imports the memory behind them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._base.arrays import Array
from . import _ram
from ._kernel import CONTIGUOUS, RUNTIME_HEAP, MockKernel
from ._misuse import Refused, bad_argument, bad_state
from ._ram import Ram
from ._span import NO_PHYSICAL_ADDRESS, Place, Span, address_of, place_of


def bytes_at(pointer: Any, size: int) -> Array:
    return np.frombuffer(ffi.buffer(pointer, size), np.uint8)


def find_physical(address: int) -> tuple[Ram, int] | None:
    """The contiguous buffer that holds an address, and the offset in it. None if the mock's heaps have no say."""
    if address not in CONTIGUOUS:
        return None
    files = _ram.open_files()
    for block in _ram.live_blocks():
        if block.physical_address and 0 <= address - block.physical_address < block.size and block.identity in files:
            return block.map(files[block.identity]), address - block.physical_address
    raise bad_argument(f"No buffer is at the physical address {address:#x}. Keep its dma-buf open while it is in use.")


class Memory:
    """Like the real runtime, it keeps one reference for each (context, address, offset), whatever the descriptor."""

    def __init__(self, kernel: MockKernel, syncs_foreign: Callable[[], bool] = lambda: False) -> None:
        self._kernel = kernel
        self._syncs_foreign = syncs_foreign
        self.descriptors: dict[int, Any] = {}
        self.spans: dict[tuple[int, int, int], Span] = {}
        self._allocations: dict[int, tuple[int, Ram]] = {}

    def wrap(self, **fields: Any) -> Any:
        mem = ffi.new("rknn_tensor_mem *", {"flags": c.RKNN_TENSOR_MEMORY_FLAGS_ALLOC_INSIDE, **fields})
        self.descriptors[address_of(mem)] = mem
        return mem

    def allocate(self, size: int, *, cached: bool = True) -> Any:
        if not 0 < size < 1 << 32:
            return ffi.NULL
        fd = -1
        try:
            fd = self._kernel.new_buffer(RUNTIME_HEAP, size, cached=cached)
            ram = _ram.block_of(fd).map(fd)
        except OSError:
            if fd >= 0:
                os.close(fd)
            return ffi.NULL
        address = ffi.cast("void *", ram.cpu.ctypes.data)
        mem = self.wrap(fd=fd, virt_addr=address, size=size, phys_addr=NO_PHYSICAL_ADDRESS)
        self._allocations[address_of(mem)] = (fd, ram)
        return mem

    def sync(self, mem: Any, mode: int) -> None:
        """Nothing says that this reaches anyone else's memory, so here it does not."""
        place = place_of(mem)
        if ram := self._own(place.address):
            if mode & c.RKNN_MEMORY_SYNC_TO_DEVICE:
                ram.flush(place.offset, place.size)
            if mode & c.RKNN_MEMORY_SYNC_FROM_DEVICE:
                ram.invalidate(place.offset, place.size)

    def destroy(self, context: int, mem: Any) -> None:
        descriptor = address_of(mem)
        if descriptor not in self.descriptors:
            raise bad_state("This memory was destroyed before, or the runtime did not create it. Destroy each once.")
        place = place_of(mem)
        binders = [key[0] for key, span in list(self.spans.items()) if descriptor in span.descriptors]
        if binders and context not in binders and descriptor not in self._allocations:
            raise bad_state(
                f"Context {binders[0]:#x} bound this memory, and would keep its import. Destroy it through that one."
            )
        del self.descriptors[descriptor]
        for span in list(self.spans.values()):
            span.descriptors.discard(descriptor)
            span.shapes.pop(descriptor, None)
        allocation = self._allocations.pop(descriptor, None)
        self._release([(context, place.address, place.offset)])
        if allocation:
            self._release([key for key in list(self.spans) if key[1] == place.address])
            os.close(allocation[0])

    def release_context(self, context: int) -> None:
        self._release([key for key in list(self.spans) if key[0] == context])

    def _release(self, keys: list[tuple[int, int, int]]) -> None:
        for key in keys:
            if (span := self.spans.pop(key, None)) is None:
                continue
            span.release()
            twins = [r for r in list(self.spans.values()) if span.identity and r.identity == span.identity]
            if not span.made_by_runtime and all(twin.place.address != span.place.address for twin in twins):
                for twin in twins:
                    twin.release("lost its driver handle with another mapping of the same dma-buf. Map each once.")

    def attach(self, context: int, mem: Any) -> Span:
        """Import the descriptor's memory for a context."""
        if mem == ffi.NULL:
            raise Refused(c.RKNN_ERR_PARAM_INVALID)
        place = place_of(mem)
        key = (context, place.address, place.offset)
        if place.physical_address is not None:
            span = self._reach(place, place.physical_address)
        else:
            span = self._import(place, self.spans.get(key))
        span = self.spans.setdefault(key, span)
        span.runtime_syncs |= address_of(mem) in self._allocations  # The very struct that it returned.
        span.descriptors.add(address_of(mem))
        return span

    def _own(self, address: int) -> Ram | None:
        return next((ram for _, ram in list(self._allocations.values()) if ram.cpu.ctypes.data == address), None)

    def _reach(self, place: Place, physical_address: int) -> Span:
        if not place.address:
            raise bad_argument("This physical memory has a NULL virt_addr. Map it, and give the address.")
        if not 0 < physical_address <= (1 << 32) - place.size:
            raise bad_argument(f"The NPU cannot reach the physical address {physical_address:#x}. Use one below 4 GiB.")
        if found := find_physical(physical_address):
            return Span(place, found[0], found[1] + place.offset)
        # Memory that the mock's heaps did not give can be found only through the caller's mapping.
        whole = bytes_at(ffi.cast("void *", place.address), max(place.offset, 0) + place.size)
        return Span(place, Ram(None, whole), place.offset)

    def _import(self, place: Place, known: Span | None) -> Span:
        if place.fd == -1:
            raise bad_argument("This memory has fd -1, so the NPU cannot reach it. Give a dma-buf's fd.")
        if not place.address:
            raise Refused(c.RKNN_ERR_MALLOC_FAIL)
        try:
            block = _ram.block_of(place.fd)
            span = Span(place, block.map(place.fd), place.offset)
        except (OSError, ValueError):
            raise Refused(c.RKNN_ERR_MALLOC_FAIL) from None
        first = known or next((r for r in list(self.spans.values()) if r.place.address == place.address), None)
        if first and first.identity and first.ram:
            if first.identity != block.identity:
                raise bad_state(
                    f"Address {place.address:#x} still stands for another buffer (fd {first.place.fd}), which the NPU "
                    "would use instead. Destroy a buffer's descriptors, through the context that bound them, "
                    "before unmapping it."
                )
            span.sync_fd = first.sync_fd
        if self._kernel.iommu() is False and (block.heap or "").startswith(("system", "udmabuf")):
            raise bad_argument(f"Without its IOMMU the NPU cannot use scattered {block.heap} memory. Use a cma heap.")
        span.made_by_runtime = self._own(place.address) is not None
        reachable = self._kernel.syncs_parts_of(block) and span.sync_fd != 0 and block.heap != "udmabuf"
        span.runtime_can_sync = span.made_by_runtime or reachable
        span.runtime_syncs = span.runtime_can_sync and self._syncs_foreign()
        return span
