"""Large result arrays whose memory is used again once the caller has dropped them.

glibc gives freed memory back to the kernel when it comes to twice the largest block, as the outputs of a segmentation
model do. Each run would then pay a page fault for every 4 kB, which costs more than the conversion itself.
"""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import numpy as np

from .._base.arrays import Array

_LEAST_BYTES = 1 << 20


class _Loan:
    """The base of a result and of all its views. It dies with the last of them."""

    __slots__ = ("__array_interface__", "spare", "storage")

    def __init__(self, storage: Array, spare: deque[Array]) -> None:
        self.storage, self.spare = storage, spare
        self.__array_interface__ = storage.__array_interface__

    def __del__(self) -> None:
        self.spare.append(self.storage)


class Recycler:
    """Uninitialised arrays of one shape. It keeps the memory of at most one that is no longer used."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._shape, self._dtype = shape, dtype
        self._worthwhile = math.prod(shape) * dtype.itemsize >= _LEAST_BYTES
        self._spare: deque[Array] = deque(maxlen=1)

    def __call__(self) -> Array:
        if not self._worthwhile:
            return np.empty(self._shape, self._dtype)
        storage = self._spare.pop() if self._spare else np.empty(self._shape, self._dtype)
        return np.asarray(_Loan(storage, self._spare))
