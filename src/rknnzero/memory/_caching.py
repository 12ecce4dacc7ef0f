"""An allocator that keeps freed blocks for later requests. The design is MindSpore's, with a cap added."""

from __future__ import annotations

import bisect
import functools
import math
from collections import OrderedDict, deque

from .._base.checks import one_of, whole_number
from .._base.guard import guarded
from .._base.interrupts import uninterrupted
from .._errors import AllocationError
from ._allocator import Allocator, Strategy, upstream_of
from ._arena_interfaces import PersistentAllocator
from ._buffer import Buffer


class _Shelf:
    """Idle blocks of one alignment, by size, oldest first."""

    def __init__(self) -> None:
        self._sizes: list[int] = []  # sorted
        self._blocks: dict[int, deque[Buffer]] = {}

    def put(self, block: Buffer) -> None:
        if block.size not in self._blocks:
            self._blocks[block.size] = deque()
            bisect.insort(self._sizes, block.size)
        self._blocks[block.size].append(block)

    def smallest_from(self, size: int) -> int | None:
        index = bisect.bisect_left(self._sizes, size)
        return self._sizes[index] if index < len(self._sizes) else None

    def take(self, size: int, *, newest: bool) -> Buffer:
        blocks = self._blocks[size]
        block = blocks.pop() if newest else blocks.popleft()
        if not blocks:
            del self._blocks[size]
            del self._sizes[bisect.bisect_left(self._sizes, size)]
        return block


class CachingAllocator(Strategy):
    """Serves a request from the smallest freed block of its size, or larger but under `size << shift_factor`.

    It keeps up to `max_cached` idle bytes, dropping the oldest, and refuses requests above `max_request`; None lifts
    either limit. It locks whatever `thread_safe` says, because the garbage collector returns buffers on any thread.
    """

    def __init__(
        self,
        upstream: Allocator,
        shift_factor: int = 1,
        max_request: int | None = None,
        max_cached: int | None = 256 << 20,
        thread_safe: bool = True,
    ) -> None:
        super().__init__(upstream)
        one_of("thread_safe", thread_safe, (True, False))
        self._shift = whole_number("shift_factor", shift_factor, 0, 64)
        self._max_request = math.inf if max_request is None else whole_number("max_request", max_request)
        self._max_cached = math.inf if max_cached is None else whole_number("max_cached", max_cached)
        self._shelves: dict[int, _Shelf] = {}  # by alignment
        self._idle: OrderedDict[Buffer, _Shelf] = OrderedDict()  # oldest first
        self._cached = self._total = 0

    @property
    @guarded
    def total_size(self) -> int:
        """The bytes of all blocks, in use or cached."""
        return self._total

    @guarded
    @uninterrupted
    def clear(self) -> None:
        """Give cached blocks back to upstream. Buffers in use stay valid."""
        self._shut_down()

    def _allocate(self, size: int, alignment: int) -> Buffer:
        if size > self._max_request:
            raise AllocationError(
                f"a request for {size} bytes is above this cache's max_request of {self._max_request} "
                f"({self._live} bytes are in use). Raise max_request"
            )
        if found := self._best_fit(size, alignment):
            block, shelf = found
        else:
            block = self._fetch(size, alignment)
            shelf = self._shelves.setdefault(alignment, _Shelf())
            self._total += block.size
        return self._lend(block, 0, size, hit=bool(found), on_return=functools.partial(self._keep, block, shelf))

    def _best_fit(self, size: int, alignment: int) -> tuple[Buffer, _Shelf] | None:
        best, bound = None, max(size << self._shift, size + 1)
        for its_alignment, shelf in self._shelves.items():
            if its_alignment % alignment == 0:
                nearest = shelf.smallest_from(size)
                if nearest is not None and nearest < bound:
                    best, bound = shelf, nearest
        if best is None:
            return None
        block = best.take(bound, newest=True)
        del self._idle[block]
        self._cached -= block.size
        return block, best

    def _fetch(self, size: int, alignment: int) -> Buffer:
        try:
            return self._borrow(size, alignment)
        except MemoryError:
            # An arena regains no space from a flush, so the blocks would be lost for nothing.
            if not self._idle or _rests_on_an_arena(self._upstream):
                raise
        self._shut_down()
        return self._borrow(size, alignment)

    def _keep(self, block: Buffer, shelf: _Shelf) -> None:
        if self._closed or block.size > self._max_cached:
            self._release(block)
            return
        shelf.put(block)
        self._idle[block] = shelf
        self._cached += block.size
        while self._cached > self._max_cached:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        block, shelf = self._idle.popitem(last=False)
        shelf.take(block.size, newest=False)
        self._cached -= block.size
        self._release(block)

    def _release(self, block: Buffer) -> None:
        self._total -= block.size
        block.close()

    def _reserved(self) -> int:
        return self._total

    def _shut_down(self) -> None:
        while self._idle:
            self._drop_oldest()


def _rests_on_an_arena(allocator: object) -> bool:
    while isinstance(allocator, Strategy) and not isinstance(allocator, (PersistentAllocator, CachingAllocator)):
        allocator = upstream_of(allocator)
    return isinstance(allocator, PersistentAllocator)
