"""The one seam between a board and the mock: the runtime's C functions and the kernel's memory requests."""

from __future__ import annotations

import abc
import os
import sys
from typing import Any, Protocol

# Flags of the dma-buf sync requests. START hands memory to the CPU and END hands it back to devices.
SYNC_READ, SYNC_WRITE, SYNC_START, SYNC_END = 1, 2, 0, 4
FLUSH = SYNC_END | SYNC_WRITE
INVALIDATE = SYNC_START | SYNC_READ

# The heap that only the mock's kernel lists: ordinary shared memory, which no real NPU can import.
SHARED_HEAP = "shared-memory"


class Runtime(Protocol):
    """The C functions, as attributes. One that this version lacks raises `rknnzero_sys.SymbolError`."""

    @property
    def path(self) -> str:
        """Where the library came from, for messages."""

    @property
    def version(self) -> str:
        """For when there is no context to ask: "1.5.2", or "2.1.0 or later" if only its functions tell."""

    def has(self, function: str) -> bool:
        """Whether this version exports the function."""

    def __getattr__(self, function: str) -> Any: ...


class Kernel(Protocol):
    """What the library asks of the kernel. A request that fails raises OSError with the kernel's errno."""

    def heaps(self) -> list[str]:
        """The names of the dma-heaps."""

    def allocate(self, heap: str, size: int) -> int:
        """A new dma-buf of `size` bytes rounded up to pages. The caller owns the returned fd."""

    def physical_address(self, heap: str, fd: int) -> int:
        """Where a dma-buf from that heap lies. Only Rockchip's CMA heaps answer."""

    def udmabuf(self, memfd: int, size: int) -> int:
        """A new dma-buf over the first `size` bytes of a memfd sealed against shrinking. The caller owns both fds."""

    def sync(self, fd: int, flags: int) -> None:
        """Maintain the CPU's caches over a whole dma-buf."""

    def sync_range(self, fd: int, flags: int, offset: int, size: int) -> None:
        """Maintain them over a part. ENOTTY on kernels without Rockchip's partial sync; size 0 only probes."""

    def iommu(self) -> bool | None:
        """Whether the NPU is behind an IOMMU; None if that cannot be told."""

    def driver_version(self) -> str | None:
        """The NPU driver's, such as "0.9.8"; None if that cannot be told."""

    def live_cores(self) -> int | None:
        """How many of the NPU's cores the driver serves, counting from core 0; None if that cannot be told."""

    def soc(self) -> str | None:
        """The SoC in lower case, such as "rk3588"; None if that cannot be told."""


class Backend(Protocol):
    @property
    def name(self) -> str:
        """Either "rknn" or "mock". For people: no code may branch on it."""

    @property
    def runtime(self) -> Runtime: ...

    @property
    def kernel(self) -> Kernel: ...


class DeviceMemory:
    """What a device needs to know of a `Buffer`. A base class, because `isinstance` would read a protocol's members."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def fd(self) -> int | None: ...
    @property
    @abc.abstractmethod
    def offset(self) -> int: ...
    @property
    @abc.abstractmethod
    def size(self) -> int: ...
    @property
    @abc.abstractmethod
    def physical_address(self) -> int | None: ...
    @abc.abstractmethod
    def view(self) -> Any: ...


def is_arm_linux() -> bool:
    return sys.platform in ("linux", "android") and os.uname().machine.startswith(("arm", "aarch64"))


def automatic_backend() -> str:
    """A board whose library is missing must fail, not answer from a mock."""
    return "rknn" if is_arm_linux() or os.environ.get("RKNNZERO_LIBRARY") else "mock"
