"""The block and the cursors that all arenas share."""

from .._base.checks import whole_number
from .._base.guard import guarded
from .._errors import AllocationError, StateError
from ._allocator import DEFAULT_ALIGNMENT, Allocator, Strategy


class ArenaBlock(Strategy):
    """Offsets in the block: the overlay ends at `_head`, temporaries at `_temp`, and free space at `_tail`."""

    def __init__(self, upstream: Allocator, size: int) -> None:
        super().__init__(upstream)
        self._size = whole_number("size", size)
        self._block = self._borrow(self._size, DEFAULT_ALIGNMENT)
        self._start, self._fd, self._offset = self._block.address, self._block.fd, self._block.offset
        self._head = self._temp = 0
        self._tail = self._size

    @property
    def size(self) -> int:
        return self._size

    @guarded
    def reset(self) -> None:
        """Make the whole arena free again. Every buffer must be gone, with its views and slices."""
        self._check_open()
        if self._in_use():
            raise StateError(
                "the arena cannot be reset while buffers, views or sessions still use its memory. "
                "Close or delete them first: memory_map() lists them"
            )
        self._head = self._temp = 0
        self._tail = self._size

    def _in_use(self) -> bool:
        return bool(self._loans)

    def _aligned_up(self, offset: int, alignment: int) -> int:
        return offset + -(self._start + offset) % alignment

    def _aligned_down(self, offset: int, alignment: int) -> int:
        return offset - (self._start + offset) % alignment

    def _full(self, what: str, size: int, alignment: int) -> AllocationError:
        persistent = self._size - self._tail
        return AllocationError(
            f"the arena has no room for {what} of {size} bytes aligned to {alignment}: {persistent + self._temp} of "
            f"its {self._size} bytes are used ({persistent} persistent, {self._temp} not). Make it larger; freed "
            "buffers return their space only at a reset"
        )

    def _reserved(self) -> int:
        return 0 if self._closed and not self._in_use() else self._size

    def _shut_down(self) -> None:
        self._block.close()
