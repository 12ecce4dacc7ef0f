"""A decoder's pictures as frames."""

from __future__ import annotations

import os
import weakref
from typing import Any

from ..memory import Buffer
from ._av import describe
from ._borrowed import InDmaBuf
from ._frame import Frame, borrow, from_planes, read
from ._layout import Layout, Plane
from ._orientation import Orientation
from ._source import log

MOST_LENT = 16  # Rockchip's decoder has a fixed number of dma-bufs, and waits for ever when frames hold them all
_MOST_BUFFERS = 64


class _Held:
    """Keeps a picture from its decoder. Unlike the picture, it can be in a WeakSet."""

    def __init__(self, picture: Any) -> None:
        self.picture = picture


class Lender:
    """It imports each of one decoder's dma-bufs once, and lets them all go with itself."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._buffers: dict[int, Buffer] = {}  # by inode
        self._layout: Layout | None = None
        self._lent: weakref.WeakSet[_Held] = weakref.WeakSet()
        self._has_run_short = False

    def frame(self, picture: Any, timestamp: float, orientation: Orientation | None) -> Frame:
        described, held = describe(picture)._replace(timestamp=timestamp), _Held(picture)
        if isinstance(place := described.pixels, InDmaBuf) and isinstance(place.fd, int):
            described = described._replace(pixels=place._replace(fd=self._buffer(place.fd, place.layout)))
            self._lent.add(held)
        frame = borrow(described, held)
        if orientation and any(orientation):
            with frame:
                return Frame.from_array(orientation.upright(frame.to_array()), timestamp=timestamp)
        if len(self._lent) <= MOST_LENT:
            return frame
        if not self._has_run_short:
            log.warning("%s is short of buffers, so frames are copied. Close them sooner", self._name)
        self._has_run_short = True
        with frame:
            return _copy(frame)

    def _buffer(self, fd: int, layout: Layout) -> Buffer:
        if layout != self._layout or len(self._buffers) > _MOST_BUFFERS:  # at a new size the decoder has new ones
            self._buffers, self._layout = {}, layout
        buffers, inode = self._buffers, os.fstat(fd).st_ino
        if inode not in buffers:
            buffers[inode] = Buffer.from_fd(fd)
        return buffers[inode]


def _copy(frame: Frame) -> Frame:
    copies: list[Plane] = []
    read(frame, lambda pixels: pixels.read(lambda planes: copies.extend(plane.copy() for plane in planes)))
    return from_planes(
        copies, frame.format, colorspace=frame.colorspace, full_range=frame.full_range, timestamp=frame.timestamp
    )
