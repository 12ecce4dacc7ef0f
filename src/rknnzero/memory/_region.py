"""One fixed block of memory, as a source."""

import bisect
import functools

from .._base.checks import round_up
from .._errors import AllocationError, InputError
from ._allocator import DEFAULT_ALIGNMENT, BookkeepingAllocator
from ._buffer import Buffer


class Region(BookkeepingAllocator):
    """Hands out parts of one buffer, first fit, and reuses what is freed.

    It makes an allocator, and so an arena's upstream, of memory from `Buffer.from_physical` or `Buffer.from_fd`.
    It holds that memory itself: you may close `buffer`, and must not use it for anything else meanwhile.
    """

    def __init__(self, buffer: Buffer) -> None:
        if not isinstance(buffer, Buffer):
            raise InputError(f"Region takes a Buffer, not {buffer!r}. Use Buffer.from_physical() or Buffer.from_fd()")
        super().__init__()
        self._size = buffer.size
        self._block = buffer.slice(0, buffer.size)
        self._gaps = [(0, buffer.size)]  # start and end, in order, never touching

    @property
    def size(self) -> int:
        return self._size

    def _allocate(self, size: int, alignment: int) -> Buffer:
        base = self._block.address
        for index, (low, high) in enumerate(self._gaps):
            start = round_up(base + low, alignment) - base
            if start + max(size, 1) <= high:
                # Whole cache lines, so that syncing one buffer never touches the next.
                end = min(round_up(base + start + max(size, 1), DEFAULT_ALIGNMENT) - base, high)
                self._gaps[index : index + 1] = [(end, high)] if end < high else []
                if (line := start - (base + start) % DEFAULT_ALIGNMENT) > low:
                    self._gaps.insert(index, (low, line))
                on_return = functools.partial(self._reopen, max(line, low), end)
                return self._lend(self._block, start, size, hit=True, on_return=on_return)
        largest = max((high - low for low, high in self._gaps), default=0)
        raise AllocationError(
            f"{self!r} has no room for {size} bytes aligned to {alignment}: {self._live} of its {self._size} bytes are "
            f"in use, and the largest gap is {largest}. Free some buffers, or reserve a larger region"
        )

    def _reopen(self, start: int, end: int) -> None:
        index = bisect.bisect(self._gaps, (start, end))
        if index < len(self._gaps) and self._gaps[index][0] == end:
            end = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        self._gaps.insert(index, (start, end))

    def _reserved(self) -> int:
        return 0 if self._closed and not self._loans else self._size

    def _shut_down(self) -> None:
        self._block.close()

    def __repr__(self) -> str:
        return f"Region({self._block!r})"
