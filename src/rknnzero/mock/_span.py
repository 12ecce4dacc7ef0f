"""A context's reference to a piece of memory: what the CPU sees there, and what the NPU sees."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from rknnzero_sys import ffi

from .._base.arrays import Array
from ._misuse import bad_argument, bad_state
from ._ram import Ram, identify

NO_PHYSICAL_ADDRESS = (1 << 64) - 1


def address_of(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


class Place(NamedTuple):
    """What a descriptor says. `fd` is -1 for physical memory, and `physical_address` None for any other."""

    fd: int
    offset: int
    size: int
    address: int
    physical_address: int | None


def place_of(mem: Any) -> Place:
    physical = mem.phys_addr if mem.fd < 0 and mem.phys_addr != NO_PHYSICAL_ADDRESS else None
    return Place(mem.fd, mem.offset, mem.size, address_of(mem.virt_addr), physical)


class Span:
    def __init__(self, place: Place, ram: Ram, start: int) -> None:
        self.place = place
        self.ram: Ram | None = ram
        self.start = start  # Within `ram`.
        self.identity = ram.block.identity if ram.block and place.fd >= 0 else None
        self.sync_fd = place.fd  # That of the first import at this address.
        self.made_by_runtime = False
        self.runtime_can_sync = False
        self.runtime_syncs = False  # Whether the runtime's own syncs around a run reach it.
        self.descriptors: set[int] = set()
        self.shapes: dict[int, int] = {}  # By descriptor, the model's shape under which it was bound.
        self.first_tensor = ""  # The name of the first that was bound here without a copy.
        self._fate = ""

    def release(self, fate: str = "has been destroyed. Bind other memory first.") -> None:
        if self.ram and 0 <= self.start < len(self.ram.cpu):
            self.ram.evict_clean_lines(self.start, self.place.size)
        self.ram, self._fate = None, fate

    def cpu_view(self, size: int, purpose: str) -> Array:
        """The first `size` bytes, as the CPU sees them."""
        return self.checked(size, purpose).cpu[self.start : self.start + size]

    def npu_read(self, size: int, purpose: str) -> Array:
        """The first `size` bytes, as the NPU sees them. Not a copy."""
        return self.checked(size, purpose).device[self.start : self.start + size]

    def npu_write(self, data: Array, purpose: str) -> None:
        """Store bytes behind the CPU's cache."""
        self.checked(len(data), purpose).device_write(self.start, data)

    def runtime_flush(self, size: int, purpose: str) -> None:
        """The runtime's own flush, which does nothing where the posed version's does not."""
        if ram := self._to_sync(size, purpose):
            ram.flush(self.start, size)

    def runtime_invalidate(self, size: int, purpose: str) -> None:
        if ram := self._to_sync(size, purpose):
            ram.invalidate(self.start, size)

    def checked(self, size: int, purpose: str) -> Ram:
        ram = self.ram
        if ram is None:
            raise bad_state(f"The memory bound to the {purpose} {self._fate}")
        if size > self.place.size:
            raise bad_argument(f"The {purpose} takes {size} bytes, but its memory has {self.place.size}. Give it more.")
        if self.start < 0 or self.start + size > len(ram.cpu):
            raise bad_argument(
                f"The {purpose} takes {size} bytes at offset {self.start}, outside its buffer of {len(ram.cpu)}. "
                "Check the descriptor's fd and offset."
            )
        return ram

    def _to_sync(self, size: int, purpose: str) -> Ram | None:
        ram = self.checked(size, purpose)
        if self.identity and not self._fd_is_open():
            raise bad_state(
                f"fd {self.sync_fd} has been closed, and the runtime still syncs the {purpose} through that number. "
                "Keep it open until every descriptor of its mapping is destroyed."
            )
        return ram if self.runtime_syncs else None

    def _fd_is_open(self) -> bool:
        with contextlib.suppress(OSError):
            return identify(self.sync_fd)[0] == self.identity
        return False
