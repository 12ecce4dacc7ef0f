"""One opening of a file or a stream with PyAV."""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Iterator
from typing import Any

from .. import DeviceError, Error, InputError
from ._av import major_version, pyav
from ._decoder import Decoder
from ._lender import Lender
from ._source import Feed, Frames, log
from ._timing import Backlog, Pace
from ._urls import scheme_of, without_secrets

_STATE_THEIR_LENGTH = ("mov", "matroska", "avi", "flv")  # of other formats FFmpeg estimates it
_SLACK_SECONDS = 0.5


class Connection:
    """PyAV's errors hold the URL, so none leaves here, not even as another's cause or context."""

    def __init__(self, address: str, timeout: float, hardware: bool | None, options: dict[str, str]) -> None:
        self._name, self._scheme, self._timeout = without_secrets(address), scheme_of(address), timeout
        self._reached, self._is_damaged = 0.0, False
        self._container = self._open(address, options)
        try:
            cover = pyav().stream.Disposition.attached_pic
            videos = [stream for stream in self._container.streams.video if not stream.disposition & cover]
            if not videos or self._container.format.name == "tty":  # FFmpeg would draw a text file
                raise self._error("has no video")
            self._stream = videos[0]
            self.fps = float(self._stream.guessed_rate or 0) or None
            self.is_endless = bool(self._scheme) and not (self._scheme.startswith("http") and self._container.duration)
            self.decoder = Decoder(self._stream, self._name, hardware, endless=self.is_endless)
        except BaseException:
            self._close()
            raise

    def frames(self, feed: Feed) -> Frames:
        """It closes the connection when it ends."""
        comes_in_bursts = not self.is_endless or self._container.format.name == "hls"
        pace = Pace() if feed.live and comes_in_bursts else None
        backlog = Backlog() if feed.live and not comes_in_bursts else None
        lender, following = Lender(self._name), 0.0
        try:
            for picture in self._pictures(feed, backlog):
                # Raw H.264 has no timestamps, nor has the first picture from RTSP.
                timestamp = following if picture.pts is None else float(picture.pts * self._stream.time_base)
                following = timestamp + 1 / (self.fps or 25)
                if pace:
                    feed.pause(pace.wait_for(timestamp))
                yield functools.partial(lender.frame, picture, timestamp, self.decoder.orientation)
        finally:
            self._close()

    def _pictures(self, feed: Feed, backlog: Backlog | None) -> Iterator[Any]:
        packets, problem = self._packets(), None
        last_picture, has_pictures = time.monotonic(), False
        while not feed.stopped:
            asked = time.monotonic()
            try:
                with self._logs_withheld():
                    packet = next(packets, None)
            except pyav().FFmpegError as error:
                packet, problem = None, self._explained(error)
            if packet is None and self.is_endless and time.monotonic() - asked >= self._timeout:
                problem = self._silence()  # some protocols report it as the end, or as another error
            if packet is not None and backlog and backlog.skips(packet, asked):
                feed.count_dropped()
            else:
                for picture in self._decode(packet, feed):
                    yield picture
                    last_picture, has_pictures = time.monotonic(), True
            if packet is None:
                if problem or not has_pictures:
                    raise self._error(problem or "has no picture that can be decoded")
                self._warn_of_losses()
                return
            if self.is_endless and time.monotonic() - last_picture > self._timeout:
                raise self._error(f"sent no picture that could be decoded for {self._timeout:g} seconds")

    def _packets(self) -> Iterator[Any]:
        """The video's. A file's length is that of its longest track, so it looks at them all."""
        asked = time.monotonic()
        for packet in self._container.demux():
            if not packet.size:
                continue
            if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                self._reached = max(self._reached, float((start + (packet.duration or 0)) * packet.time_base))
            self._is_damaged |= packet.is_corrupt
            if packet.stream_index == self._stream.index:
                yield packet
                asked = time.monotonic()
            elif self.is_endless and time.monotonic() - asked > self._timeout:  # only its sound goes on
                return

    def _warn_of_losses(self) -> None:
        if self.is_endless:
            return
        length = (self._container.duration or 0) / pyav().time_base
        if self._container.format.name.startswith(_STATE_THEIR_LENGTH) and self._reached < length - _SLACK_SECONDS:
            log.warning("%s is cut short: it ends after %.1f of its %.1f seconds", self._name, self._reached, length)
        elif self._is_damaged or self.decoder.damaged:
            log.warning("%s is damaged or cut short, so some frames were missing or spoilt", self._name)

    def _decode(self, packet: Any, feed: Feed) -> list[Any]:
        damaged = self.decoder.damaged
        try:
            pictures = self.decoder.decode(packet)
        except pyav().FFmpegError as error:
            problem = f"cannot be decoded by {self.decoder.name}: {error.strerror}"
        else:
            feed.count_dropped(self.decoder.damaged - damaged)
            self._is_damaged |= any(picture.is_corrupt for picture in pictures)
            return pictures
        raise self._error(problem)

    def _open(self, address: str, options: dict[str, str]) -> Any:
        av = pyav()
        if self._scheme.startswith("rtsp"):
            options = {"rtsp_transport": "tcp", "allowed_media_types": "video", **options}  # UDP loses packets
        if self._scheme:  # FFmpeg would look at 5 seconds of a stream first, and that counts towards the timeout
            options = {"analyzeduration": str(round(min(self._timeout / 2, 2) * 1e6)), **options}
        else:
            address = "file:" + address  # or a colon in the name would start a protocol
        started, timeout = time.monotonic(), self._timeout if self._scheme else None
        lenient = {"metadata_errors": "replace"} if major_version(av) < 19 else {}  # later ones take any tag unasked
        try:
            with self._logs_withheld():
                return av.open(address, container_options=options, timeout=timeout, **lenient)
        except av.FFmpegError as error:
            problem = self._silence() if timeout and time.monotonic() - started >= timeout else self._explained(error)
        if self._scheme and re.search(r"://.*:.*[/?].*@", address):  # a password or a path, there is no telling
            problem += ". If its password holds / or ?, write them as %2F and %3F"
        raise self._error(problem)

    def _close(self) -> None:
        with self._logs_withheld():
            self._container.close()

    def _logs_withheld(self) -> contextlib.AbstractContextManager[object]:
        """FFmpeg's own lines, if the program has turned them on, quote the URL and the request's credentials."""
        return pyav().logging.Capture() if self._scheme else contextlib.nullcontext()

    def _explained(self, error: Any) -> str:
        av = pyav()
        if isinstance(error, av.ExitError):
            return self._silence()
        if isinstance(error, (av.HTTPUnauthorizedError, av.HTTPForbiddenError)):
            return "refused the user name or the password. In a URL, write % as %25"
        if isinstance(error, (av.InvalidDataError, EOFError)) and not self._scheme:
            return "is not a video, or is damaged or unfinished"
        if isinstance(error, FileNotFoundError) and not self._scheme:
            return "does not exist" + (". A stream's URL starts like rtsp://" if "***" in self._name else "")
        if isinstance(error, av.ProtocolNotFoundError):
            return "starts with no protocol that FFmpeg knows, such as rtsp://"
        return f"cannot be read: {error.strerror}"

    def _silence(self) -> str:
        return f"is silent: no video came for {self._timeout:g} seconds"

    def _error(self, problem: str) -> Error:
        return (DeviceError if self._scheme else InputError)(f"{self._name} {problem}")
