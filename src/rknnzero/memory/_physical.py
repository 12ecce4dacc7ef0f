"""Sources whose memory the NPU reaches by physical address."""

from __future__ import annotations

import fcntl
import functools
import mmap
import os

from .._base.checks import one_of
from .._base.guard import when_collected
from .._errors import AllocationError, InputError
from .._runtime.choice import BackendChoice
from ._buffer import Buffer
from ._heaps import DmaHeap, advice_for
from ._mapping import FOUR_GIB, Mapping, map_physical
from ._region import Region

_DEVICES, _ATTRIBUTES = "/dev", "/sys/class/u-dma-buf"
_TO_DEVICE, _FROM_DEVICE = 1, 2
# u-dma-buf's sync_mode says what O_SYNC does, and with 4 added what always happens. 0 is cached; 1 is device memory,
# where an unaligned access kills the process; 2 and 3 are uncached.
_UNCACHED_MODES, _ALWAYS_DEVICE_MEMORY = (2, 3, 6, 7), 5


class PhysicalHeap(DmaHeap):
    """Buffers from a CMA heap, given to the runtime by physical address: they have no fd.

    It needs a Rockchip kernel and an NPU whose IOMMU is off. `DmaHeap(contiguous=True)` gives the same memory by fd.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        cached: bool | None = None,
        ignore_iommu: bool = False,
        backend: BackendChoice = None,
    ) -> None:
        one_of("ignore_iommu", ignore_iommu, (True, False))
        self._ignore_iommu = ignore_iommu
        super().__init__(name, cached=cached, contiguous=True, below_4gib=True, backend=backend)

    def _map(self, size: int) -> Mapping:
        dma_buf = super()._map(size)
        # A heap's whole sync acts only for devices that imported the dma-buf, and by this path none does.
        unsyncable = dma_buf.cached and not dma_buf.syncs_ranges(self._kernel)
        if unsyncable or dma_buf.physical_address is None:
            del dma_buf
            lack = "partial syncs, which cached physical memory needs" if unsyncable else "physical addresses for it"
            advice = "Pass cached=False, or use" if unsyncable else "Use"
            raise AllocationError(f"dma-heap {self._name!r} will not do: the kernel has no {lack}. {advice} a DmaHeap")
        sync = functools.partial(dma_buf.sync, self._kernel) if dma_buf.cached else None
        mapping = map_physical(dma_buf.address, dma_buf.size, dma_buf.physical_address, dma_buf, sync)
        mapping.ignore_iommu = self._ignore_iommu
        return mapping


class IkwzmDevice(Region):
    """The memory of one device of ikwzm's out-of-tree module u-dma-buf, given to the runtime by physical address.

    It needs an NPU whose IOMMU is off. The kernel's own /dev/udmabuf is something else: see `Udmabuf`.
    """

    def __init__(self, name: str = "udmabuf0", *, cached: bool = True, ignore_iommu: bool = False) -> None:
        if not isinstance(name, str) or name in ("", ".", "..") or "/" in name or "\0" in name:
            raise InputError(f"a u-dma-buf device's name is like 'udmabuf0', without /dev, and not {name!r}")
        one_of("cached", cached, (True, False))
        one_of("ignore_iommu", ignore_iommu, (True, False))
        self._name = name
        try:
            buffer = _open_device(name, cached, ignore_iommu)
        except OSError as error:
            missing = (
                f"Load the module (`modprobe u-dma-buf {name}=SIZE`), or in a container add `--device /dev/{name}`"
            )
            advice = advice_for(error.filename or f"/dev/{name}", error, missing)
            message = f"u-dma-buf {name!r} cannot be used: {error.strerror}. {advice}"
            raise AllocationError(message, call="open", code=error.errno) from None
        super().__init__(buffer)
        buffer.close()

    def __repr__(self) -> str:
        return f"IkwzmDevice({self._name!r})"


def _open_device(name: str, cached: bool, ignore_iommu: bool) -> Buffer:
    folder = f"{_ATTRIBUTES}/{name}"
    address, size, mode, coherent = (_read(folder, key) for key in ("phys_addr", "size", "sync_mode", "dma_coherent"))
    if not (address and size and address + size <= FOUR_GIB):
        raise AllocationError(f"u-dma-buf {name!r} has {size} bytes at {address:#x}. Reserve some below 4 GiB")
    if coherent:
        raise AllocationError(
            f"u-dma-buf {name!r} is declared coherent and the NPU is not, so its caches cannot be maintained. "
            "Remove dma-coherent from its device-tree node"
        )
    if mode == _ALWAYS_DEVICE_MEMORY or not (cached or mode in _UNCACHED_MODES):
        raise AllocationError(
            f"with sync_mode {mode}, u-dma-buf {name!r} is mapped {'as device memory' if mode & 3 else 'cached'}. "
            f"Run `echo 2 > {folder}/sync_mode`"
        )
    if not cached:
        return Buffer.from_physical(address, _map_alone(name, size, os.O_SYNC), cached=False, ignore_iommu=ignore_iommu)
    flush, invalidate = _Sync(f"{folder}/sync_for_device", _TO_DEVICE), _Sync(f"{folder}/sync_for_cpu", _FROM_DEVICE)
    return Buffer.from_physical(
        address, _map_alone(name, size, 0), cached=True, flush=flush, invalidate=invalidate, ignore_iommu=ignore_iommu
    )


def _read(folder: str, attribute: str) -> int:
    with open(f"{folder}/{attribute}", "rb") as file:
        text = file.read()
    try:
        return int(text, 0)
    except ValueError:
        raise AllocationError(f"{folder}/{attribute} holds {text!r} instead of a number. Update u-dma-buf") from None


def _map_alone(name: str, size: int, flags: int) -> mmap.mmap:
    """Everyone who opens the device gets the same memory. The lock lasts as long as the mapping."""
    fd = os.open(f"{_DEVICES}/{name}", os.O_RDWR | flags)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return mmap.mmap(fd, size)
    except BlockingIOError:
        raise AllocationError(
            f"u-dma-buf {name!r} is in use by another IkwzmDevice or its buffers, in this process or another. "
            "Share that allocator, or make a second device"
        ) from None
    finally:
        os.close(fd)


class _Sync:
    """One write carries the range and the direction, so nobody can change them half-way."""

    def __init__(self, path: str, direction: int) -> None:
        self._fd, self._direction = os.open(path, os.O_WRONLY), direction
        when_collected(self, os.close, self._fd)

    def __call__(self, offset: int, size: int) -> None:
        os.pwrite(self._fd, b"0x%08X%08X" % (offset, size & ~0xF | self._direction << 2 | 1), 0)
