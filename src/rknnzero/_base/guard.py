"""A lock that finalizers, signal handlers and forked children can live with."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
import weakref
from collections import deque
from typing import Any, Callable, TypeVar, cast

from .._errors import StateError
from .interrupts import LateInterrupt, end_hold, uninterrupted

Method = TypeVar("Method", bound=Callable[..., Any])
Member = TypeVar("Member")

# Seconds that a fork waits for other threads to leave the runtime. The driver gives up on a job after six.
_FORK_PATIENCE = 10.0

_guards: weakref.WeakSet[Guard] = weakref.WeakSet()
# A forked child must not free what its parent still uses. Parking the work also keeps its mappings in place,
# so that no new buffer lands on an address that the inherited runtime still knows.
_never_run: list[Callable[[], object]] = []
# By each thread that is about to fork, the guards that it holds. Meanwhile the others start no call to the runtime.
forks: dict[int, list[Guard]] = {}
_turnstile = threading.RLock()  # held by the thread that forks
_forked_inside_runtime = False


class Guard:
    """A reentrant lock with a queue of work that waits until nobody holds it.

    A finalizer can run on any thread between any two bytecodes, so it may neither wait for a lock nor change state
    that its own thread is half-way through. It calls `defer` instead.
    """

    __slots__ = ("__weakref__", "calls_runtime", "forked", "held_by_this_thread", "lock", "pending", "survives_fork")

    def __init__(self, *, survives_fork: bool = False, calls_runtime: bool = False) -> None:
        self.renew_lock()
        self.pending: deque[Callable[[], object]] = deque()
        self.survives_fork = survives_fork
        self.calls_runtime = calls_runtime
        self.forked = False
        _guards.add(self)
        if not survives_fork:
            _watch_forks()

    def renew_lock(self) -> None:
        # Used directly in `with`: unlike a Python context manager, it cannot be left locked by Ctrl-C.
        self.lock = threading.RLock()
        self.held_by_this_thread: Callable[[], bool] = self.lock._is_owned  # type: ignore[attr-defined]  # noqa: SLF001

    def make_way(self) -> None:
        """Before taking the lock: let a fork go first, and what was deferred while another thread held it."""
        self.check_process()
        if forks and self.calls_runtime and not holds_a_guard():
            with _turnstile:
                pass
        if self.pending and not self.held_by_this_thread():
            self.finish(self.run_pending)

    def make_way_once(self) -> None:
        """As `make_way`, for a call that must not start in the middle of another."""
        if self.held_by_this_thread():
            raise StateError(
                "this thread is already inside a call to this session or matmul, as a signal handler or a finalizer "
                "can be. Set a flag there and make the call later, or give it a session of its own"
            )
        self.make_way()

    def defer(self, work: Callable[[], object]) -> None:
        """Do `work` under the lock: now if it is free, otherwise when its holder lets go."""
        (_never_run if self.forked else self.pending).append(work)
        self.drain()

    def finish(self, work: Callable[[], object]) -> None:
        """As `defer`, but wait for other threads, so that the work is done on return."""
        if self.forked or self.held_by_this_thread():
            self.defer(work)
            return
        try:
            with self.lock:
                _do(work)
        finally:
            self.drain()

    def drain(self) -> None:
        while self.pending and not self.held_by_this_thread():
            if not self._run_pending_if_free():
                return

    @uninterrupted  # `with` cannot try a lock, and Ctrl-C in the `finally` would leave it held
    def _run_pending_if_free(self) -> bool:
        try:
            if is_free := self.lock.acquire(blocking=False):
                self.run_pending()
            return is_free
        finally:
            if self.held_by_this_thread():
                self.lock.release()

    @uninterrupted
    def run_pending(self) -> None:
        while self.pending:
            self.pending.popleft()()

    def check_process(self) -> None:
        if self.forked:
            raise StateError(
                "this object belongs to the process that forked this one, and shares its memory. "
                "Create sessions and allocators after the fork, or start workers with the 'spawn' method"
            )


def guarded(method: Method) -> Method:
    """Run a method under `self._guard`, then the work that was deferred meanwhile."""

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        guard = self._guard
        try:
            if forks or guard.forked or guard.pending:
                guard.make_way()
            with guard.lock:
                return method(self, *args, **kwargs)
        finally:
            if guard.pending:
                guard.drain()

    return cast(Method, wrapper)


def exclusive(method: Method) -> Method:
    """As `guarded`, but a thread that holds the guard already gets `StateError`."""

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        guard = self._guard
        try:
            if forks or guard.forked or guard.pending or guard.held_by_this_thread():
                guard.make_way_once()
            with guard.lock:
                return method(self, *args, **kwargs)
        finally:
            if guard.pending:
                guard.drain()

    return cast(Method, wrapper)


def holds_a_guard() -> bool:
    return any(guard.held_by_this_thread() for guard in members(_guards))


def when_collected(owner: object, work: Callable[..., object], *args: Any) -> None:
    """Call `work(*args)` when `owner` dies. Unlike `__del__`, the arguments outlive it even in a reference cycle."""
    _watch_forks()
    due: list[Callable[[], object]] = [functools.partial(work, *args)]
    late: list[LateInterrupt] = []
    for _ in range(2):  # two finalizers, because Ctrl-C can end the first before it has done the work
        finalizer: Any = weakref.finalize(owner, _finalize, due, late)  # Any: older stubs lack a settable `atexit`
        finalizer.atexit = False


def _finalize(due: list[Callable[[], object]], late: list[LateInterrupt]) -> None:
    try:
        if due:
            _do(lambda: due.pop()())
    except KeyboardInterrupt:
        late.append(LateInterrupt())


@uninterrupted
def _do(work: Callable[[], object]) -> None:
    work()


def members(weak_set: weakref.WeakSet[Member]) -> list[Member]:
    while True:
        try:
            return list(weak_set)
        except RuntimeError:  # another thread added one
            continue


def wait_for_runtime_calls() -> None:
    for guard in runtime_guards():
        guard.finish(guard.run_pending)


def check_runtime_usable() -> None:
    if _forked_inside_runtime:
        raise StateError(
            "this process was forked while another thread was stuck inside the runtime, whose locks it may still hold. "
            "Start workers with the 'spawn' method"
        )


def runtime_guards() -> list[Guard]:
    """In the order in which they may be taken."""
    guards = [guard for guard in members(_guards) if guard.calls_runtime and not guard.forked]
    return sorted(guards, key=lambda guard: guard.survives_fork)


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)


@uninterrupted
def _before_fork() -> None:
    """The runtime has process-wide locks and tables, which a child must not inherit half-way through a call."""
    deadline = time.monotonic() + _FORK_PATIENCE
    _turnstile.acquire(timeout=_FORK_PATIENCE)
    held = forks.setdefault(threading.get_ident(), [])
    while (missing := [guard for guard in runtime_guards() if guard not in held]) and time.monotonic() < deadline:
        for guard in missing:
            if not guard.lock.acquire(timeout=0.1):
                _release(held)  # its holder may be waiting for one of these
                break
            held.append(guard)


@uninterrupted
def _after_fork_in_parent() -> None:
    try:
        _release(forks.pop(threading.get_ident(), []))
    finally:
        with contextlib.suppress(RuntimeError):  # another fork had it for too long
            _turnstile.release()


def _release(held: list[Guard]) -> None:
    released = held[:]
    while held:
        held.pop().lock.release()
    for guard in released:
        guard.drain()


def _after_fork_in_child() -> None:
    global _forked_inside_runtime, _turnstile
    end_hold()
    forks.clear()
    _turnstile = threading.RLock()
    for guard in members(_guards):
        if guard.calls_runtime and not guard.lock.acquire(blocking=False):
            _forked_inside_runtime = True
        guard.renew_lock()  # the thread that held the old one does not exist in the child
        if not guard.survives_fork:
            guard.forked = True
            _never_run.extend(guard.pending)
            guard.pending.clear()
