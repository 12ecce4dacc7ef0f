"""Where each element of a tensor is in memory."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rknnzero_sys import constants as c

from .._base.arrays import Array

NCHW, NHWC = c.RKNN_TENSOR_NCHW, c.RKNN_TENSOR_NHWC
NC1HWC2, UNDEFINED = c.RKNN_TENSOR_NC1HWC2, c.RKNN_TENSOR_UNDEFINED
OPAQUE = -1  # A recorded native layout that no rule explains.

JUNK = 0xA5  # What padding and fresh memory hold, so that code which relies on zeros there fails.


class Layout(NamedTuple):
    """Where each element of a tensor is in memory."""

    shape: tuple[int, ...]  # NCHW if 4-D, whatever `fmt` is.
    dtype: np.dtype[Any]
    fmt: int
    row: int = 0  # NHWC and NC1HWC2: pixels from one row to the next.
    plane: int = 0  # NHWC and NC1HWC2: pixels from one image or channel group to the next.
    c1: int = 1
    c2: int = 0

    @property
    def in_graph_order(self) -> bool:
        return self.fmt in (NCHW, UNDEFINED, OPAQUE)

    @property
    def nbytes(self) -> int:
        count = math.prod(self.shape) if self.in_graph_order else self.shape[0] * self.c1 * self.plane * self.c2
        return count * self.dtype.itemsize

    @property
    def dims(self) -> tuple[int, ...]:
        """As a query reports them."""
        if self.in_graph_order:
            return self.shape
        n, channels, height, width = self.shape
        if self.fmt == NHWC:
            return (n, height, width, channels)
        if self.plane == height * width:
            return (n, self.c1, height, width, self.c2)
        return (n, self.c1, 1, self.plane, self.c2)

    def read(self, memory: Array) -> Array:
        """A fresh array of `shape` from bytes."""
        elements = memory[: self.nbytes].view(self.dtype)
        if self.in_graph_order:
            return elements.reshape(self.shape).copy()
        n, channels, height, width = self.shape
        return self._pixels(elements).reshape(n, -1, height, width)[:, :channels].copy()

    def write(self, memory: Array, values: Array) -> None:
        """Store an array of `shape` in bytes, with junk in the padding."""
        elements = memory[: self.nbytes].view(self.dtype)
        if self.in_graph_order:
            elements[:] = values.reshape(-1)
            return
        memory[: self.nbytes] = JUNK
        pixels = self._pixels(elements)
        for group, first in enumerate(range(0, self.shape[1], self.c2)):
            channels = values[:, first : first + self.c2]
            pixels[:, group, : channels.shape[1]] = channels

    def _pixels(self, elements: Array) -> Array:
        """A view indexed [n, c1, c2, h, w]. NHWC is the case of one group that holds every channel."""
        n, _, height, width = self.shape
        planes = elements.reshape(n, self.c1, self.plane, self.c2)[:, :, : height * self.row]
        return planes.reshape(n, self.c1, height, self.row, self.c2)[:, :, :, :width].transpose(0, 1, 4, 2, 3)
