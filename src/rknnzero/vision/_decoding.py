"""One opening of a file or a stream with PyAV, and the choice of its decoder."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from .. import DeviceError, Error, InputError, UnsupportedError
from ._av import pyav
from ._source import Feed
from ._urls import scheme_of, without_secrets

_MPP_DEVICE = "/dev/mpp_service"
_HARDWARE_FORMATS = ("yuv420p", "yuvj420p", "yuv422p", "yuvj422p")  # the others come out in formats that Frame lacks


class Connection:
    """PyAV's errors hold the URL, so none leaves here, not even as another's cause or context."""

    def __init__(self, address: str, timeout: float, hardware: bool | None, options: dict[str, str]) -> None:
        self._name, self._scheme, self._timeout = without_secrets(address), scheme_of(address), timeout
        self._container = self._open(address, options)
        try:
            covers = pyav().stream.Disposition.attached_pic
            videos = [stream for stream in self._container.streams.video if not stream.disposition & covers]
            if not videos:
                raise self._error("has no video")
            self._stream = videos[0]
            if self._stream.codec_context is None:
                raise UnsupportedError(f"this PyAV has no decoder for {self._name}")
            self.fps = float(self._stream.guessed_rate or 0) or None
            self.is_endless = bool(self._scheme) and not (self._scheme.startswith("http") and self._container.duration)
            self.is_stored = not self.is_endless or self._container.format.name == "hls"
            self._may_fall_back = hardware is None
            self._codec = self._choose_decoder(hardware)
        except BaseException:
            self.close()
            raise

    @property
    def decoder(self) -> str:
        return str(self._codec.name)

    def pictures(self, feed: Feed) -> Iterator[Any]:
        av, last_picture, count = pyav(), time.monotonic(), 0
        try:
            for packet in self._container.demux(self._stream):
                if feed.stopped.is_set():
                    return
                try:
                    pictures = self._codec.decode(packet)
                except av.InvalidDataError:
                    feed.count_dropped()
                    pictures = []
                for picture in pictures:
                    picture.time_base = self._stream.time_base
                    yield picture
                    last_picture, count = time.monotonic(), count + 1
                if self.is_endless and time.monotonic() - last_picture > self._timeout:
                    problem = f"sent no picture that could be decoded for {self._timeout:g} seconds"
                    break
            else:
                if count:
                    return
                problem = "has no picture that can be decoded"
        except av.FFmpegError as error:
            problem = self._explained(error)
        raise self._error(problem)

    def close(self) -> None:
        self._container.close()

    def _open(self, address: str, options: dict[str, str]) -> Any:
        av = pyav()
        if self._scheme.startswith("rtsp"):
            options = {"rtsp_transport": "tcp", "allowed_media_types": "video", **options}  # UDP loses packets
        elif not self._scheme:
            address = "file:" + address.removeprefix("file://")  # or a colon in the name would start a protocol
        try:
            with av.logging.Capture():  # FFmpeg's own lines, if someone has turned them on, can hold the URL
                timeout = self._timeout if self._scheme else None
                return av.open(address, container_options=options, timeout=timeout, metadata_errors="replace")
        except av.FFmpegError as error:
            problem = self._explained(error)
        raise self._error(problem)

    def _choose_decoder(self, hardware: bool | None) -> Any:
        software = self._stream.codec_context
        if not self.is_endless:
            software.thread_type = "AUTO"  # a thread for each frame, which would delay a live stream by as many
        return software

    def _explained(self, error: Any) -> str:
        av = pyav()
        if isinstance(error, (av.ExitError, TimeoutError)):
            return f"is silent: nothing came for {self._timeout:g} seconds"
        if isinstance(error, (av.HTTPUnauthorizedError, av.HTTPForbiddenError)):
            return "refused the user name or the password. In a URL, write / ? # and % as %2F %3F %23 and %25"
        if isinstance(error, (av.InvalidDataError, av.EOFError)) and not self._scheme:
            return "is not a video, or is damaged or unfinished"
        if isinstance(error, FileNotFoundError) and not self._scheme:
            return "does not exist"
        return f"cannot be read: {error.strerror}"

    def _error(self, problem: str) -> Error:
        return (DeviceError if self._scheme else InputError)(f"{self._name} {problem}")
