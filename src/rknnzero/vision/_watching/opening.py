"""From what users list as sources to `Source`s."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ... import InputError
from .._camera import Camera
from .._frame import Frame
from .._pictures import as_frame, pictures_at
from .._source import Feed, Frames, Source
from .._urls import without_secrets
from .._video import Video

_MOST_SOURCES = 1024  # each has a thread
_MOST_CAMERA_BUFFERS = 32
_CLOSE_SECONDS = 0.5  # an iterable cannot be interrupted. One that stalls is closed when it next yields


def listed(sources: Any, live: Any) -> list[tuple[Any, bool | None]]:
    """Each source with whether it is live. Anything but a list of sources is one source."""
    is_list = isinstance(sources, (list, tuple)) and not (sources and _is_picture(sources[0]))
    sources = list(sources) if is_list else [sources]
    if len(sources) > _MOST_SOURCES:
        raise InputError(f"watch takes up to {_MOST_SOURCES} sources. Give pictures as one: watch([paths])")
    for source in sources:
        if isinstance(source, Mapping):  # whose keys would be taken for pictures' paths
            raise InputError("watch takes a list of sources, such as list(cameras.values()), not a mapping")
        if _is_picture(source) or isinstance(source, (bool, bytes)) or not (is_named(source) or _is_iterable(source)):
            raise InputError(
                f"a source is a camera, a URL, a path or an iterable of frames, not this {type(source).__name__}. "
                "For one picture, use detect"
            )
    opened = [source for source in sources if isinstance(source, (Source, Iterator))]
    if len(set(map(id, opened))) < len(opened):
        raise InputError("one source is listed twice")
    flags = list(live) if isinstance(live, (list, tuple)) else [live] * len(sources)
    if len(flags) != len(sources) or not all(flag is None or isinstance(flag, (bool, np.bool_)) for flag in flags):
        raise InputError(f"live must be True, False or None, or a list with one for each source, not {live!r}")
    return [(source, None if flag is None else bool(flag)) for source, flag in zip(sources, flags)]


def is_named(source: Any) -> bool:
    """Whether it has yet to be opened, which can take as long as a network likes."""
    return isinstance(source, (str, os.PathLike, int, np.integer))


def name_of(source: Any, position: int) -> str:
    if isinstance(source, (str, os.PathLike)):
        return without_secrets(os.fsdecode(source))
    if isinstance(name := getattr(source, "name", None), str):
        return name if isinstance(source, Source) else without_secrets(name)
    return f"/dev/video{source}" if is_named(source) else f"source {position}"


def open_source(source: Any, name: str, live: bool | None, frames_held: int) -> Source:
    if isinstance(source, Source):
        return iter(source)  # which refuses a closed one
    if not is_named(source):
        return _Items(source, name, bool(getattr(source, "live", False) is True if live is None else live))
    address = os.fsdecode(source) if isinstance(source, (str, os.PathLike)) else f"/dev/video{source}"
    if address.startswith("/dev/") and not address.startswith(("/dev/shm/", "/dev/stdin", "/dev/fd/")):
        return Camera(address, buffers=min(frames_held + 4, _MOST_CAMERA_BUFFERS))
    if pictures := pictures_at(address):
        return _Items(pictures, name, live=False)
    return Video(address, live=live)


class _Items(Source):
    """Any iterable of frames, arrays or pictures' paths."""

    def __init__(self, items: Iterable[Any], name: str, live: bool) -> None:
        feed = Feed(name, _CLOSE_SECONDS)
        feed.live = live
        super().__init__(feed, _frames(items))


def _frames(items: Iterable[Any]) -> Frames:
    is_stored = isinstance(items, (list, tuple, np.ndarray))
    with contextlib.ExitStack() as stack:
        if hasattr(items, "close"):
            stack.callback(items.close)
        if (iterator := iter(items)) is not items and hasattr(iterator, "close"):
            stack.callback(iterator.close)
        for item in iterator:
            # The producer may fill the same array again while this frame waits its turn.
            yield _Waiting(as_frame(item.copy() if isinstance(item, np.ndarray) and not is_stored else item))


class _Waiting:
    """A frame that goes back to its source if it is dropped, even if its producer still refers to it."""

    def __init__(self, frame: Frame) -> None:
        self._frames = [frame]

    def __call__(self) -> Frame:
        return self._frames.pop()

    def __del__(self) -> None:
        for frame in self._frames:
            frame.close()


def _is_picture(value: Any) -> bool:
    return isinstance(value, Frame) or (isinstance(value, np.ndarray) and value.ndim < 4)


def _is_iterable(value: Any) -> bool:
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")  # `iter` could start a camera
