"""Frames from a file or a stream."""

from __future__ import annotations

import contextlib
import functools
import os
from concurrent.futures import Future
from typing import Callable

from .. import DeviceError, InputError
from ._av import pyav
from ._connection import Connection
from ._source import Feed, Frames, Source, log, seconds
from ._urls import scheme_of, tidied, without_secrets

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0  # between attempts to connect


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
        address = tidied(os.fsdecode(path_or_url))
        if not address or "\0" in address:
            raise InputError("a path or a URL cannot be empty, or hold a NUL character")
        feed = Feed(without_secrets(address))
        if address.startswith(("/dev/video", "/dev/v4l/")):
            raise InputError(f"{address} is a camera. Open it with Camera")
        pyav()
        settings = {str(key): str(value) for key, value in (options or {}).items()}
        connect = functools.partial(Connection, address, seconds("timeout", timeout), hardware, settings)
        is_url = bool(scheme_of(address))
        self._player = _Player(feed, connect, reconnect and is_url)
        opened: Future[None] | None = Future() if wait or not is_url else None
        feed.live = live is not False
        super().__init__(feed, self._player.frames(opened, live))
        try:
            if opened:  # on the feed's thread, since FFmpeg would sit out its timeout and then lose a Ctrl-C
                opened.result()
        except BaseException:
            self.close()
            raise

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
    """One connection after another."""

    def __init__(self, feed: Feed, connect: Callable[[], Connection], reconnect: bool) -> None:
        self._feed, self._connect, self._reconnect = feed, connect, reconnect
        self._first: Connection | None = None
        self.fps: float | None = None
        self.decoder: str | None = None
        self.reconnections = 0
        self._has_played = False
        self._problem: str | None = None  # why no frames come now

    def frames(self, opened: Future[None] | None, live: bool | None) -> Frames:
        """`opened`, if any, is told how the first connection went, and that is not tried again."""
        if opened:
            try:
                self._first = self._connect()
            except BaseException as error:
                opened.set_exception(error)
                return
            self.fps, self.decoder = self._first.fps, self._first.decoder.name
            self._feed.live = self._first.is_endless if live is None else live
            opened.set_result(None)
        pause, reconnect = _FIRST_PAUSE, self._reconnect and self._feed.live
        while self._first or not self._feed.stopped:  # only playing a connection closes it
            try:
                yield from self._play()
                problem = f"{self._feed.name} ended"
            except DeviceError as failure:
                if not reconnect:
                    raise
                problem = str(failure)
            if not reconnect or self._feed.stopped:
                return
            if problem != self._problem:
                log.warning("%s. Trying again until it is back", problem)
            pause = min(pause * 2, _LONGEST_PAUSE) if self._problem else _FIRST_PAUSE
            self._problem = problem
            self._feed.pause(pause)

    def _play(self) -> Frames:
        connection, self._first = self._first or self._connect(), None
        with contextlib.closing(connection.frames(self._feed)) as frames:
            for pending in frames:
                self.fps, self.decoder = connection.fps, connection.decoder.name
                if self._problem:
                    self.reconnections += self._has_played
                    log.info("%s is back", self._feed.name)
                self._problem, self._has_played = None, True
                yield pending
