"""Memory mapped into this process, once per dma-buf.

The runtime remembers imports by address, and two mappings of one dma-buf share a driver handle that either can
destroy. So every buffer over a dma-buf, however it came, uses the same `Mapping`.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import functools
import mmap
import os
import stat
import sys
import weakref
from typing import Any, Callable

from .._backend import FLUSH, SYNC_READ, SYNC_START, SYNC_WRITE, Kernel
from .._base.checks import round_up
from .._base.guard import Guard, when_collected
from .._errors import AllocationError, DeviceError, InputError, UnsupportedError

CACHE_LINE = 64
FOUR_GIB = 2**32
# The heaps are the exporters that are known to have partial syncs. For others the kernel may do nothing and return 0.
_PARTIAL_SYNC_EXPORTERS = (b"system", b"cma", b"linux,cma", b"reserved", b"rk-dma-heap")
_FDINFO = "/proc/self/fdinfo"
_MAP_FIXED = 0x10
_MAP_FAILED = ctypes.c_void_p(-1).value

RangeSync = Callable[[int, int, int], None]  # flags, offset, size

_by_file: weakref.WeakValueDictionary[tuple[int, int], Mapping] = weakref.WeakValueDictionary()
_physical: weakref.WeakSet[Mapping] = weakref.WeakSet()
_registry = Guard(survives_fork=True)


class Lease:
    """While it lives, its memory is neither reused nor unmapped. Buffers, slices, views and binds hold one."""

    __slots__ = ("__weakref__",)


class Mapping:
    """One mapped region, and what is known about the memory behind it. It is unmapped when nothing refers to it."""

    def __init__(self, address: int, size: int, fd: int | None, *, writable: bool = True) -> None:
        self.address = address
        self.size = size
        self.fd = fd
        self.writable = writable
        self.cached = True  # the safe guess: syncing uncached memory only costs time
        self.contiguous = False
        self.below_4gib = False
        self.physical_address: int | None = None
        self.ignore_iommu = False
        self.runtime_struct: Any = None  # the `rknn_tensor_mem`, if the runtime allocated it
        self.allotted = 0  # if one of our sources allocated it, where the buffer that it gave ends
        self.packed = False  # whether a session has laid several tensors in it
        self.whole_syncs_only = False  # its exporter lacks partial syncs, which the kernel may not report
        self.own_sync: RangeSync | None = None  # in place of the dma-buf requests
        self.attachments: dict[object, Any] = {}
        self._root: Callable[[], Lease | None] = lambda: None
        self._has_partial_sync: dict[int, bool] = {}

    @property
    def made_by_runtime(self) -> bool:
        return self.runtime_struct is not None

    def locate(self, physical_address: int) -> None:
        """Record that the memory is one physical range, and where it starts."""
        self.physical_address = physical_address
        self.contiguous = True
        self.below_4gib = physical_address + self.size <= FOUR_GIB

    def root_lease(self) -> Lease:
        """The lease under all buffers over this mapping. When it dies, the last of them has closed."""
        with _registry.lock:
            lease = self._root()
            if lease is None:
                lease = Lease()
                when_collected(lease, _let_go, self)
                self._root = weakref.ref(lease)
            return lease

    def syncs_ranges(self, kernel: Kernel) -> bool:
        """Whether a part can be synced without touching the rest."""
        if self.own_sync or self.fd is None:
            return True
        if self.whole_syncs_only:
            return False
        if id(kernel) not in self._has_partial_sync:
            try:
                kernel.sync_range(self.fd, SYNC_READ, 0, 0)
                self._has_partial_sync[id(kernel)] = _exporter_syncs_ranges(self.fd)
            except OSError as error:
                if error.errno != errno.ENOTTY:
                    raise _sync_failed(self.fd, error) from error
                _check_is_dma_buf(kernel, self.fd)
                self._has_partial_sync[id(kernel)] = False
        return self._has_partial_sync[id(kernel)]

    def sync(self, kernel: Kernel | None, flags: int, offset: int, size: int) -> None:
        """Maintain the CPU's caches over a range, or over everything where the kernel can do no less.

        Physical memory needs no kernel.
        """
        if not size:
            return
        start = offset - offset % CACHE_LINE
        length = min(round_up(offset + size, CACHE_LINE), self.size) - start
        try:
            if self.own_sync:
                self.own_sync(flags, start, length)
            elif self.fd is None or kernel is None:
                return
            elif self.syncs_ranges(kernel):
                kernel.sync_range(self.fd, flags, start, length)
            else:
                kernel.sync(self.fd, flags)
        except OSError as error:
            raise _sync_failed(self.fd, error) from error


def map_fd(fd: int) -> Mapping:
    """The mapping of a dma-buf. It has its own copy of the fd, so the caller may close theirs."""
    try:
        status = os.fstat(fd)
        writable = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
    except OSError as error:
        raise InputError(f"fd {fd} is not open", call="fstat", code=error.errno) from error
    if stat.S_IFMT(status.st_mode) not in (0, stat.S_IFREG) or not status.st_size:
        raise _unmappable(fd, status)
    with _registry.lock:
        mapping = _by_file.get((status.st_dev, status.st_ino))
        if mapping is None:
            mapping = _by_file[status.st_dev, status.st_ino] = _map(fd, status.st_size, writable)
        elif writable and not mapping.writable:
            assert mapping.fd is not None
            # In place: the runtime knows this memory by its address and fd number.
            _mmap(fd, mapping.size, True, at=mapping.address)
            os.dup2(fd, mapping.fd, inheritable=False)
            mapping.writable = True
        return mapping


def map_physical(address: int, size: int, physical_address: int, owner: object, sync: RangeSync | None) -> Mapping:
    """Memory that `owner` keeps mapped, and that the NPU reaches by its physical address. No `sync` means uncached."""
    mapping = Mapping(address, size, None)
    mapping.locate(physical_address)
    mapping.cached, mapping.own_sync = sync is not None, sync
    when_collected(mapping, _let_go, owner)
    return mapping


def register_physical(mapping: Mapping) -> bool:
    """Record physical memory that the caller mapped, unless another mapping covers some of its addresses."""
    with _registry.lock:
        for other in (*_by_file.values(), *_physical):
            if other.address < mapping.address + mapping.size and mapping.address < other.address + other.size:
                return False
        _physical.add(mapping)
        return True


def register(mapping: Mapping) -> None:
    """Record a dma-buf that someone else mapped, so that importing its fd does not map it again."""
    assert mapping.fd is not None
    try:
        status = os.fstat(mapping.fd)
    except OSError as error:
        message = f"the fd of a new buffer cannot be used: {error.strerror}. Free some memory, or raise `ulimit -n`"
        raise AllocationError(message, call="fstat", code=error.errno) from error
    if status.st_size:
        with _registry.lock:
            _by_file[status.st_dev, status.st_ino] = mapping


def _map(fd: int, size: int, writable: bool) -> Mapping:
    try:
        own_fd = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)  # the runtime never syncs fd 0
    except OSError as error:
        message = f"no file descriptor is left for a buffer ({error.strerror}). Close some, or raise `ulimit -n`"
        raise AllocationError(message, call="fcntl", code=error.errno) from error
    try:
        mapping = Mapping(_mmap(own_fd, size, writable), size, own_fd, writable=writable)
    except BaseException:
        os.close(own_fd)
        raise
    when_collected(mapping, _unmap, mapping.address, size, own_fd)
    return mapping


def _mmap(fd: int, size: int, writable: bool, at: int | None = None) -> int:
    protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    address: int = _libc().mmap(at, size, protection, mmap.MAP_SHARED | (_MAP_FIXED if at else 0), fd, 0)
    if address == _MAP_FAILED:
        code = ctypes.get_errno()
        kind = AllocationError if code == errno.ENOMEM else InputError
        raise kind(f"cannot map {size} bytes of fd {fd}: {os.strerror(code)}", call="mmap", code=code)
    return address


def _unmap(address: int, size: int, fd: int) -> None:
    _libc().munmap(address, size)
    os.close(fd)


def _let_go(held: object) -> None:
    """A finalizer whose only job is to keep its argument alive until it runs."""


@functools.cache
def _libc() -> Any:
    # Python's mmap would hold a second fd for every buffer.
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


def _exporter_syncs_ranges(fd: int) -> bool:
    """Every real dma-buf names its exporter. What stands in for one does not, and its kernel's answer is true."""
    try:
        with open(f"{_FDINFO}/{fd}", "rb") as info:
            _, named, exporter = info.read().partition(b"exp_name:")
    except OSError:
        return sys.platform != "linux"
    return not named or exporter.lstrip().startswith(_PARTIAL_SYNC_EXPORTERS)


def _check_is_dma_buf(kernel: Kernel, fd: int) -> None:
    """A plain file refuses partial syncs too. A flush tells them apart, and loses nothing."""
    try:
        try:
            kernel.sync(fd, FLUSH)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            kernel.sync(fd, SYNC_START | SYNC_WRITE)  # udmabuf refuses an END before its first START
            kernel.sync(fd, FLUSH)
    except OSError as error:
        raise _sync_failed(fd, error) from error


def _unmappable(fd: int, status: os.stat_result) -> Exception:
    try:
        sized = not stat.S_IFMT(status.st_mode) and os.lseek(fd, 0, os.SEEK_END) > 0
    except OSError:
        sized = False
    if sized:
        return UnsupportedError(
            "this kernel gives all dma-bufs one inode, so they cannot be told apart. Use Linux 5.3+"
        )
    return InputError(f"fd {fd} is not a dma-buf: it is empty, or a device, pipe, socket or folder")


def _sync_failed(fd: int | None, error: OSError) -> Exception:
    if error.errno == errno.ENOTTY:
        message = f"fd {fd} is not a dma-buf. The NPU cannot use plain files or shared memory: allocate from a dma-heap"
        return InputError(message, call="DMA_BUF_IOCTL_SYNC", code=error.errno)
    message = f"the kernel refused a cache sync, so the data may be stale: {error.strerror}"
    return DeviceError(message, call="DMA_BUF_IOCTL_SYNC", code=error.errno)
