"""Allocators that pass each request on, and keep nothing. The first two follow TF-TRT's adapters."""

from __future__ import annotations

import math
from typing import Callable

from .._base.checks import whole_number
from .._errors import AllocationError, InputError
from ._allocator import Allocator, Strategy
from ._buffer import Buffer


class _Adaptor(Strategy):
    def __init__(self, upstream: Allocator) -> None:
        super().__init__(upstream)
        self._borrowed = 0

    def _pass_on(self, size: int, alignment: int, *, pad: bool = False) -> Buffer:
        asked = (size + alignment - 1, 1) if pad else (size, alignment)
        block = self._borrow(*asked)
        self._borrowed += block.size

        def give_back() -> None:
            self._borrowed -= block.size
            block.close()

        return self._lend(block, -block.address % alignment, size, hit=False, on_return=give_back)

    def _allocate(self, size: int, alignment: int) -> Buffer:
        return self._pass_on(size, alignment)

    def _reserved(self) -> int:
        return self._borrowed


class AlignedAllocator(_Adaptor):
    """Aligns every buffer to `alignment` as well as to what is asked, padding only if `upstream` cannot do it."""

    def __init__(self, upstream: Allocator, alignment: int = 512) -> None:
        super().__init__(upstream)
        self._alignment = whole_number("alignment", alignment, 1)
        self._unmet: set[int] = set()  # alignments that upstream has refused or ignored

    def _allocate(self, size: int, alignment: int) -> Buffer:
        alignment = math.lcm(alignment, self._alignment)
        if alignment not in self._unmet:
            try:
                return self._pass_on(size, alignment)
            except InputError:
                pass  # if the cause was not the alignment, the padded request fails too
        buffer = self._pass_on(size, alignment, pad=True)
        self._unmet.add(alignment)
        return buffer


class CallbackAllocator(_Adaptor):
    """Memory from your own functions.

    `allocate(size, alignment, flags)` returns a `Buffer`, or None if there is no memory. `free(buffer)` gets that
    buffer back once nothing uses it. It runs as a finalizer, on any thread, so it must not wait for a lock.
    """

    def __init__(
        self, allocate: Callable[[int, int, int], Buffer | None], free: Callable[[Buffer], object], *, flags: int = 0
    ) -> None:
        for name, function in (("allocate", allocate), ("free", free)):
            if not callable(function):
                raise InputError(f"{name} must be a function, not {function!r}")
        super().__init__(Callbacks(allocate, free, whole_number("flags", flags)))


class Callbacks(Allocator):
    def __init__(
        self, allocate: Callable[[int, int, int], Buffer | None], free: Callable[[Buffer], object], flags: int
    ) -> None:
        self._allocate, self._free, self._flags = allocate, free, flags

    def allocate(self, size: int, alignment: int = 1) -> Buffer:
        buffer = self._allocate(size, alignment, self._flags)
        if buffer is None:
            raise AllocationError(f"the allocate callback has no memory for {size} bytes aligned to {alignment}")
        if not isinstance(buffer, Buffer):
            raise InputError(f"the allocate callback returned {buffer!r}, not a Buffer. Buffer.from_fd() wraps an fd")
        return buffer

    def free(self, buffer: Buffer) -> None:
        self._free(buffer)


class LimitAllocator(_Adaptor):
    """Refuses a request that would bring the bytes in use above `limit`."""

    def __init__(self, upstream: Allocator, limit: int) -> None:
        super().__init__(upstream)
        self._limit = whole_number("limit", limit)

    @property
    def limit(self) -> int:
        return self._limit

    def _allocate(self, size: int, alignment: int) -> Buffer:
        if self._live + size > self._limit:
            raise AllocationError(
                f"a request for {size} bytes, with {self._live} in use, would pass the limit of {self._limit}. "
                "Free buffers and their views, or raise the limit"
            )
        return self._pass_on(size, alignment)
