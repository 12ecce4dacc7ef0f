"""What cameras and videos share: a thread that fetches frames, and room for one frame between it and the reader."""

from __future__ import annotations

import contextlib
import copy
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Generator
from typing import Callable, NamedTuple, NoReturn, Optional, TypeVar

from .. import DeviceError, InputError, StateError
from ._checks import real_number
from ._frame import Frame

# Makes the frame when a reader takes it, so that a dropped one is never converted. None means that it was damaged.
Pending = Callable[[], Optional[Frame]]
Frames = Generator[Pending, None, None]
_Self = TypeVar("_Self", bound="Source")

log = logging.getLogger("rknnzero.vision")

_CLOSE_SECONDS = 1.0  # a thread that waits on a silent network cannot be interrupted, and is left to end by itself


class NoFrameError(DeviceError, TimeoutError):
    """A read's time ran out, and its source goes on."""


class Offer(NamedTuple):
    pending: Pending
    dropped: int  # by its feed, before it


class End(NamedTuple):
    error: Exception | None


def seconds(name: str, value: object, *, zero: bool = False) -> float:
    number = real_number(f"{name}, in seconds,", value, 0, 1e6)
    if not (number or zero):
        raise InputError(f"{name} must be more than 0")
    return number


class Feed:
    """The thread and the waiting frame. It does not refer to its source, so a source that is dropped stops."""

    def __init__(self, name: str, close_seconds: float = _CLOSE_SECONDS) -> None:
        self.name = name
        self._close_seconds = close_seconds
        self.live = True
        self.stopped = False
        self.dropped = 0
        self._process = os.getpid()
        self._changed = threading.Condition()  # re-entrant, so a signal handler or a finalizer may stop the feed
        self._waiting: Pending | None = None
        self._ended = False
        self._error: Exception | None = None
        self._thread: threading.Thread | None = None
        self._stop_deadline = math.inf
        self.on_news: Callable[[], object] = lambda: None  # called when `poll` has something to tell. It must not wait

    def start(self, frames: Frames) -> None:
        self._thread = threading.Thread(target=self._run, args=[frames], name="rknnzero-frames", daemon=True)
        self._thread.start()

    def count_dropped(self, count: int = 1) -> None:
        with self._changed:
            self.dropped += count

    def pause(self, seconds: float) -> None:
        """Sleep, but no longer than until the feed is stopped."""
        with self._changed:
            self._changed.wait_for(lambda: self.stopped, seconds)

    def take(self, timeout: float = math.inf) -> Frame | None:
        if self._process != os.getpid():
            raise StateError(f"{self.name} belongs to the process that forked this one. Open it after the fork")
        deadline = time.monotonic() + timeout
        while True:
            with self._changed:
                left = min(deadline - time.monotonic(), threading.TIMEOUT_MAX / 2)
                if not self._changed.wait_for(lambda: self._waiting or self._ended or self.stopped, left):
                    raise NoFrameError(f"{self.name} gave no frame in {timeout:g} seconds")
                pending, self._waiting = self._waiting, None
                self._changed.notify_all()
            if self.stopped:
                return None
            if pending is None:
                if self._error:  # a copy, since a traceback from here would keep the source alive through its feed
                    raise copy.copy(self._error).with_traceback(self._error.__traceback__)
                return None
            if frame := pending():
                return frame
            self.count_dropped()

    def poll(self) -> Offer | End | None:
        """For a reader of many feeds, which waits for `on_news` instead. None means that nothing waits yet."""
        with self._changed:
            pending, self._waiting = self._waiting, None
            if pending is None:
                return End(None if self.stopped else self._error) if self._ended or self.stopped else None
            self._changed.notify_all()
            return Offer(pending, self.dropped)

    def interrupt(self) -> None:
        """Begin to stop, without waiting. Feeds that are interrupted together then share one wait in `stop`."""
        if self._process != os.getpid():
            return
        self.stopped = True
        self._stop_deadline = min(self._stop_deadline, time.monotonic() + self._close_seconds)
        with self._changed:
            self._waiting = None
            self._changed.notify_all()
        self.on_news()

    def stop(self) -> None:
        self.interrupt()
        if self._thread and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(max(self._stop_deadline - time.monotonic(), 0))

    def _run(self, frames: Frames) -> None:
        try:
            with contextlib.closing(frames):
                while self._offer(next(frames, None)):
                    pass
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()
            self.on_news()

    def _offer(self, pending: Pending | None) -> bool:
        """Hand a frame over, and say whether to fetch another."""
        if pending is None:
            return False
        with self._changed:
            self._changed.wait_for(lambda: self.live or self._waiting is None or self.stopped)
            if self.stopped:
                return False
            replaces = self._waiting is not None
            self.dropped += replaces
            self._waiting = pending
            self._changed.notify_all()
        if not replaces:
            self.on_news()
        return True


class Source:
    """An iterable of frames, and a context manager."""

    def __init__(self, feed: Feed, frames: Frames) -> None:
        self._feed = feed
        weakref.finalize(self, feed.stop)  # also at exit, before a decoder's library is torn down under its thread
        feed.start(frames)

    @property
    def name(self) -> str:
        """The device, path or URL, without any password."""
        return self._feed.name

    @property
    def live(self) -> bool:
        """Whether a slow reader gets the newest frame and misses others. If not, it gets every frame."""
        return self._feed.live

    @property
    def dropped(self) -> int:
        """How many frames were not read in time, or came damaged."""
        return self._feed.dropped

    @property
    def closed(self) -> bool:
        return self._feed.stopped

    def read(self, timeout: float | None = None) -> Frame | None:
        """The next frame, or None at the end or if another thread closes the source meanwhile.

        After `timeout` seconds it raises a `DeviceError` that is also a `TimeoutError`, and may be called again.
        """
        self._check_open()
        return self._feed.take(math.inf if timeout is None else seconds("timeout", timeout, zero=True))

    def close(self) -> None:
        """Stop, and end any read or loop that waits. Frames that you still hold stay valid."""
        self._feed.stop()

    def __iter__(self: _Self) -> _Self:
        self._check_open()
        return self

    def __next__(self) -> Frame:
        if frame := self._feed.take():
            return frame
        raise StopIteration

    def __enter__(self: _Self) -> _Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise InputError(f"a {type(self).__name__} cannot be pickled or copied. Open it where it is needed")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}{', closed' if self.closed else ''}>"

    def _check_open(self) -> None:
        if self.closed:
            raise StateError(f"{self.name} is closed")


def feed_of(source: Source) -> Feed:
    return source._feed  # noqa: SLF001
