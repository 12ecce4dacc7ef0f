"""The sources on `detect`'s command line. All pictures are read as one source, so that they keep their order."""

from __future__ import annotations

import contextlib
import os
import re
import time
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import rknnzero as rz
from rknnzero import vision

from ._output import warn

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")


class Origin(NamedTuple):
    """Where a frame came from."""

    source: int  # the position among the arguments
    name: str
    frame: int | None  # None for a picture


class Sources:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.pictures: list[Origin] = []
        self.streams: dict[int, str] = {}
        self._read: list[Origin] = []
        self._unreadable: list[vision.SourceStatus] = []
        self._names: list[str] = []
        for position, argument in enumerate(arguments):
            if os.path.isdir(argument):
                files = sorted(str(file) for file in Path(argument).glob("[!.]*") if _is_picture(file))
                if not files:
                    raise rz.InputError(f"the folder {argument} holds no pictures")
                self.pictures += [Origin(position, file, None) for file in files]
            elif _is_picture(Path(argument)) and "://" not in argument:
                self.pictures.append(Origin(position, argument, None))
            else:
                is_camera = re.fullmatch("[0-9]{1,4}", argument) and not os.path.exists(argument)
                self.streams[position] = f"/dev/video{int(argument)}" if is_camera else argument
        self._positions = list(self.streams)

    @property
    def files(self) -> list[str]:
        """Every path that a source may stand for."""
        paths = [re.sub("(?i)^file://(localhost(?=/))?", "", address) for address in self.streams.values()]
        unquoted = [urllib.parse.unquote(path, errors="surrogateescape") for path in paths]
        return [*paths, *unquoted, *(picture.name for picture in self.pictures)]

    def opened(self, wait: bool, loop: bool) -> list[Any]:
        """As `watch` takes them."""

        def opened(address: str) -> Any:
            if wait and "://" in address:
                return vision.Video(address, wait=False)
            return _Loop(address) if loop and os.path.isfile(address) else address

        if loop and not any(map(os.path.isfile, self.streams.values())):
            raise rz.InputError("--loop repeats video files, and no source is one")
        return [*map(opened, self.streams.values()), *[self._frames()] * bool(self.pictures)]

    def liveness(self, live: bool) -> list[bool | None]:
        return [live or None] * len(self.streams) + [False] * bool(self.pictures)

    def frame_count(self) -> int | None:
        """In all, if the files tell."""
        counts = [_frames_in(address) for address in self.streams.values()]
        return len(self.pictures) + sum(counts) if all(counts) else None

    def origin_of(self, result: vision.Result, watch: vision.Watch) -> Origin:
        if result.source == len(self.streams):
            return self._read[result.index]
        self._names = self._names or [source.name for source in watch.sources]  # which hold no password
        return Origin(self._positions[result.source], self._names[result.source], result.index)

    def statuses(self, watched: list[vision.SourceStatus]) -> list[vision.SourceStatus]:
        """The streams', then one for all the pictures that were read, then one for each that was not."""
        streams, pictures = watched[: len(self.streams)], watched[len(self.streams) :]
        return [*streams, *(status._replace(name="pictures") for status in pictures), *self._unreadable]

    def _frames(self) -> Iterator[vision.Frame]:
        for picture in self.pictures:
            try:
                frame = vision.read_picture(picture.name)
            except rz.InputError as error:
                self._unreadable.append(vision.SourceStatus(picture.name, 0, 0, True, error))
                if len(self.pictures) + len(self.streams) > 1:
                    warn(str(error))
            else:
                self._read.append(picture)
                yield frame


class _Loop:
    """A video file as a camera: it plays at its own speed, and starts again at its end."""

    live = True

    def __init__(self, path: str) -> None:
        self.name = path

    def __iter__(self) -> Iterator[vision.Frame]:
        while True:
            with vision.Video(self.name, live=True) as video:
                if not (first := video.read()):
                    raise rz.InputError(f"{self.name} has no frames")
                yield first
                yield from video
                time.sleep(1 / (video.fps or 25))  # the last frame's time on screen


def _frames_in(address: str) -> int:
    """0 if that is unknown."""
    with contextlib.suppress(Exception):  # whatever is wrong with the file or PyAV, the watch will report
        import av

        if os.path.isfile(address):
            with av.open(f"file:{address}") as file:
                return int(file.streams.video[0].frames)
    return 0


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES
