"""Which matrix products an SoC and a version take, and how their matrices lie in memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from rknnzero_sys import SINCE, parse_version
from rknnzero_sys import constants as c

from .._base.arrays import Array
from ._misuse import Refused, bad_argument

Version = tuple[int, int, int]
NORMAL, NATIVE, TRANSPOSED = c.RKNN_MM_LAYOUT_NORM, c.RKNN_MM_LAYOUT_NATIVE, c.RKNN_MM_LAYOUT_TP_NORM

_NAMES = {getattr(c, name): name for name in SINCE if "_MM_" in name and "_TO_" in name}
_TYPES = {"rk3588": (1, 2, 3, 4, 9, 10), "rk3576": (1, 2, 4, 5, 7, 8, 11), "rk3566": (1, 2), "rk3562": (1, 2)}
_BITS = {"int4": 4, "int8": 8, "int16": 16, "float16": 16, "int32": 32, "float32": 32}
# By an element's bits: the group of a native A, and the n and k of a native B's tile.
_TILES = {
    "rk3588": {4: (32, 64, 32), 8: (16, 32, 32), 16: (8, 16, 32)},
    "rk3576": {4: (32, 64, 32), 8: (16, 32, 32), 16: (8, 16, 32)},
    "rk3566": {8: (8, 16, 32), 16: (4, 8, 16)},
    "rk3562": {8: (16, 16, 32), 16: (8, 8, 32)},
}
_K_PIECES = {"rk3588": 8192, "rk3576": 4096}


class Matrix(NamedTuple):
    name: str
    element: str
    rows: int
    columns: int
    layout: int
    dims: tuple[int, ...]
    piece: int = 0  # A native B is packed in runs of this many rows.

    @property
    def size(self) -> int:
        return self.rows * self.columns * _BITS[self.element] // 8

    def fill(self, attr: Any) -> None:
        attr.name, attr.n_dims, attr.dims, attr.size = self.name.encode(), len(self.dims), self.dims, self.size
        attr.type = getattr(c, f"RKNN_TENSOR_{self.element.upper()}")

    def read(self, data: Array) -> Array:
        if self.element == "int4":
            flat = np.stack([data << 4, data], axis=1).view(np.int8).ravel() >> 4
        else:
            flat = data.view(self.element)
        values: Array = flat[self._positions()]
        return values

    def pack(self, values: Array) -> Array:
        flat = np.empty(values.size, np.uint8 if self.element == "int4" else self.element)
        flat[self._positions()] = values
        return flat[0::2] & 15 | flat[1::2] << 4 if self.element == "int4" else flat.view(np.uint8)

    def _positions(self) -> Array:
        """Where each element is. Index arithmetic, so that it checks the library's reshaping and does not echo it."""
        row, column = np.arange(self.rows)[:, None], np.arange(self.columns)
        if self.layout == NORMAL:
            return row * self.columns + column
        if self.layout == TRANSPOSED:
            return column * self.rows + row
        if self.name != "B":
            group = self.dims[2]
            return (column // group * self.rows + row) * group + column % group
        n, k = self.dims[2:]
        first = row // self.piece * self.piece
        height = np.minimum(self.piece, self.rows - first)
        tile = column // n * (height // k) + (row - first) // k
        return np.asarray(first * self.columns + tile * n * k + column % n * k + row % k)


class Product(NamedTuple):
    a: Matrix
    b: Matrix
    c: Matrix


def elements(platform: str, version: Version, kind: int) -> list[str]:
    """The types of A, B and C. Before 1.6.0, 1 and 2 were tensor types that meant the same."""
    if kind not in _TYPES[platform] or (kind > 2 and version < parse_version(SINCE[_NAMES[kind]])):
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    return _NAMES[kind].lower().split("_")[1::2]


def plan(platform: str, version: Version, kind: int, shape: Any, b_layout: int, ac_layout: int) -> Product:
    m, k, n = shape
    a_type, b_type, c_type = elements(platform, version, kind)
    group, tile_n, tile_k = _TILES[platform][_BITS[a_type]]
    if m < 0 or k <= 0 or n <= 0:
        raise bad_argument(f"A product of M {m}, K {k} and N {n} has no elements. Give positive sizes.")
    most_k = (32768 // _BITS[a_type]) if version < (1, 6, 0) else 4096 if version < (2, 0, 0) else 10240
    layouts = (NORMAL, NATIVE, TRANSPOSED) if version >= (2, 1, 0) and platform != "rk3566" else (NORMAL, NATIVE)
    if k % tile_k or n % tile_n or k > most_k or b_layout not in layouts or ac_layout not in (NORMAL, NATIVE):
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    c_group = math.gcd(n, 128 // _BITS[c_type])
    b_dims = {NORMAL: (k, n), NATIVE: (n // tile_n, k // tile_k, tile_n, tile_k), TRANSPOSED: (n, k)}[b_layout]
    return Product(
        Matrix("A", a_type, m, k, ac_layout, (k // group, m, group) if ac_layout else (m, k)),
        Matrix("B", b_type, k, n, b_layout, b_dims, _K_PIECES.get(platform, k)),
        Matrix("C", c_type, m, n, ac_layout, (n // c_group, m, c_group) if ac_layout else (m, n)),
    )
