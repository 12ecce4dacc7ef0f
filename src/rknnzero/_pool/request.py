"""A request's future, which a worker completes without waiting for any lock.

The standard future takes a lock in Python code. A signal handler can run while its thread holds that lock, or raise
and leave it held for good, and the worker that has the result would then never end. Here each change is one atomic
step on a list, and whatever follows from it can be done again by anyone.
"""

from __future__ import annotations

import _thread
import contextlib
import threading
import time
from collections.abc import Iterable
from concurrent import futures
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Callable, Optional, Protocol

from .._base.log import log_exception

if TYPE_CHECKING:
    import asyncio

Outcome = tuple[Any, Optional[BaseException]]  # a result, or an error
Bell = SimpleQueue  # what a thread sleeps on. Its `put` never waits, and a signal handler may call it

# These two are told by their identity.
CANCELLED: Outcome = ("cancelled", None)
_STARTED: Outcome = ("started", None)


class Owner(Protocol):
    def forget(self, request: Request) -> None:
        """The request ended before it started: free its place and call its callbacks. This can be repeated."""

    def sleep(self, request: Request, happened: Callable[[], bool], bell: Bell[None], timeout: float | None) -> None:
        """Wait on the bell, which rings when something has happened to the request."""


class Request(futures.Future[Any]):
    """`work` is what a worker calls with itself."""

    def __init__(self, owner: Owner, work: Callable[[Any], Any] | None) -> None:
        self.work = work
        self.submitted = time.perf_counter()
        self.refused = False
        self.runner: int | None = None  # the ident of the worker that has taken it
        self.outcome: Outcome | None = None
        self.bells: list[Bell[None] | _LoopBell] = []  # of the threads and tasks that wait for a change
        self.callbacks: list[Callable[[Any], object]] = []
        self._owner = owner
        self._claims: list[Outcome] = []  # the first decides whether it runs, and if not, how it ends
        self._watched = False  # whether `concurrent.futures.wait` or `as_completed` has seen it
        self._lock: Any = threading.RLock()
        self._state = PENDING  # those two read this and `_waiters`, under `_condition`
        self._waiters = []

    @property
    def _condition(self) -> Any:  # type: ignore[override]
        self._watched = True
        if self.outcome is not None:
            self._tell_waiters()
        return self._lock

    def set_running_or_notify_cancel(self) -> bool:
        self._claims.append(_STARTED)
        return self._claims[0] is _STARTED

    def withdraw(self, outcome: Outcome) -> bool:
        """End it so, unless it has started or ended. Whoever is cut short here leaves the rest to the next caller."""
        self._claims.append(outcome)
        first = self._claims[0]
        del self._claims[1:]
        if first is not _STARTED:
            self.work, self.refused = None, first[1] is not None
            self.settle(first)
            self._owner.forget(self)
        return first is outcome

    def settle(self, outcome: Outcome) -> None:
        """Show the outcome, and wake whoever waits for it."""
        self.outcome = outcome
        self.ring()
        if self._watched and self._state is PENDING:
            try:  # their locks are the kind that a signal can leave held, so only a spare thread may wait for them
                _thread.start_new_thread(self._tell_waiters, ())
            except RuntimeError:  # none can start
                self._tell_waiters()

    def ring(self) -> None:
        for bell in self.bells[:]:
            bell.put(None)

    def call_back(self) -> None:
        """Each callback runs once. As in the standard future, only what is no `Exception` gets out."""
        call_all(self._call_next for _ in self.callbacks[:])

    def _call_next(self) -> None:
        try:
            callback = self.callbacks.pop(0)
        except IndexError:  # another thread took it
            return
        self._call(callback)

    def cancel(self) -> bool:
        return self.withdraw(CANCELLED)

    def cancelled(self) -> bool:
        return self.outcome is CANCELLED

    def running(self) -> bool:
        return bool(self._claims) and self._claims[0] is _STARTED and self.outcome is None

    def done(self) -> bool:
        return self.outcome is not None

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        if self.outcome is not None:
            self._call(fn)
            return
        self.callbacks.append(fn)
        if self.done():
            self.call_back()

    def result(self, timeout: float | None = None) -> Any:
        result, error = self._wait(timeout)
        if error is None:
            return result
        try:
            raise error
        finally:
            del self, error  # the error's traceback holds this frame, and would make a cycle with them

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return self._wait(timeout)[1]

    def set_result(self, result: Any) -> None:
        raise futures.InvalidStateError("only its pool completes this future. Use cancel()")

    def set_exception(self, exception: BaseException | None) -> None:
        self.set_result(None)

    def _get_snapshot(self) -> tuple[bool, bool, Any, BaseException | None]:
        """How the asyncio of newer Pythons reads a future."""
        outcome = self.outcome
        if outcome is None or outcome is CANCELLED:
            return outcome is CANCELLED, outcome is CANCELLED, None, None
        return (True, False, *outcome)

    def __repr__(self) -> str:
        ended = "cancelled" if self.cancelled() else "finished"
        return f"<Future at {id(self):#x} state={'running' if self.running() else ended if self.done() else 'pending'}>"

    def wait_until(self, happened: Callable[[], bool], timeout: float | None) -> bool:
        """`happened` is asked again whenever the request rings."""
        deadline = None if timeout is None else time.monotonic() + min(float(timeout), threading.TIMEOUT_MAX / 2)
        bell: Bell[None] = Bell()
        self.bells.append(bell)
        try:
            while not happened():
                self._owner.sleep(
                    self, happened, bell, None if deadline is None else max(deadline - time.monotonic(), 0)
                )
        except Empty:
            return happened()
        finally:
            self.bells.remove(bell)
        return True

    def _wait(self, timeout: float | None) -> Outcome:
        if self.outcome is None:
            self.wait_until(self.done, timeout)
        if self.outcome is None:
            raise futures.TimeoutError
        if self.outcome is CANCELLED:
            raise futures.CancelledError
        return self.outcome

    def _call(self, callback: Callable[[Any], object]) -> None:
        try:
            callback(self)
        except Exception:
            log_exception("a callback of %r failed", self)

    def _tell_waiters(self) -> None:
        with self._lock:
            if self._state is PENDING:
                cancelled = self.cancelled()
                self._state = CANCELLED_AND_NOTIFIED if cancelled else FINISHED
                tell = "add_cancelled" if cancelled else "add_result" if self.exception() is None else "add_exception"
                for waiter in self._waiters:
                    getattr(waiter, tell)(self)


def call_all(steps: Iterable[Callable[[], object]]) -> None:
    """If one raises, the rest are still called."""
    escaping = None
    for step in steps:
        try:
            step()
        except BaseException as error:
            escaping = escaping or error
    if escaping:
        raise escaping


class _LoopBell:
    """Wakes an asyncio task from any thread, once the request is done."""

    def __init__(self, request: Request, woken: asyncio.Future[None]) -> None:
        self._request, self._woken = request, woken

    def put(self, _: None) -> None:
        if self._request.done():
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._woken.get_loop().call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        if self._request.cancelled():
            self._woken.cancel()
        elif not self._woken.done():
            self._woken.set_result(None)


async def awaited(request: Request, loop: asyncio.AbstractEventLoop) -> Any:
    """Its result. `asyncio.wrap_future` would never end if the function raised `StopIteration`."""
    woken = loop.create_future()
    request.bells.append(bell := _LoopBell(request, woken))
    try:
        bell.put(None)
        await woken
    finally:
        request.bells.remove(bell)
    return request.result()
