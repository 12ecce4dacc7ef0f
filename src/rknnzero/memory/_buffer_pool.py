"""A pool of equal buffers. The design is TensorFlow's profiler's, with a bound and checks added."""

from __future__ import annotations

import functools
import gc
import math
import numbers
import threading
import time

from .._base.checks import whole_number
from .._base.guard import guarded
from .._base.interrupts import uninterrupted
from .._errors import AllocationError, InputError
from ._allocator import DEFAULT_ALIGNMENT, Allocator, Strategy
from ._buffer import Buffer

# Nothing tells a waiter that the last other thread has ended, so it looks this often, in seconds.
_PATIENCE = 0.25


class BufferPool(Strategy):
    """Buffers of `buffer_size` bytes from `upstream`, at most `max_buffers` of them, kept for the next user.

    `acquire` waits for a buffer. `allocate` never does, because a session that asks could be waiting for itself.
    """

    def __init__(
        self,
        upstream: Allocator,
        buffer_size: int,
        max_buffers: int | None = None,
        *,
        alignment: int = DEFAULT_ALIGNMENT,
    ) -> None:
        super().__init__(upstream)
        self._buffer_size = whole_number("buffer_size", buffer_size)
        self._max_buffers = math.inf if max_buffers is None else whole_number("max_buffers", max_buffers, 1)
        self._alignment = whole_number("alignment", alignment, 1)
        self._idle: list[Buffer] = []
        # In order of arrival. Each sleeps on its own bare lock, which a finalizer can release without waiting.
        self._waiters: list[threading.Lock] = []

    @property
    def buffer_size(self) -> int:
        return self._buffer_size

    def acquire(self, timeout: float | None = None) -> Buffer:
        """The most recently reclaimed buffer, or a new one. At the bound it waits, for `timeout` seconds if given."""
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout >= 0):
            raise InputError(f"timeout must be None or a number of seconds, at least 0, not {timeout!r}")
        buffer = self._take(None)
        return self._wait(timeout) if buffer is None else buffer

    def reclaim(self, buffer: Buffer) -> None:
        """Close a buffer of this pool. It is idle again once its views and slices are gone too."""
        self.free(buffer)

    @guarded
    @uninterrupted
    def destroy_idle(self) -> None:
        """Give idle buffers back to upstream. The pool stays usable."""
        self._shut_down()

    def _allocate(self, size: int, alignment: int) -> Buffer:
        if size > self._buffer_size:
            raise AllocationError(
                f"{size} bytes do not fit in this pool's buffers of {self._buffer_size}. Raise its buffer_size"
            )
        if self._alignment % alignment:
            raise InputError(
                f"this pool's buffers are aligned to {self._alignment}, not {alignment}. Make it with that alignment="
            )
        if len(self._loans) >= self._max_buffers:
            raise self._exhausted("")
        hit = bool(self._idle)
        block = self._idle.pop() if hit else self._borrow(self._buffer_size, self._alignment)
        return self._lend(block, 0, size, hit=hit, on_return=functools.partial(self._keep, block))

    def _wait(self, timeout: float | None) -> Buffer:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        waiter = threading.Lock()
        waiter.acquire()
        try:
            while (buffer := self._take(waiter)) is None:
                left = deadline - time.monotonic()
                if left <= 0:
                    raise self._exhausted(f" after {timeout} s")
                if timeout is None and threading.active_count() == 1 and self._strays() == self._max_buffers:
                    gc.collect()  # the views may be garbage in a cycle
                    if self._strays() == self._max_buffers:
                        raise self._exhausted(", and no other thread could return one")
                    continue
                waiter.acquire(timeout=min(left, _PATIENCE))
            return buffer
        finally:
            self._guard.finish(functools.partial(self._leave, waiter))

    @guarded
    @uninterrupted
    def _take(self, waiter: threading.Lock | None) -> Buffer | None:
        """A buffer, unless all that are free are due to earlier waiters."""
        self._check_open()
        if waiter and waiter not in self._waiters:
            self._waiters.append(waiter)
        ahead = self._waiters.index(waiter) if waiter else len(self._waiters)
        if len(self._loans) + ahead >= self._max_buffers:
            return None
        buffer = self._allocate(self._buffer_size, self._alignment)
        if waiter:
            self._waiters.remove(waiter)
        return buffer

    def _leave(self, waiter: threading.Lock) -> None:
        if waiter in self._waiters:
            self._waiters.remove(waiter)
            self._wake()

    def _keep(self, block: Buffer) -> None:
        if self._closed:
            block.close()
        else:
            self._idle.append(block)
            self._wake()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if waiter.locked():
                waiter.release()

    def _strays(self) -> int:
        return sum(loan.stray for loan in self._outstanding())

    def _exhausted(self, when: str) -> AllocationError:
        advice = "Reclaim one, or raise max_buffers"
        if strays := self._strays():
            advice = f"Views or slices still hold {strays} that were reclaimed: delete those, or keep copies instead"
        return AllocationError(
            f"no buffer of {self._buffer_size} bytes is free{when}: "
            f"{len(self._loans)} of the pool's {self._max_buffers} are in use. {advice}"
        )

    def _reserved(self) -> int:
        return (len(self._loans) + len(self._idle)) * self._buffer_size

    def _shut_down(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._wake()
