"""The allocator interface, and the bookkeeping that the library's own allocators share."""

from __future__ import annotations

import abc
import functools
import threading
import weakref
from typing import Callable, NamedTuple, TypeVar

from .._base.checks import whole_number
from .._base.guard import Guard, guarded
from .._base.interrupts import uninterrupted
from .._errors import InputError, StateError, UnsupportedError
from ._buffer import Buffer, lend_part, owner_of
from ._tracing import Loan, watch

# Twice arm64's cache line, as the kernel uses for DMA: neighbours that share a line corrupt each other.
DEFAULT_ALIGNMENT = 128

Self = TypeVar("Self", bound="Allocator")


class Stats(NamedTuple):
    """An allocator's accounts, in bytes but for the counts."""

    live: int = 0  # handed out and not yet back
    peak: int = 0  # the most that was ever live
    reserved: int = 0  # held from upstream or the system, live or idle
    hits: int = 0  # requests served from memory already held
    misses: int = 0  # requests that needed new memory
    buffers: int = 0  # how many are live


class Allocator(abc.ABC):
    """Where a session gets memory. A subclass needs only `allocate`."""

    @abc.abstractmethod
    def allocate(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        """A buffer of `size` bytes whose address is a multiple of `alignment`. Its contents are undefined."""

    def free(self, buffer: Buffer) -> None:
        """Take back a buffer that `allocate` returned."""
        buffer.close()

    @property
    def stats(self) -> Stats:
        raise UnsupportedError(f"{type(self).__name__} keeps no accounts. Wrap it in a LimitAllocator to get them")

    def memory_map(self) -> str:
        """Who holds what, a line for each buffer that is out. It is for people: the wording may change."""
        raise UnsupportedError(f"{type(self).__name__} keeps no accounts. Wrap it in a LimitAllocator to get them")

    def close(self) -> None:  # noqa: B027
        """Give back idle memory and refuse new requests. Buffers that are still out stay valid."""

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class BookkeepingAllocator(Allocator):
    """Checks, locking and accounts. A subclass finds the memory in `_allocate`, and hands it out with `_lend`."""

    def __init__(self) -> None:
        self._guard = Guard()
        self._closed = False
        self._live = self._peak = self._hits = self._misses = 0
        self._loans: dict[object, Loan] = {}  # by a weak reference to the buffer

    @abc.abstractmethod
    def _allocate(self, size: int, alignment: int) -> Buffer: ...

    def _reserved(self) -> int:
        return self._live

    def _shut_down(self) -> None:
        """Give back what is idle."""

    @guarded
    @uninterrupted
    def allocate(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        return self._allocate(*self._request(size, alignment))

    def free(self, buffer: Buffer) -> None:
        self._check_mine(buffer)
        buffer.close()

    @property
    @guarded
    def stats(self) -> Stats:
        return Stats(self._live, self._peak, self._reserved(), self._hits, self._misses, len(self._loans))

    @guarded
    def memory_map(self) -> str:
        stats = self.stats
        title = f"{type(self).__name__}: {stats.live} bytes live, {stats.reserved} reserved, peak {stats.peak}"
        return "\n  ".join([title, *map(str, self._outstanding())])

    def close(self) -> None:
        """Give back idle memory and refuse new requests. Buffers that are still out stay valid.

        It raises StateError, and changes nothing, while one of them is bound to a tensor.
        """
        if not (self._closed or self._guard.forked) and any(loan.bound for loan in self._outstanding()):
            raise StateError(
                f"buffers of this {type(self).__name__} are bound to tensors. Unbind them or close the session first"
            )
        self._guard.finish(self._close)

    def __exit__(self, *exception: object) -> None:
        if exception and exception[0] is not None:  # a StateError about open sessions would hide this exception
            self._guard.finish(self._close)
        else:
            self.close()

    def _close(self) -> None:
        if not self._closed:
            self._closed = True
            self._shut_down()

    def _check_open(self) -> None:
        if self._closed:
            raise StateError(f"this {type(self).__name__} is closed")

    def _check_mine(self, buffer: Buffer) -> None:
        if not isinstance(buffer, Buffer) or owner_of(buffer) is not self:
            raise InputError(f"{buffer!r} did not come from this {type(self).__name__}")
        if buffer.closed:
            raise StateError("this buffer was already freed")

    def _request(self, size: int, alignment: int) -> tuple[int, int]:
        self._check_open()
        return whole_number("size", size), whole_number("alignment", alignment, 1)

    def _lend(
        self,
        block: Buffer,
        offset: int,
        size: int,
        *,
        hit: bool,
        on_return: Callable[[], object] | None = None,
        kind: str = "",
    ) -> Buffer:
        """Hand out a part of `block`. `on_return` runs under the lock when nothing refers to that part any more."""
        loan = Loan(kind, block.fd, block.offset + offset, size, None)
        returned = functools.partial(self._returned, loan, on_return)
        buffer = lend_part(block, offset, size, functools.partial(self._guard.defer, returned), self)
        loan.handle = weakref.ref(buffer)
        self._record(loan.handle, loan)
        self._hits += hit
        self._misses += not hit
        return buffer

    def _returned(self, loan: Loan, on_return: Callable[[], object] | None) -> None:
        self._erase(loan.handle)
        if on_return:
            on_return()

    def _record(self, key: object, loan: Loan) -> None:
        self._loans[key] = loan
        self._live += loan.size
        self._peak = max(self._peak, self._live)
        if loan.allocated_at:
            watch(self._leaks)

    def _erase(self, key: object) -> None:
        if loan := self._loans.pop(key, None):
            self._live -= loan.size

    @guarded
    def _outstanding(self) -> list[Loan]:
        return sorted(self._loans.values(), key=lambda loan: (loan.fd or 0, loan.offset))

    def _leaks(self) -> list[str]:
        loans = [] if self._guard.forked else self._outstanding()
        return [f"{type(self).__name__}: {loan}" for loan in loans if loan.allocated_at]


class Strategy(BookkeepingAllocator):
    """An allocator that gets its memory from another. It never closes that one, which others may use."""

    def __init__(self, upstream: Allocator) -> None:
        super().__init__()
        check_allocator("upstream", upstream)
        self._upstream: Allocator | None = upstream

    def _borrow(self, size: int, alignment: int) -> Buffer:
        assert self._upstream is not None
        return borrow(self._upstream, size, alignment, type(self).__name__)

    def _close(self) -> None:
        super()._close()
        self._upstream = None  # so that a stack which nobody else holds gives back its idle memory too


class ScratchSharer(Allocator):
    """An allocator that gives every session the same scratch memory."""

    @abc.abstractmethod
    def _shared_scratch(self, size: int) -> tuple[Buffer, threading.RLock]: ...


def shared_scratch(allocator: ScratchSharer, size: int) -> tuple[Buffer, threading.RLock]:
    """The memory, and the lock that each of its users holds while it runs."""
    return allocator._shared_scratch(size)  # noqa: SLF001


class TensorsApart(Allocator):
    """An allocator that holds weights and scratch, and leaves inputs and outputs to another."""

    @abc.abstractmethod
    def _source_of_tensors(self) -> Allocator: ...


def source_of_tensors(allocator: Allocator) -> Allocator:
    return allocator._source_of_tensors() if isinstance(allocator, TensorsApart) else allocator  # noqa: SLF001


def upstream_of(allocator: Strategy) -> Allocator | None:
    return allocator._upstream  # noqa: SLF001


@uninterrupted
def borrow(allocator: Allocator, size: int, alignment: int, holder: str = "a session") -> Buffer:
    """Allocate from any allocator, a user's included, and check what it gave.

    The result is freed through `allocator.free` once it is closed or dropped and its views are gone.
    `holder` names the borrower in the allocator's memory map.
    """
    block = allocator.allocate(size, alignment)
    if not isinstance(block, Buffer):
        raise InputError(f"{type(allocator).__name__}.allocate returned {block!r} instead of a Buffer")
    buffer = lend_part(block, 0, min(size, block.size), functools.partial(_give_back, allocator, block))
    if block.size < size or block.address % alignment:
        got = f"{block.size} bytes at {block.address:#x}"
        buffer.close()
        raise InputError(
            f"{type(allocator).__name__} was asked for {size} bytes aligned to {alignment}, and gave {got}"
        )
    owner = owner_of(block)
    if isinstance(owner, BookkeepingAllocator) and (loan := owner._loans.get(weakref.ref(block))):  # noqa: SLF001
        loan.holder, loan.borrower = holder, weakref.ref(buffer)
    return buffer


def _give_back(allocator: Allocator, block: Buffer) -> None:
    if not block.closed:
        allocator.free(block)


def check_allocator(name: str, allocator: object) -> None:
    if isinstance(allocator, type) or not (hasattr(allocator, "allocate") and hasattr(allocator, "free")):
        raise InputError(f"{name} must be an Allocator, not {allocator!r}")
