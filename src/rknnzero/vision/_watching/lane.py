"""One source's frames on their way through the pool."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from concurrent import futures
from typing import Any, Callable, NamedTuple

from ... import Session, StateError
from .._detections import Detections
from .._frame import Frame
from .._placement import Placement
from .._source import Feed, Pending, Source, feed_of, log
from .opening import is_named, name_of, open_source
from .results import SourceStatus, Times

Found = tuple[Detections, Placement, Times]

# A feed tells only one reader of its frames, so a second watch would leave the first waiting for ever.
_watchers: weakref.WeakKeyDictionary[Feed, object] = weakref.WeakKeyDictionary()


class Stages(NamedTuple):
    """What a worker does to a frame. An error of `fit` is the source's fault, and one of `run` the model's."""

    fit: Callable[[Session, Frame], tuple[Placement, float]]
    run: Callable[[Session, Placement, float], Found]


class Job:
    def __init__(self, lane: Lane, pending: Pending, index: int) -> None:
        self.lane, self.index = lane, index
        self.future: futures.Future[Found | Exception | None] | None = None
        self.is_done = False
        self.frame: Frame | None = None
        self._pending = [pending]
        self._released = False

    def work(self, session: Session, stages: Stages) -> Found | Exception | None:
        """On a worker. None means that the frame was damaged."""
        try:
            self.frame = frame = self._pending.pop()()
            if frame is None:
                return None
            placement, seconds = stages.fit(session, frame)
        except Exception as error:
            return error
        finally:
            if self._released:
                self.release()
        return stages.run(session, placement, seconds)

    def release(self) -> None:
        """Give the frame back, from any thread and at any stage."""
        self._released = True
        self._pending.clear()
        if self.frame:
            self.frame.close()


class Lane:
    def __init__(self, position: int, given: Any, has_company: bool) -> None:
        self.position, self.name = position, name_of(given, position)
        self._has_company = has_company
        self.jobs: deque[Job] = deque()  # in the pool, or finished before an earlier one
        self.turns = 0
        self.started = self.given = self.damaged = 0
        self.last_index = -1
        self.ended = False
        self.error: Exception | None = None
        self.opening_error: Exception | None = None
        self.feed: Feed | None = None
        self.dropped_before = 0  # by a source that was open before the watch began
        self._source: Source | None = None

    def open(self, given: Any, live: bool | None, frames_held: int, notify: Callable[[Lane], object]) -> None:
        def connect() -> None:
            try:
                source = open_source(given, self.name, live, frames_held)
                feed, claim = feed_of(source), object()
                if _watchers.setdefault(feed, claim) is not claim:
                    raise StateError(f"{self.name} is being watched already. Open it again for a second watch")
            except Exception as error:
                self.opening_error = error
            else:
                self._source = source
                self.dropped_before = feed.dropped if self._source is given else 0
                feed.on_news, self.feed = lambda: notify(self), feed
                if self.ended:
                    self.close()
            notify(self)

        if is_named(given):
            threading.Thread(target=connect, name="rknnzero-opening", daemon=True).start()
        else:
            connect()

    def end(self, error: Exception | None = None) -> None:
        """Take no more frames. It does not wait for the source's thread, so the other sources go on."""
        if error and not self.error:
            self.error = error
            if self._has_company:  # or the loop raises it
                log.warning("%s failed: %s", self.name, error)
        self.ended = True
        if self.feed:
            self.feed.interrupt()

    def close(self) -> None:
        self.end()
        if self.feed:
            self.feed.stop()
            self.feed.on_news = lambda: None

    def status(self) -> SourceStatus:
        dropped = self.damaged + (self.feed.dropped - self.dropped_before if self.feed else 0)
        return SourceStatus(self.name, self.given, dropped, self.ended, self.error)
