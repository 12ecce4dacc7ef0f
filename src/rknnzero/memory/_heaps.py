"""Sources that ask the kernel for a new dma-buf at every request."""

from __future__ import annotations

import abc
import contextlib
import errno
import mmap
import os
from typing import NamedTuple

from .._backend import SHARED_HEAP, Backend, Kernel
from .._base.checks import one_of, round_up
from .._base.interrupts import uninterrupted
from .._board.soc import has_32_bit_npu
from .._errors import AllocationError, InputError
from .._runtime.choice import BackendChoice, choose
from ._allocator import Allocator, BookkeepingAllocator
from ._buffer import Buffer, buffer_over
from ._mapping import Mapping, map_fd

_LARGEST_REQUEST = 2**40  # far above any board's memory, and safe in the kernel's 64-bit arithmetic


class Source(BookkeepingAllocator):
    """An allocator that maps fresh memory for each request, and unmaps it on return."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self._kernel = kernel
        self._mapped = 0

    @abc.abstractmethod
    def _map(self, size: int) -> Mapping: ...

    def _allocate(self, size: int, alignment: int) -> Buffer:
        slack = alignment - 1 if mmap.PAGESIZE % alignment else 0
        if size + slack > _LARGEST_REQUEST:
            raise AllocationError(f"{size} bytes aligned to {alignment} is more than any board has")
        mapping = self._map(round_up(max(size + slack, 1), mmap.PAGESIZE))
        offset, mapped = -mapping.address % alignment, mapping.size
        mapping.allotted = offset + size
        self._mapped += mapped

        def unmapped() -> None:
            self._mapped -= mapped

        block = buffer_over(mapping, self._kernel)
        return self._lend(block, offset, size, hit=False, on_return=unmapped)

    def _reserved(self) -> int:
        return self._mapped


class _HeapKind(NamedTuple):
    """What a heap's name promises."""

    cached: bool
    contiguous: bool
    below_4gib: bool

    @classmethod
    def of(cls, name: str) -> _HeapKind:
        # Mainline names the CMA heap after its area, such as "reserved" or "linux,cma".
        return cls("uncached" not in name, "cma" in name or name == "reserved", "dma32" in name)

    def may_give(self, wanted: _HeapKind) -> bool:
        low_enough = self.below_4gib or self.contiguous  # a CMA heap has to prove it, buffer by buffer
        return self.cached == wanted.cached and self.contiguous >= wanted.contiguous and low_enough >= wanted.below_4gib

    def __str__(self) -> str:
        words = ["cached" if self.cached else "uncached"]
        return " and ".join(words + ["contiguous"] * self.contiguous + ["below 4 GiB"] * self.below_4gib)


class DmaHeap(Source):
    """Buffers from a kernel dma-heap: the one named, or the plainest that has the properties and serves this user.

    `cached` is true by default, unless the named heap is uncached. What you ask for holds for every buffer, or
    AllocationError says why it cannot.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        cached: bool | None = None,
        contiguous: bool = False,
        below_4gib: bool = False,
        backend: BackendChoice = None,
    ) -> None:
        if not (name is None or isinstance(name, str)):
            raise InputError(f"a dma-heap's name is a string such as 'system', not {name!r}")
        one_of("cached", cached, (True, False, None))
        one_of("contiguous", contiguous, (True, False))
        one_of("below_4gib", below_4gib, (True, False))
        super().__init__(choose(backend).kernel)
        heaps = _heaps_of(self._kernel)
        self._wanted = _HeapKind(_HeapKind.of(name or "").cached if cached is None else cached, contiguous, below_4gib)
        if name is None:
            self._take_first_that_serves(heaps)
            return
        if name not in heaps:
            raise AllocationError(f"there is no dma-heap {name!r}. {_listing(heaps)}")
        if not _HeapKind.of(name).may_give(self._wanted):
            raise AllocationError(
                f"dma-heap {name!r} is not known to be {self._wanted}. Leave out the name to take one that is"
            )
        self._name = name
        if below_4gib:
            self._map(mmap.PAGESIZE)

    @property
    def name(self) -> str:
        return self._name

    def _take_first_that_serves(self, heaps: list[str]) -> None:
        # Other heaps may be anything, such as memory that the CPU must not touch.
        known = [name for name in heaps if name.startswith("system") or _HeapKind.of(name).contiguous]
        suitable = [name for name in known if _HeapKind.of(name).may_give(self._wanted) and "secure" not in name]
        if not suitable:
            raise AllocationError(f"there is no dma-heap that is {self._wanted}. {_listing(heaps)}")
        refusals = []
        for self._name in sorted(suitable, key=lambda name: (_HeapKind.of(name), name)):  # scarce memory last
            try:
                self._map(mmap.PAGESIZE)  # only a request shows whether this user may have one
                return
            except AllocationError as error:
                refusals.append((str(error), error.call, error.code))
        message, call, code = refusals[0]
        others = f". No other heap that suits would serve either ({len(refusals) - 1} tried)" if refusals[1:] else ""
        raise AllocationError(message + others, call=call, code=code)

    @uninterrupted
    def _map(self, size: int) -> Mapping:
        try:
            fd = self._kernel.allocate(self._name, size)
        except OSError as error:
            raise _refusal(self._name, size, error) from error
        mapping = map_and_close(fd)
        mapping.cached, mapping.contiguous, mapping.below_4gib = _HeapKind.of(self._name)
        if mapping.contiguous:
            assert mapping.fd is not None
            with contextlib.suppress(OSError):
                mapping.locate(self._kernel.physical_address(self._name, mapping.fd))
        if self._wanted.below_4gib and not mapping.below_4gib:
            address = mapping.physical_address
            del mapping  # the traceback would keep scarce memory allocated
            raise _not_low_enough(self._name, size, address)
        return mapping

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name!r})"


class SharedMemory(DmaHeap):
    """Ordinary shared memory, which stands in for dma-bufs under the mock. A real NPU cannot import it."""

    def __init__(self, *, backend: BackendChoice = "mock") -> None:
        super().__init__(SHARED_HEAP, backend=backend)

    def __repr__(self) -> str:
        return "SharedMemory()"


def default_source(backend: BackendChoice = None) -> Allocator:
    """A cached dma-heap that suits the NPU, or shared memory under the mock. AllocationError says why there is none."""
    return heap_for_npu(choose(backend), cached=True)


def heap_for_npu(backend: Backend, *, cached: bool) -> DmaHeap:
    """The plainest heap that this NPU can reach."""
    kernel, soc = backend.kernel, backend.kernel.soc()
    if kernel.iommu() is False:
        return _low_heap("the NPU's IOMMU is off", backend, cached=cached, contiguous=True)
    heaps = _heaps_of(kernel)
    if cached and SHARED_HEAP in heaps:
        return SharedMemory(backend=backend)
    if soc and has_32_bit_npu(soc):
        return _low_heap(f"the NPU of an {soc} may not reach above 4 GiB", backend, cached=cached, contiguous=False)
    if soc is None:  # a container may hide it, and low memory suits them all
        with contextlib.suppress(AllocationError):
            return DmaHeap("system-dma32" if cached else "system-uncached-dma32", below_4gib=True, backend=backend)
    return DmaHeap(cached=cached, backend=backend)


def _low_heap(reason: str, backend: Backend, *, cached: bool, contiguous: bool) -> DmaHeap:
    try:
        return DmaHeap(cached=cached, contiguous=contiguous, below_4gib=True, backend=backend)
    except AllocationError as error:
        raise AllocationError(f"{reason}, and {error}", call=error.call, code=error.code) from None


def map_and_close(fd: int) -> Mapping:
    """Map a new dma-buf, and close `fd` whatever happens."""
    try:
        return map_fd(fd)
    finally:
        os.close(fd)


def advice_for(node: str, error: OSError, otherwise: str) -> str:
    """What to do about a device node that refused a request."""
    return {
        errno.EACCES: f"Give this user access to {node}, by its group or a udev rule",
        errno.EPERM: f"In a container, add `--device {node}`",
        errno.EMFILE: "Every buffer takes a file descriptor: close some, use an Arena, or raise `ulimit -n`",
    }.get(error.errno or 0, otherwise)


def _heaps_of(kernel: Kernel) -> list[str]:
    try:
        return kernel.heaps()
    except OSError as error:
        advice = advice_for("/dev/dma_heap", error, "Try again, or use rz.RuntimeMemory")
        message = f"the dma-heaps cannot be listed: {error.strerror}. {advice}"
        raise AllocationError(message, call="listdir", code=error.errno) from error


def _listing(heaps: list[str]) -> str:
    if heaps:
        return f"This kernel has {', '.join(heaps)}: name one, ask for less, or use rz.RuntimeMemory"
    return "/dev/dma_heap is missing or empty: in a container, add `--device /dev/dma_heap`"


def _refusal(heap: str, size: int, error: OSError) -> AllocationError:
    advice = advice_for(f"/dev/dma_heap/{heap}", error, "Close buffers or sessions that are no longer needed")
    message = f"dma-heap {heap!r} refused {size} bytes: {error.strerror}. {advice}"
    return AllocationError(message, call="DMA_HEAP_IOCTL_ALLOC", code=error.errno)


def _not_low_enough(heap: str, size: int, address: int | None) -> AllocationError:
    if address is None:
        cause = "does not tell its physical addresses, so its memory is not known to be below 4 GiB. Use"
    else:
        cause = f"put {size} bytes at {address:#x}, which is not below 4 GiB. Move the CMA area (cma=SIZE@0-4G), or use"
    return AllocationError(f"dma-heap {heap!r} {cause} rz.RuntimeMemory", call="DMA_HEAP_IOCTL_GET_PHYS")
