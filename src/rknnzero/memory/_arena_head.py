"""The start of an arena: the overlay or resizable buffer, then temporaries."""

from __future__ import annotations

import functools
import threading
import weakref

from .._base.checks import whole_number
from .._base.guard import guarded
from .._base.interrupts import uninterrupted
from .._errors import InputError, StateError
from ._allocator import DEFAULT_ALIGNMENT, Allocator, ScratchSharer
from ._arena_block import ArenaBlock
from ._arena_interfaces import NonPersistentAllocator
from ._buffer import Buffer, lease_of, lend_part, set_extent
from ._tracing import Loan

_TEMP, _RESIZABLE, _OVERLAY, _SCRATCH = "temporary", "resizable", "overlay", "scratch"


class _Claim:
    """The hold of one buffer, with its views and slices, on the first `size` bytes of the overlay."""

    def __init__(self, kind: str, buffer: Buffer) -> None:
        self.kind, self.size = kind, buffer.size
        self.lease = weakref.ref(lease_of(buffer))


class ArenaHead(ArenaBlock, NonPersistentAllocator, ScratchSharer):
    def __init__(self, upstream: Allocator, size: int) -> None:
        super().__init__(upstream, size)
        self._base = 0  # where the overlay starts
        self._kept = 0  # the size that `reserve_overlay` asked for
        self._temps = 0
        self._claims: list[_Claim] = []
        self._resizable: weakref.ref[Buffer] | None = None
        self._scratch_lock = threading.RLock()

    @guarded
    @uninterrupted
    def allocate_temp(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        size, alignment = self._request(size, alignment)
        offset = self._aligned_up(self._temp, alignment)
        if offset + size > self._tail:
            raise self._full("a temporary", size, alignment)
        self._temp = offset + size
        buffer = self._lend(self._block, offset, size, hit=True, on_return=self._temp_returned, kind=_TEMP)
        self._temps += 1
        return buffer

    @guarded
    def deallocate_temp(self, buffer: Buffer) -> None:
        self._check_mine(buffer)
        loan = self._loans.get(weakref.ref(buffer))
        if loan is None or loan.kind != _TEMP:
            raise InputError(f"{buffer!r} is not a temporary. Use free() for it")
        buffer.close()

    @property
    @guarded
    def all_temps_deallocated(self) -> bool:
        return not self._temps

    @guarded
    def reset_temps(self) -> None:
        self._check_open()
        if self._temps:
            raise StateError(
                f"buffers, views or sessions still use the memory of {self._temps} of the temporaries. "
                "Deallocate or delete them first: memory_map() lists them"
            )
        self._temp = self._head

    @guarded
    @uninterrupted
    def allocate_resizable(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        size, alignment = self._request(size, alignment)
        if self._claimed(_RESIZABLE):
            raise StateError("an arena has one resizable buffer, and it or a view of it is still in use. Resize that")
        if self._claimed(_SCRATCH) or self._claimed_size():
            raise StateError(
                "the resizable buffer would lie on the overlay, and views or sessions still use that memory. "
                "Close or delete them first, or use allocate_temp()"
            )
        self._move(self._place("the resizable buffer", size, alignment), size)
        self._kept = 0
        buffer = self._claim(_RESIZABLE, size)
        self._resizable = weakref.ref(buffer)
        self._hits += 1
        self._settle()
        return buffer

    @guarded
    @uninterrupted
    def resize(self, buffer: Buffer, size: int, alignment: int = 1) -> Buffer:
        size, alignment = self._request(size, alignment)
        self._check_resizable(buffer)
        self._place("the resizable buffer", size, alignment)
        before = buffer.size
        if size < before:  # on a new lease, so that the old one lives on only if views or slices hold it
            set_extent(buffer, size, lease_of(self._claim(_RESIZABLE, size)))
            if self._claimed_size() > size:
                self._stretch(buffer, before)
                raise _cannot_shrink("the resizable buffer")
        self._move(self._base, size)
        self._stretch(buffer, size)
        self._settle()
        return buffer

    @guarded
    def deallocate_resizable(self, buffer: Buffer) -> None:
        self._check_resizable(buffer)
        self._check_temps_reset("the resizable buffer")
        buffer.close()

    @guarded
    @uninterrupted
    def reserve_overlay(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> None:
        size, alignment = self._request(size, alignment)
        resizable = self._resizable() if self._resizable else None
        if resizable is not None and not resizable.closed:
            self.resize(resizable, size, alignment)
            return
        base = self._place("an overlay", size, alignment)
        if size < (self._head - self._base if self._claimed(_SCRATCH) else self._claimed_size()):
            raise _cannot_shrink("the overlay")
        self._kept = size
        self._move(base, size)
        self._settle()

    @property
    @guarded
    @uninterrupted
    def overlay(self) -> Buffer:
        self._check_open()
        return self._claim(_OVERLAY, self._head - self._base)

    @property
    @guarded
    def non_persistent_used_bytes(self) -> int:
        return self._temp

    @guarded
    def available(self, alignment: int = DEFAULT_ALIGNMENT) -> int:
        self._check_open()
        alignment = whole_number("alignment", alignment, 1)
        return max(self._aligned_down(self._tail, alignment) - self._aligned_up(self._temp, alignment), 0)

    @guarded
    @uninterrupted
    def reset(self) -> None:
        super().reset()
        self._base = self._kept = 0
        self._settle()

    @guarded
    def _shared_scratch(self, size: int) -> tuple[Buffer, threading.RLock]:
        """A session's scratch is the start of the overlay."""
        size, alignment = self._request(size, DEFAULT_ALIGNMENT)
        if self._claimed(_RESIZABLE):
            raise StateError(
                "a session's scratch would lie on the arena's resizable buffer. Deallocate that and its views first"
            )
        current = self._head - self._base
        if size > current or (self._start + self._base) % alignment:
            grown = max(size, current)
            self._move(self._place("a session's scratch", grown, alignment), grown)
        buffer = self._claim(_SCRATCH, size)
        self._hits += 1
        self._settle()
        return buffer, self._scratch_lock

    def _place(self, what: str, size: int, alignment: int) -> int:
        """Where an overlay of this size and alignment would start."""
        self._check_temps_reset(what)
        base = self._aligned_up(0, alignment)
        if self._claimed(_RESIZABLE) or self._claimed(_SCRATCH) or self._claimed_size():
            base = self._base
            if (self._start + base) % alignment:
                raise InputError(
                    f"{what} cannot be aligned to {alignment}: that memory is in use at {self._start + base:#x}, and "
                    "never moves. Ask for this alignment from the start"
                )
        if base + size > self._tail:
            raise self._full(what, size, alignment)
        return base

    def _move(self, base: int, size: int) -> None:
        if self._temp == self._head:
            self._temp = base + size
        self._base, self._head = base, base + size

    def _claim(self, kind: str, size: int) -> Buffer:
        buffer = lend_part(self._block, self._base, size, functools.partial(self._guard.defer, self._settle), self)
        self._claims.append(_Claim(kind, buffer))
        return buffer

    def _stretch(self, buffer: Buffer, size: int) -> None:
        lease = lease_of(buffer)
        next(claim for claim in self._claims if claim.lease() is lease).size = size
        set_extent(buffer, size, lease)

    def _claimed(self, kind: str) -> int:
        return sum(claim.kind == kind and claim.lease() is not None for claim in self._claims)

    def _claimed_size(self) -> int:
        return max((claim.size for claim in self._claims if claim.lease() is not None), default=0)

    def _settle(self) -> None:
        """Shrink the overlay to what is still needed, and enter it in the accounts as one buffer."""
        self._claims = [claim for claim in self._claims if claim.lease() is not None]
        sessions, resizable = self._claimed(_SCRATCH), self._claimed(_RESIZABLE)
        size = self._head - self._base if sessions else max(self._kept, self._claimed_size())
        self._move(self._base if size or resizable else 0, size)
        previous = self._loans.get(_OVERLAY)
        self._erase(_OVERLAY)
        if size or resizable:
            loan = Loan(_OVERLAY, self._fd, self._offset + self._base, size, None)
            if resizable:
                loan.kind, loan.handle = _RESIZABLE, self._resizable
            if sessions:
                loan.holder = f"the scratch of {sessions} session{'s' * (sessions > 1)}"
            if previous:
                loan.allocated_at = previous.allocated_at
            self._record(_OVERLAY, loan)

    def _temp_returned(self) -> None:
        self._temps -= 1

    def _check_temps_reset(self, what: str) -> None:
        if self._temp != self._head:
            raise StateError(
                f"temporaries lie behind the overlay, so there is no changing its size for {what}. Deallocate them "
                "and call reset_temps(), or call reserve_overlay() before allocating any"
            )

    def _check_resizable(self, buffer: Buffer) -> None:
        self._check_mine(buffer)
        if self._resizable is None or self._resizable() is not buffer:
            raise InputError(f"{buffer!r} is not this arena's resizable buffer")

    def _in_use(self) -> bool:
        return any(key is not _OVERLAY for key in self._loans) or bool(self._claims)

    def _shut_down(self) -> None:
        super()._shut_down()
        self._kept = 0
        self._settle()


def _cannot_shrink(what: str) -> StateError:
    return StateError(f"{what} cannot shrink while views or sessions still use its memory. Close or delete them first")
