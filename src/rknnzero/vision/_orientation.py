"""A phone stores its sensor's picture, and a matrix that says how to turn or mirror it."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._av import pyav


class Orientation(NamedTuple):
    """What makes a picture upright, in this order."""

    transposed: bool = False
    rows_reversed: bool = False
    columns_reversed: bool = False

    def upright(self, array: NDArray[np.uint8]) -> NDArray[np.uint8]:
        array = array.swapaxes(0, 1) if self.transposed else array
        return np.ascontiguousarray(array[:: -1 if self.rows_reversed else 1, :: -1 if self.columns_reversed else 1])


def orientation_of(picture: Any) -> Orientation:
    """PyAV's `rotation` would not do: it calls a mirrored picture upside down."""
    # `picture.side_data` would make a cycle, which keeps the picture until a collection.
    matrix = pyav().sidedata.sidedata.SideDataContainer(picture).get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    a, b, _, c, d = struct.unpack_from("5i", matrix)  # (x, y) is shown at (ax + cy, bx + dy)
    return Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)
