"""Quantised values to float32, by whichever of two ways this CPU does faster. Both give the very same bits."""

from __future__ import annotations

import functools
import time
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from .._formats.quantization import Quantization

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Way = Callable[[NDArray[np.float32], NDArray[Any], Quantization], None]

_CHUNK = 1 << 17  # elements, which bounds the temporary arrays


def into(target: NDArray[np.float32], stored: NDArray[Any], quantization: Quantization) -> None:
    """`target` is contiguous. `stored` has its shape, and any strides."""
    if stored.size > _CHUNK:
        step = _CHUNK // stored[0].size
        for first in range(0, len(stored), step or 1):
            part = slice(first, first + step) if step else first
            into(target[part], stored[part], quantization)
    elif stored.itemsize == 1 and stored.size % 2 == 0:
        _faster_way()(target, stored, quantization)
    else:
        by_arithmetic(target, stored, quantization)


def by_arithmetic(target: NDArray[np.float32], stored: NDArray[Any], quantization: Quantization) -> None:
    target[...] = np.ascontiguousarray(stored).reshape(stored.shape)  # NumPy vectorises only a contiguous cast
    target -= np.float32(quantization.zero_point)
    target *= np.float32(quantization.scale)


def by_lookup(target: NDArray[np.float32], stored: NDArray[Any], quantization: Quantization) -> None:
    """Two bytes at a time, with no floating-point work."""
    pairs = np.ascontiguousarray(stored).reshape(-1).view(np.uint16)
    _pair_table(stored.dtype, quantization).take(pairs, out=target.reshape(-1).view(np.uint64), mode="wrap")


@functools.lru_cache(maxsize=256)
def levels(dtype: np.dtype[Any], quantization: Quantization) -> NDArray[np.float32]:
    """Every real number that the type can stand for, from its least stored value up."""
    limits = np.iinfo(dtype)
    values = np.empty(limits.max - limits.min + 1, np.float32)
    by_arithmetic(values, np.arange(limits.min, limits.max + 1), quantization)
    return values


def table(dtype: np.dtype[Any], quantization: Quantization) -> NDArray[np.float32]:
    """The real number for each byte."""
    return np.roll(levels(dtype, quantization), np.iinfo(dtype).min)


@functools.lru_cache(maxsize=32)  # 512 kB each
def _pair_table(dtype: np.dtype[Any], quantization: Quantization) -> NDArray[np.uint64]:
    both_bytes = np.arange(1 << 16, dtype=np.uint16).view(np.uint8)
    return table(dtype, quantization)[both_bytes].view(np.uint64)


@functools.cache
def _faster_way() -> Way:
    """Arithmetic wins where vector floating point is quick. The lookup is for CPUs, and emulators, where it is not."""
    stored = (np.arange(1 << 15) * 40503 >> 5).astype(np.int8)
    target = np.empty(stored.shape, np.float32)

    def cost(way: Way) -> float:
        start = time.perf_counter()
        way(target, stored, Quantization(0.1, 3))
        return time.perf_counter() - start

    ways: tuple[Way, ...] = (by_arithmetic, by_lookup)
    return min(ways, key=lambda way: min(cost(way) for _ in range(5)))
