"""The loop over many sources."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Iterator
from concurrent import futures
from queue import SimpleQueue
from typing import Any, NoReturn

from ... import InputError, Pool, StateError
from .._source import End
from .lane import Job, Lane, Stages
from .opening import listed
from .results import Result, SourceStatus
from .turns import Turns

_RELEASE_SECONDS = 1.0


class Watch:
    """The results of `Detector.watch`. Leaving a loop over it, closing it or dropping it closes every source."""

    _closed = True

    def __init__(self, pool: Pool, stages: Stages, sources: Any, live: Any) -> None:
        wanted = listed(sources, live)
        self._pool, self._stages, self._process = pool, stages, os.getpid()
        self._lanes = [Lane(position, source, len(wanted) > 1) for position, (source, _) in enumerate(wanted)]
        # Other threads only ever post here: a lane that may have a frame, a job that is done, or None to wake up.
        self._news: SimpleQueue[Lane | Job | None] = SimpleQueue()
        self._turns = Turns()
        self._unended = self._lanes[:]
        self._ready: deque[Job] = deque()
        self._unreleased: set[Job] = set()
        self._shown: Job | None = None
        self._running = 0
        self._closed = False
        for lane, (source, is_live) in zip(self._lanes, wanted):
            lane.open(source, is_live, pool.workers + 1, self._news.put)

    @property
    def sources(self) -> list[SourceStatus]:
        """How each source is doing, during the loop and after it."""
        return [lane.status() for lane in self._lanes]

    def __iter__(self) -> Iterator[Result]:
        try:  # a generator, because Python closes one as soon as its loop is left
            while result := next(self, None):
                yield result
        finally:
            self.close()

    def __next__(self) -> Result:
        if self._process != os.getpid():
            raise StateError("this watch belongs to the process that forked this one")
        try:
            result = self._advance()
        except BaseException:
            self.close()
            raise
        if result:
            return result
        was_closed = self._closed
        self.close()
        if not was_closed and self._lanes and all(lane.error for lane in self._lanes):
            raise self._lanes[0].error  # type: ignore[misc]
        raise StopIteration

    def close(self) -> None:
        """Close every source and give every frame back. Another thread may call it to end the loop."""
        if self._process != os.getpid():
            return
        self._closed = True
        self._news.put(None)
        for lane in self._lanes:
            lane.end()
        jobs = list(self._unreleased)
        for job in jobs:
            self._release(job)
        for job in jobs:  # a frame goes back only when the worker that reads it is done
            if job.future and not job.future.cancel():
                with contextlib.suppress(futures.TimeoutError, futures.CancelledError):
                    job.future.exception(_RELEASE_SECONDS)
        for lane in self._lanes:
            lane.close()

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if not self._closed:
            self.close()

    def __reduce__(self) -> NoReturn:
        raise InputError("a watch cannot be pickled or copied")

    def _advance(self) -> Result | None:
        if self._shown:
            self._release(self._shown)
        while not self._closed:
            while not self._news.empty():
                self._note(self._news.get())
            if not self._ready:
                self._start_jobs(self._pool.workers)
                if self._closed or (not self._running and self._have_all_ended()):
                    break
                self._note(self._news.get())
            elif result := self._result_of(self._ready.popleft()):
                # A result that was ready means that the loop's body sets the pace. Live frames started now would
                # only grow stale behind it, so just enough are started to have the next result in time.
                self._start_jobs(int(not self._ready) if self._turns.has_live else self._pool.workers)
                return result
        return None

    def _have_all_ended(self) -> bool:
        while self._unended and self._unended[-1].ended:
            self._unended.pop()
        return not self._unended

    def _note(self, news: Lane | Job | None) -> None:
        if isinstance(news, Job):
            self._running -= 1
            news.is_done, jobs = True, news.lane.jobs
            while jobs and jobs[0].is_done:
                self._ready.append(jobs.popleft())
        elif news and news.opening_error:
            news.end(news.opening_error)
        elif news and not news.ended:
            self._turns.join(news)

    def _start_jobs(self, most: int) -> None:
        """Only on idle workers, so that a live frame is chosen at the last moment. The least served source is first."""
        workers = self._pool.workers
        while most and self._running < workers and len(self._unreleased) < 2 * workers and (lane := self._turns.first):
            offer = lane.feed.poll() if lane.feed and not lane.ended else None
            if offer is None or isinstance(offer, End):
                self._turns.remove_first()
                if offer is not None:
                    lane.end(offer.error)
                continue
            self._turns.serve_first()
            self._submit(Job(lane, offer.pending, lane.started + offer.dropped - lane.dropped_before))
            most -= 1

    def _submit(self, job: Job) -> None:
        self._unreleased.add(job)
        try:
            job.future = self._pool.call(job.work, self._stages)
        except StateError:
            if self._closed:  # with the detector, on another thread
                return
            raise
        job.lane.started += 1
        job.lane.jobs.append(job)
        self._running += 1
        post = self._news.put
        job.future.add_done_callback(lambda _: post(job))

    def _result_of(self, job: Job) -> Result | None:
        assert job.future
        lane, found = job.lane, None if self._closed else job.future.result()
        if isinstance(found, Exception):
            lane.end(found)
        elif found is None:
            lane.damaged += not self._closed
        elif job.frame:
            dropped, lane.last_index = job.index - lane.last_index - 1, job.index
            lane.given += 1
            self._shown = job
            return Result(lane.position, job.frame, found[0], job.index, dropped, *found[1:])
        self._release(job)
        return None

    def _release(self, job: Job) -> None:
        job.release()
        self._unreleased.discard(job)
