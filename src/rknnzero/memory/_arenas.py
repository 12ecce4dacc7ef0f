"""Arenas: one block from upstream, handed out by moving cursors. The design is TensorFlow Lite Micro's."""

from .._base.guard import guarded
from ._allocator import DEFAULT_ALIGNMENT
from ._arena_block import ArenaBlock
from ._arena_head import ArenaHead
from ._arena_interfaces import PersistentAllocator
from ._buffer import Buffer


class _ArenaTail(ArenaBlock, PersistentAllocator):
    def allocate_persistent(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        return self.allocate(size, alignment)

    @property
    @guarded
    def persistent_used_bytes(self) -> int:
        return self._size - self._tail

    def _allocate(self, size: int, alignment: int) -> Buffer:
        offset = self._aligned_down(self._tail - size, alignment)
        if offset < self._temp:
            raise self._full("a persistent buffer", size, alignment)
        self._tail = offset
        return self._lend(self._block, offset, size, hit=True, kind="persistent")


class PersistentArena(_ArenaTail):
    """`size` bytes of `upstream`, handed out from the end down. Space returns only at `reset`."""


class NonPersistentArena(ArenaHead):
    """`size` bytes of `upstream` for an overlay and temporaries. `allocate` gives a temporary."""

    def _allocate(self, size: int, alignment: int) -> Buffer:
        return self.allocate_temp(size, alignment)


class Arena(_ArenaTail, ArenaHead):
    """`size` bytes of `upstream`: the overlay and temporaries at the start, and persistent buffers at the end.

    `allocate` gives a persistent buffer. Sessions that take their scratch from one arena share the overlay.
    """
