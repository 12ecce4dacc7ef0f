"""A bounded queue of requests, and the threads that serve it, one per engine."""

from __future__ import annotations

import atexit
import contextlib
import functools
import queue
import threading
import weakref
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Callable

from .._base.guard import Guard, guarded, members
from .._base.interrupts import uninterrupted
from .._errors import AllocationError, StateError
from .._session.engine import Engine
from .._session.session import Session

_running: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


class Request:
    """It takes a place before it gets its work, so that a request that is refused costs no copy of its arrays."""

    __slots__ = ("future", "work")

    def __init__(self) -> None:
        self.future: Future[Any] = Future()
        self.work: Callable[[Worker], Any] | None = None


class _WorkerSession(Session):
    def __init__(self, engine: Engine) -> None:
        self._start(engine)

    def close(self) -> None:
        raise StateError("this session belongs to a pool. Close the pool instead")


class Worker:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.core: object = engine.options.cores
        self.session: Session = _WorkerSession(engine)  # what `Pool.call` lends
        self.inbox: queue.SimpleQueue[Request | None] = queue.SimpleQueue()


class Dispatcher:
    def __init__(self, engines: Sequence[Engine], queue_size: int) -> None:
        self._guard = Guard()
        self._workers = [Worker(engine) for engine in engines]
        self._idle = list(self._workers)
        self._busy: Counter[object] = Counter()  # by core
        self.capacity = len(engines) + queue_size
        self._places: set[Request] = set()
        self._outside: dict[Request, Future[None]] = {}  # waiting for a place, oldest first
        self._queued: deque[Request] = deque()
        self.closed = False
        self.awaited = False  # whether someone has waited for the workers, or given up waiting
        self._threads = [
            threading.Thread(target=self._serve, args=(worker,), name=f"rknnzero-worker-{number}", daemon=True)
            for number, worker in enumerate(self._workers)
        ]
        _running.add(self)
        _drain_at_exit()

    def start(self) -> None:
        for thread in self._threads:
            try:
                thread.start()
            except RuntimeError as error:
                raise AllocationError(f"a worker could not start: {error}. Use fewer, or raise `ulimit -u`") from None

    def on_worker(self) -> bool:
        return threading.current_thread() in self._threads

    @contextlib.contextmanager
    def place(self, request: Request) -> Iterator[Future[None] | None]:
        """Yields what `_enter` gives. If the block fails, the request leaves."""
        self._guard.check_process()
        try:
            yield self._enter(request)
        except BaseException:
            self._leave(request)
            raise

    @guarded
    def _enter(self, request: Request) -> Future[None] | None:
        """None if the request has a place. Otherwise a future that is done once it has, or the pool has closed."""
        self._check_open()
        if len(self._places) < self.capacity:
            self._places.add(request)
            return None
        return self._outside.setdefault(request, Future())

    @guarded
    @uninterrupted
    def dispatch(self, request: Request, work: Callable[[Worker], Any]) -> None:
        self._check_open()
        request.work = work
        if self._idle:
            worker = min(self._idle, key=lambda idle: self._busy[idle.core])  # an idle core before a second job on one
            self._idle.remove(worker)
            self._busy[worker.core] += 1
            worker.inbox.put(request)
        else:
            self._queued.append(request)
            request.future.add_done_callback(self._forget_if_cancelled)

    @guarded
    @uninterrupted
    def _leave(self, request: Request) -> None:
        """Give up the request's place, or its wait for one. It can be repeated."""
        self._outside.pop(request, None)
        self._places.discard(request)
        while self._outside and len(self._places) < self.capacity:
            waiting = next(iter(self._outside))
            self._places.add(waiting)
            _wake(self._outside.pop(waiting))

    def close(self, *, cancel: bool) -> None:
        if self._guard.forked:
            return
        self._guard.finish(self.stop)
        try:
            if cancel:
                self._cancel_queued()
            # A worker that waited for the others could be waiting for one that waits for it.
            for thread in [] if self.on_worker() or self._guard.held_by_this_thread() else self._threads:
                self.awaited = True
                if thread.ident is not None:
                    thread.join()
        except BaseException:
            self._cancel_queued()
            raise

    def abandon(self) -> None:
        """Close from a finalizer. What was submitted still runs."""
        self._guard.defer(self.stop)

    def stop(self) -> None:
        self.closed = True
        while self._outside:
            _wake(self._outside.popitem()[1])
        while self._idle:
            self._idle.pop().inbox.put(None)

    def _check_open(self) -> None:
        if self.closed:
            raise StateError("this pool is closed")

    def _cancel_queued(self) -> None:
        for request in self._queue_now():
            request.future.cancel()  # outside the lock: it runs the user's callbacks

    @guarded
    def _queue_now(self) -> list[Request]:
        return list(self._queued)

    def _forget_if_cancelled(self, future: Future[Any]) -> None:
        if future.cancelled():
            self._forget(future)

    @guarded
    @uninterrupted
    def _forget(self, future: Future[Any]) -> None:
        for request in self._queued:
            if request.future is future:
                self._queued.remove(request)
                self._leave(request)
                request.future.set_running_or_notify_cancel()  # or `concurrent.futures.wait` would never see it
                return

    @guarded
    def _finish(self, worker: Worker, request: Request) -> None:
        self._leave(request)
        if self._queued:
            worker.inbox.put(self._queued.popleft())
        elif self.closed:
            worker.inbox.put(None)
        else:
            self._busy[worker.core] -= 1
            self._idle.append(worker)

    def _serve(self, worker: Worker) -> None:
        try:
            while (request := worker.inbox.get()) is not None:
                self._answer(worker, request)
                del request
        finally:
            worker.engine.close()

    def _answer(self, worker: Worker, request: Request) -> None:
        future, work, request.work = request.future, request.work, None
        assert work is not None
        if not future.set_running_or_notify_cancel():
            self._finish(worker, request)
            return
        # The place is free before the result shows, so that whoever waited for it can submit again at once.
        try:
            result = work(worker)
        except BaseException as error:
            self._finish(worker, request)
            future.set_exception(error)
            del future, request  # the error's traceback holds this frame, and would make a cycle with them
        else:
            self._finish(worker, request)
            future.set_result(result)


def _wake(admission: Future[None]) -> None:
    if admission.set_running_or_notify_cancel():
        admission.set_result(None)


@functools.cache
def _drain_at_exit() -> None:
    """As `concurrent.futures` does. It runs before the sessions' own exit handler, which was registered first."""

    def drain() -> None:
        for dispatcher in members(_running):
            if not dispatcher.awaited:
                dispatcher.close(cancel=False)

    atexit.register(drain)
