"""One queue of requests, and the threads that serve it.

No lock is shared with callers, because a signal handler or a finalizer can interrupt a caller anywhere. They and the
workers meet in containers whose single operations are atomic, and two rules make any interleaving safe:

- A request joins the queue with its work, even while its caller waits for room. So nothing is kept for a caller, and
  the workers never need one to wake up.
- A worker ends when the pool is closed and the queue is empty. So closing is one flag, and can be repeated.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Sequence
from typing import Any, Callable

from .._base.guard import Guard, holds_a_guard
from .._base.log import log_exception
from .._errors import AllocationError, QueueFullError, StateError
from .cpus import keep_to
from .exit import finish_at_exit
from .idle import Idle, Sleepers
from .places import Line, Places, snapshot
from .request import CANCELLED, Bell, Outcome, Request, call_all
from .shares import Shares
from .stalls import Wait, sleep_unless_stuck, waits
from .stats import PoolStats, summarize
from .worker import Worker

Work = Callable[[Worker], Any]


class Dispatcher:
    def __init__(self, workers: Sequence[Worker], queue_size: int, cpus: frozenset[int] | None) -> None:
        self.capacity = len(workers) + queue_size
        self.closed = False
        self.abandoned = False  # whether a wait for the workers was interrupted, so that exit must not begin it again
        self._cancelling = False
        self._process = Guard()  # only to tell a forked child
        self._workers, self._cpus = workers, cpus
        self._places = Places(self.capacity)
        self._queued = Line()  # the requests that no worker has taken, with or without a place
        self._shares = Shares(len(workers), queue_size)
        self._cancelled = self._refused = 0
        self._idle = Idle([worker.core for worker in workers])
        self._threads: dict[Worker, threading.Thread] = {}  # those that have started
        self._serving: set[int] = set()  # their idents
        self._ended = {worker: Request(self, None) for worker in workers}
        finish_at_exit(self)

    def start(self) -> None:
        for number, worker in enumerate(self._workers):
            arguments = worker, self._lie_down(self._idle.on_core[worker.core])
            thread = threading.Thread(target=self._serve, args=arguments, name=f"rknnzero-worker-{number}", daemon=True)
            try:
                thread.start()
            except RuntimeError as error:
                raise AllocationError(f"a worker could not start: {error}. Use fewer, or raise `ulimit -u`") from None
            self._threads[worker] = thread
            keep_to(thread, self._cpus)

    def stats(self) -> PoolStats:
        self._process.check_process()
        return summarize(self._workers, len(self._queued), self._cancelled, self._refused)

    def check_room(self, timeout: float | None) -> None:
        """Refuse a caller that cannot wait, before it has copied anything."""
        if self.closed or self._process.forked:
            self._process.check_process()
            raise _closed()
        if timeout is None:
            return
        load = len(self._places.unfinished)
        if timeout == 0:
            may_enter = self._shares.admits(load)
        else:  # a wait that is shorter than a job favours whoever asks first, just as none does
            may_enter = not self._shares.overloaded or timeout >= self._job_time() or self._shares.take_turn(load)
        if not may_enter:
            self._refused += 1
            raise self._full(load)

    def _job_time(self) -> float:
        jobs = sum(worker.completed + worker.failed for worker in self._workers)
        return sum(worker.running_time for worker in self._workers) / max(jobs, 1)

    def submit(self, work: Work, timeout: float | None) -> Request:
        request = Request(self, work)
        try:
            if not self.enter(request):
                if threading.get_ident() in self._serving:  # a worker that waited here could be waiting for itself
                    timeout = 0
                if not request.wait_until(lambda: request not in self._places.outside or request.done(), timeout):
                    self.give_up(request)
        except BaseException:
            request.cancel()
            raise
        if request.refused:
            request.result()
        return request

    def enter(self, request: Request) -> bool:
        """Queue the request, and say whether it found room. The caller must cancel it if this raises."""
        has_room = self._places.enter(request)
        self._queued[request] = None
        if self.closed:  # the workers may have gone
            request.withdraw((None, _closed()))
        self._wake()
        return has_room

    def give_up(self, request: Request) -> None:
        """Refuse the request if it still waits for room."""
        if request in self._places.outside:
            if not self._shares.overloaded:
                self._shares.take_turn(self.capacity)  # the first overflow
            request.withdraw((None, self._full(self.capacity)))

    def forget(self, request: Request) -> None:
        try:
            if self._places.leave(request):
                if request.refused:
                    self._refused += 1
                else:
                    self._cancelled += 1
        finally:
            request.call_back()
        self._queued.pop(request, None)  # last: if a signal cuts this short, a worker finds the request and ends it

    def sleep(self, request: Request, happened: Callable[[], bool], bell: Bell[None], timeout: float | None) -> None:
        if self._process.forked:
            self._process.check_process()
        if timeout is not None or (ident := threading.get_ident()) not in waits:
            bell.get(True, timeout)
        else:
            sleep_unless_stuck(ident, Wait(happened, functools.partial(self._helpers, request)), bell)

    def _helpers(self, request: Request) -> list[int]:
        if request.runner:
            return [request.runner]
        return [thread.ident or 0 for thread in list(self._threads.values())]

    def close(self, *, cancel: bool) -> None:
        if self._process.forked:
            return
        try:
            self._cancelling = self._cancelling or cancel
            self.stop()
            # A worker could be waiting for one that waits for it. A signal handler that has interrupted the library
            # may hold a lock that the workers need.
            if threading.get_ident() not in self._serving and not holds_a_guard():
                self._join()
        except BaseException:
            self._cancelling = self.abandoned = True
            self.stop()
            raise

    def stop(self) -> None:
        """Close without waiting, which a finalizer may do. The workers see to whatever is left undone here."""
        if self._process.forked:
            return
        self.closed = True
        self._idle.wake_all()
        outside = reversed(snapshot(self._places.outside))  # from the back, so that none makes room for another
        ending: list[tuple[Request, Outcome]] = [(request, (None, _closed())) for request in outside]
        ending += [(request, CANCELLED) for request in (snapshot(self._queued) if self._cancelling else ())]
        call_all(functools.partial(request.withdraw, outcome) for request, outcome in ending)

    def _join(self) -> None:
        with contextlib.suppress(StateError):  # this is another pool's worker, and ours are waiting for it
            for worker, thread in list(self._threads.items()):
                self._ended[worker].result()
                thread.join(1)  # its last steps take locks of `threading`, which an interrupted thread may hold

    def _full(self, load: int) -> QueueFullError:
        why = f"already has {self.capacity} requests" if load >= self.capacity else "is overloaded, and sheds evenly"
        return QueueFullError(f"the pool {why}. Drop this one, or raise timeout or queue_size")

    def _wake(self) -> None:
        while self._queued and not self._idle.wake_one():
            pass

    def _lie_down(self, sleepers: Sleepers) -> Bell[None]:
        bell: Bell[None] = Bell()
        sleepers[bell] = None
        if self._queued or self.closed:
            bell.put(None)
        return bell

    def _serve(self, worker: Worker, bell: Bell[None] | None) -> None:
        sleepers = self._idle.on_core[worker.core]
        self._ended[worker].runner = ident = threading.get_ident()
        self._serving.add(ident)
        waits[ident] = None
        try:
            while True:
                if bell:
                    bell.get()
                    sleepers.pop(bell, None)
                closed = self.closed  # read first: a request that comes after it is refused by its own caller
                try:
                    request = self._queued.popitem(False)[0]
                except KeyError:
                    if closed:
                        return
                    bell = self._lie_down(sleepers)
                    continue
                try:
                    bell = self._answer(worker, request, sleepers)
                except BaseException:  # such as `sys.exit` in a callback, which must not cost the pool a worker
                    bell = None
                    log_exception("a callback of %r failed", request)
                del request
        finally:
            try:
                worker.close()
            finally:
                self._serving.discard(ident)
                del waits[ident]
                self._ended[worker].settle((None, None))

    def _answer(self, worker: Worker, request: Request, sleepers: Sleepers) -> Bell[None] | None:
        """Gives the bell to sleep on, if there is nothing more to do."""
        if self._cancelling or not request.set_running_or_notify_cancel():
            request.cancel()
            return None
        work, request.work, request.runner = request.work, None, threading.get_ident()
        assert work is not None
        outcome: Outcome
        worker.running = True
        started = time.perf_counter()
        try:
            outcome = work(worker), None
            worker.completed += 1
        except BaseException as error:
            outcome = None, error
            worker.failed += 1
        del work
        worker.running_time += time.perf_counter() - started
        worker.waiting_time += started - request.submitted
        worker.running = False
        # The place and the worker are free before the result shows, so that its caller can submit again at once.
        self._places.leave(request)
        self._shares.note_finished(len(self._places.unfinished))
        bell = None if self._queued else self._lie_down(sleepers)
        try:
            request.settle(outcome)
            if not request.callbacks:
                return bell
            if bell and sleepers.pop(bell, True):  # callbacks may take long, so pass on a call that came meanwhile
                self._wake()
            request.call_back()
            return None
        finally:
            del request, outcome  # an error's traceback holds this frame, and would make a cycle with them


def _closed() -> StateError:
    return StateError("this pool is closed")
