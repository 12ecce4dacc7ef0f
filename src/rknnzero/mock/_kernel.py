"""The kernel's memory requests, on ordinary shared memory."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
import struct
import tempfile

from .._backend import SHARED_HEAP, SYNC_END, SYNC_READ, SYNC_WRITE
from .._base.checks import round_up
from .._base.guard import Guard
from . import _ram
from ._faults import Faults

HEAPS = (SHARED_HEAP, "system", "system-uncached", "system-dma32", "system-uncached-dma32", "cma", "cma-uncached")
REQUESTS = ("heaps", "allocate", "sync", "sync_range", "physical_address", "udmabuf")
MAX_ALLOCATION = 32 << 30  # The most memory that a board has. Shared memory is lazy, and would grant anything.
CONTIGUOUS = range(0xA000_0000, 0xF000_0000)  # The physical addresses of the cma heaps.
RUNTIME_HEAP = "runtime"
DRIVER_VERSION = "0.9.8"
_DMA_BUF_SYNC = 0x40086200

_placing = Guard(survives_fork=True)


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _check_flags(flags: int) -> None:
    if flags & ~(SYNC_READ | SYNC_WRITE | SYNC_END) or not flags & (SYNC_READ | SYNC_WRITE):
        raise _error(errno.EINVAL)


def _shared_memory(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _place(block: _ram.Block) -> None:
    """The first gap that fits."""
    with _placing.lock:
        start = CONTIGUOUS.start
        for address, size in sorted((b.physical_address, b.size) for b in _ram.live_blocks() if b.physical_address):
            if start + block.size <= address:
                break
            start = address + size
        if start + block.size > CONTIGUOUS.stop:
            raise _error(errno.ENOMEM)
        block.physical_address = start


def _maintain(fd: int, flags: int, offset: int, size: int) -> None:
    block = _ram.block_of(fd)
    block.started = block.started or not flags & SYNC_END
    if block.heap == _ram.REAL:  # a real device, such as a webcam, shares it
        fcntl.ioctl(fd, _DMA_BUF_SYNC, struct.pack("=Q", flags))
    elif block.cached and flags & SYNC_END and flags & SYNC_WRITE:
        block.map(fd).flush(offset, size)
    elif block.cached and not flags & SYNC_END and flags & SYNC_READ:
        block.map(fd).invalidate(offset, size)


class MockKernel:
    def __init__(self, soc: str | None, *, partial_sync: bool | None = None, iommu: bool | None = True) -> None:
        self._soc = soc
        self._iommu = iommu
        self._token = object()
        self._allocating = Guard(survives_fork=True)
        self._partial_sync = partial_sync
        self.faults = Faults()
        self.memory_limit: int | None = None
        self.reserved: dict[int, int] = {}  # Bytes that each context holds for itself.

    def heaps(self) -> list[str]:
        self._enter("heaps")
        return list(HEAPS)

    def allocate(self, heap: str, size: int) -> int:
        self._enter("allocate")
        if heap not in HEAPS:
            raise _error(errno.ENOENT)
        return self.new_buffer(heap, size, cached="uncached" not in heap)

    def physical_address(self, heap: str, fd: int) -> int:
        self._enter("physical_address")
        if heap not in HEAPS:
            raise _error(errno.ENOENT)
        if "cma" not in heap:
            raise _error(errno.ENOTTY)
        address = _ram.block_of(fd).physical_address
        if address is None:
            raise _error(errno.EINVAL)
        return address

    def udmabuf(self, memfd: int, size: int) -> int:
        self._enter("udmabuf")
        block = _ram.block_of(memfd)
        if not 0 < size <= block.size or size % mmap.PAGESIZE:
            raise _error(errno.EINVAL)
        if block.heap is None:
            self._check_room(block.size)
            block.heap, block.owner, block.started = "udmabuf", self._token, False
            block.map(memfd).start_caching()
        return os.dup(memfd)

    def sync(self, fd: int, flags: int) -> None:
        self._enter("sync")
        if self._partial_sync is None:  # A test that fails `sync_range` on the default kernel means every sync.
            self._enter("sync_range")
        _, length = _ram.identify(fd)
        _check_flags(flags)
        block = _ram.block_of(fd)
        if block.heap == "udmabuf" and flags & SYNC_END and not block.started:
            raise _error(errno.EINVAL)
        _maintain(fd, flags, 0, length)

    def sync_range(self, fd: int, flags: int, offset: int, size: int) -> None:
        self._enter("sync_range")
        _, length = _ram.identify(fd)
        if not self.syncs_parts_of(_ram.block_of(fd)):
            raise _error(errno.ENOTTY)
        if size == 0:
            return
        _check_flags(flags)
        if offset < 0 or size < 0 or offset + size > length:
            raise _error(errno.EINVAL)
        _maintain(fd, flags, offset, size)

    def iommu(self) -> bool | None:
        return self._iommu

    def driver_version(self) -> str | None:
        return DRIVER_VERSION

    def live_cores(self) -> int | None:
        return None

    def soc(self) -> str | None:
        return self._soc

    # The rest is the mock's own, and no request of a kernel.

    def syncs_parts_of(self, block: _ram.Block) -> bool:
        if self._partial_sync is None:  # Programs may count on a cached PhysicalHeap, which cannot do without.
            return block.physical_address is not None
        return self._partial_sync and block.heap != _ram.REAL

    def new_buffer(self, heap: str, size: int, *, cached: bool) -> int:
        if size <= 0:
            raise _error(errno.EINVAL)
        size = round_up(size, mmap.PAGESIZE)
        with self._allocating.lock:
            self._check_room(size)
            fd = _shared_memory(f"rknnzero-{heap}")
            try:
                os.ftruncate(fd, size)
                block = _ram.new_block(fd, heap, self._token)
                if "cma" in heap:
                    _place(block)
                block.fill_with_junk(fd)
                block.cached = cached
            except BaseException:
                os.close(fd)
                raise
        return fd

    def open_buffers(self) -> list[_ram.Block]:
        return [block for block in _ram.live_blocks() if block.owner is self._token]

    def bytes_in_use(self) -> int:
        return sum(block.size for block in self.open_buffers()) + sum(self.reserved.values())

    def has_room(self, size: int) -> bool:
        return size <= MAX_ALLOCATION and (self.memory_limit is None or self.bytes_in_use() + size <= self.memory_limit)

    def _check_room(self, size: int) -> None:
        if not self.has_room(size):
            raise _error(errno.ENOMEM)

    def _enter(self, request: str) -> None:
        if code := self.faults.code_for(request):
            raise _error(code)
