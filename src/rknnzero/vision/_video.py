"""Frames from a file or a stream."""

from __future__ import annotations

import functools
import os
import re
import time

import numpy as np

from .. import DeviceError, InputError
from ._decoding import Connection
from ._frame import Frame
from ._source import Feed, Frames, Source, log, seconds
from ._urls import scheme_of, without_secrets

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0  # between attempts to connect
_STEADY_SECONDS = 5.0  # a connection that lasted this long starts the pauses afresh


class Video(Source):
    """A video file, or a stream such as "rtsp://user:password@camera/stream".

    A file gives every frame. A stream is `live`: a reader gets its newest frame, and when it ends or is silent for
    `timeout` seconds it is opened again, unless `reconnect` is false. A file with `live=True` plays at its own speed.
    With `wait=False`, a stream that cannot be opened yet is treated as one that was lost, and nothing is raised.
    `hardware` demands or forbids Rockchip's decoder. `options` are FFmpeg's, such as {"rtsp_transport": "udp"}.
    """

    def __init__(
        self,
        path_or_url: str | os.PathLike[str],
        *,
        live: bool | None = None,
        timeout: float = 10.0,
        reconnect: bool = True,
        wait: bool = True,
        hardware: bool | None = None,
        options: dict[str, str] | None = None,
    ) -> None:
        if not isinstance(path_or_url, (str, os.PathLike)):
            raise InputError(f"a Video takes a path or a URL, not {type(path_or_url).__name__}")
        for name, flag in {"live": live, "reconnect": reconnect, "wait": wait, "hardware": hardware}.items():
            if not isinstance(flag, bool) and not (flag is None and name in ("live", "hardware")):
                raise InputError(f"{name} must be True or False, not {flag!r}")
        if not isinstance(options, (dict, type(None))):
            raise InputError(f"options must be a dict of FFmpeg's options, not {type(options).__name__}")
        address = os.fsdecode(path_or_url)
        if scheme_of(address.strip()):
            address = re.sub(r"^\w+", lambda scheme: scheme[0].lower(), address.strip())
        feed = Feed(without_secrets(address))
        if "\0" in address:
            raise InputError("a path or a URL cannot hold a NUL character")
        settings = {str(key): str(value) for key, value in (options or {}).items()}
        connect = functools.partial(Connection, address, seconds("timeout", timeout), hardware, settings)
        is_url = bool(scheme_of(address))
        first = connect() if wait or not is_url else None
        feed.live = live if live is not None else first is None or first.is_endless
        self._player = _Player(feed, connect, first, reconnect and is_url and feed.live)
        super().__init__(feed, self._player.frames())

    @property
    def fps(self) -> float | None:
        """Frames a second, if the video tells."""
        return self._player.fps

    @property
    def decoder(self) -> str | None:
        """FFmpeg's name for the decoder, such as "h264" or "h264_rkmpp". None before the first connection."""
        return self._player.decoder

    @property
    def reconnections(self) -> int:
        """How often the stream has come back after it was lost."""
        return self._player.reconnections


class _Player:
    def __init__(
        self, feed: Feed, connect: functools.partial[Connection], first: Connection | None, reconnect: bool
    ) -> None:
        self._feed, self._connect, self._connection, self._reconnect = feed, connect, first, reconnect
        self.fps = first.fps if first else None
        self.decoder = first.decoder if first else None
        self.reconnections = 0
        self._has_played = False
        self._problem: str | None = None

    def frames(self) -> Frames:
        pause = _FIRST_PAUSE
        while True:
            started = time.monotonic()
            try:
                yield from self._play()
                problem = f"{self._feed.name} ended"
            except DeviceError as failure:
                if not self._reconnect:
                    raise
                problem = str(failure)
            if not self._reconnect or self._feed.stopped.is_set():
                return
            if problem != self._problem:
                log.warning("%s. Trying again until it is back", problem)
            self._problem = problem
            if time.monotonic() - started > _STEADY_SECONDS:
                pause = _FIRST_PAUSE
            if self._feed.stopped.wait(pause):
                return
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _play(self) -> Frames:
        connection, self._connection = self._connection or self._connect(), None
        clock = _Clock() if self._feed.live and connection.is_stored else None
        try:
            for picture in connection.pictures(self._feed):
                self.fps, self.decoder = connection.fps, connection.decoder
                if self._problem and self._has_played:
                    self.reconnections += 1
                    log.info("%s is back", self._feed.name)
                self._problem, self._has_played = None, True
                if clock and picture.time is not None:
                    self._feed.stopped.wait(clock.wait_for(picture.time))
                yield functools.partial(_upright, picture)
        finally:
            connection.close()


class _Clock:
    """Plays stored frames at the speed of their timestamps."""

    def __init__(self) -> None:
        self._offset: float | None = None

    def wait_for(self, timestamp: float) -> float:
        now = time.monotonic()
        if self._offset is None or abs(timestamp + self._offset - now) > _STEADY_SECONDS:  # the timestamps jumped
            self._offset = now - timestamp
        return timestamp + self._offset - now


def _upright(picture: object) -> Frame:
    """A phone stores its sensor's picture, and a note of how to turn it."""
    frame = Frame.from_av(picture)
    turns = round(getattr(picture, "rotation", 0) / 90) % 4
    if not turns:
        return frame
    with frame:
        return Frame.from_array(np.ascontiguousarray(np.rot90(frame.to_array(), turns)), timestamp=frame.timestamp)
