"""Dma-bufs behind a write-back cache, for every mock in the process.

The file's own bytes are what the CPU sees, through anyone's mapping. What devices see is a second copy, and only a
sync moves lines between the two. A third copy tells which lines the CPU has changed since.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import mmap
import os
import stat
import sys
import threading
import weakref
from collections.abc import Callable

import numpy as np

from .._base.arrays import Array
from ._layout import JUNK

LINE = 64
REAL = "real"  # The heap of a dma-buf that this machine's kernel made. Its caches are real, and are not simulated.
_MOST_JUNK = 16 << 20  # Beyond this a fresh buffer holds zeros, which take no memory until they are used.
_STALE = np.arange(LINE, dtype=np.uint8) * 37 + 11  # A line that no program would write.

_GET_GENERATION = 0x80087601  # FS_IOC_GETVERSION

Identity = tuple[int, int]
_blocks: dict[Identity, Block] = {}


def identify(fd: int) -> tuple[Identity, int]:
    """And its size. Laptops have few dma-bufs, so any file that can be mapped counts as one too."""
    status = os.fstat(fd)
    if not (stat.S_ISREG(status.st_mode) or _is_real_dma_buf(status)):
        raise OSError(errno.ENOTTY, os.strerror(errno.ENOTTY))
    return (status.st_dev, status.st_ino), status.st_size


def _is_real_dma_buf(status: os.stat_result) -> bool:
    """It has no file type. Nor has an eventfd, but that is empty."""
    return not stat.S_IFMT(status.st_mode) and status.st_size > 0


def _generation(fd: int) -> bytes:
    """A Linux disk gives a deleted file's inode to the next one, and only this tells the two apart."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return fcntl.ioctl(fd, _GET_GENERATION, bytes(8))
    return b""


def open_files() -> dict[Identity, int]:
    """An fd for each file that this process has open. Nothing else tells the mock that a buffer was closed."""
    found = {}
    for name in os.listdir("/proc/self/fd" if os.path.isdir("/proc/self/fd") else "/dev/fd"):
        with contextlib.suppress(OSError):
            status = os.fstat(int(name))
            found[status.st_dev, status.st_ino] = int(name)
    return found


class Block:
    """What is known of one dma-buf. It holds no fd, so that it keeps nothing alive."""

    def __init__(self, fd: int, heap: str | None = None, owner: object = None) -> None:
        self.identity, self.size = identify(fd)
        self.generation = _generation(fd)
        self.heap = REAL if _is_real_dma_buf(os.fstat(fd)) else heap
        self.owner = owner  # A token of the kernel that allocated it.
        self.physical_address: int | None = None
        self.cached = False
        self.started = False  # Whether it has seen a sync that hands it to the CPU.
        self.lock = threading.RLock()
        self._junk = 0
        self._copies: tuple[Array, Array] | None = None
        self._mapped: Callable[[], Ram | None] = lambda: None

    def fill_with_junk(self, fd: int) -> None:
        self._junk = os.pwrite(fd, bytes([JUNK]) * min(self.size, _MOST_JUNK), 0)

    def map(self, fd: int) -> Ram:
        """A mapping of our own, so that only the fd and the offset decide what a device sees."""
        ram = self._mapped()
        if ram is None or not ram.cpu.flags.writeable:
            ram = Ram(self, _map(fd, self.size))
            self._mapped = weakref.ref(ram)
        return ram

    def copies(self) -> tuple[Array, Array]:
        """What devices see, and what the CPU saw at the last sync."""
        if self._copies is None:
            self._copies = np.zeros(self.size, np.uint8), np.zeros(self.size, np.uint8)
            for copy in self._copies:
                copy[: self._junk] = JUNK
        return self._copies


class Ram:
    """A mapped block, as the CPU and as devices see it. Without a cached block the two agree."""

    def __init__(self, block: Block | None, cpu: Array) -> None:
        self.block = block
        self.cpu = cpu

    @property
    def cached(self) -> bool:
        return self.block is not None and self.block.cached and self.cpu.flags.writeable

    @property
    def device(self) -> Array:
        return self.block.copies()[0] if self.block and self.cached else self.cpu

    def start_caching(self) -> None:
        """For a file that the mock did not allocate. What it holds has reached memory."""
        if self.block and not self.block.cached and not len(self.cpu) % LINE:
            for copy in self.block.copies():
                copy[:] = self.cpu
            self.block.cached = True

    def is_dirty(self, offset: int, size: int) -> bool:
        if not self.cached:
            return False
        cpu, _, clean = self._lines(offset, size)
        return bool(_differing(cpu, clean).size)

    def flush(self, offset: int, size: int) -> None:
        if self.block and self.cached:
            with self.block.lock:
                cpu, device, clean = self._lines(offset, size)
                dirty = _differing(cpu, clean)
                device[dirty] = clean[dirty] = cpu[dirty]

    def invalidate(self, offset: int, size: int) -> None:
        """Dirty lines are lost."""
        if self.block and self.cached:
            with self.block.lock:
                cpu, device, clean = self._lines(offset, size)
                dirty, stale = _differing(cpu, clean), _differing(clean, device)
                cpu[dirty] = clean[dirty]
                cpu[stale] = clean[stale] = device[stale]

    def evict_clean_lines(self, offset: int, size: int) -> None:
        """As time does. The CPU then sees memory, except where it has written."""
        if self.block and self.cached:
            with self.block.lock:
                cpu, device, clean = self._lines(offset, size)
                stale = _differing(clean, device)
                stale = stale[(cpu[stale] == clean[stale]).all(axis=1)]
                cpu[stale] = clean[stale] = device[stale]

    def device_write(self, offset: int, data: Array, *, spoil: bool = False) -> None:
        """Dirty lines are written back on top of it, which is the worst moment that a cache can choose.

        A CPU write is seen only if it changes a line. `spoil` is for memory that the CPU may fill again with what it
        held before: it makes the stale lines unlike anything.
        """
        where = slice(offset, offset + len(data))
        with self.block.lock if self.block else contextlib.nullcontext():
            self.device[where] = data
            self.flush(offset, len(data))
            if spoil and self.block and self.cached:
                stale = np.tile(_STALE, -(-len(data) // LINE))[: len(data)]
                self.cpu[where] = self.block.copies()[1][where] = stale

    def _lines(self, offset: int, size: int) -> list[Array]:
        assert self.block is not None
        lines = slice(offset - offset % LINE, -(-(offset + size) // LINE) * LINE)
        return [view[lines].view(np.uint64).reshape(-1, LINE // 8) for view in (self.cpu, *self.block.copies())]


def _differing(these: Array, those: Array) -> Array:
    return np.flatnonzero((these != those).view(np.uint64))  # A line's eight bools are tested as one uint64.


def _map(fd: int, size: int) -> Array:
    try:
        return np.frombuffer(mmap.mmap(fd, size), np.uint8)
    except PermissionError:
        pass
    try:  # An invalidation changes what the CPU sees even through a read-only fd.
        with open(f"/proc/self/fd/{fd}", "r+b", buffering=0) as file:
            return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
    except OSError:
        return np.frombuffer(mmap.mmap(fd, size, access=mmap.ACCESS_READ), np.uint8)


def block_of(fd: int) -> Block:
    identity, size = identify(fd)
    block = _blocks.get(identity)
    return block if block and (block.size, block.generation) == (size, _generation(fd)) else _register(Block(fd))


def new_block(fd: int, heap: str, owner: object) -> Block:
    return _register(Block(fd, heap, owner))


def live_blocks() -> list[Block]:
    """Forgets those that have been closed."""
    known = dict(_blocks)  # First, because another thread may allocate during the search.
    for identity in known.keys() - open_files().keys():
        _blocks.pop(identity, None)
        del known[identity]
    return list(known.values())


_since_sweep = 0


def _register(block: Block) -> Block:
    global _since_sweep
    _since_sweep += max(block.size, 1 << 18)
    if _since_sweep > 64 << 20:
        _since_sweep = 0
        live_blocks()
    _blocks[block.identity] = block
    return block
