"""From a tensor's stored values to real numbers in the model's own layout."""

from __future__ import annotations

import functools
import math
import time
from collections import deque
from typing import Any, Callable

import numpy as np

from .._base.arrays import Array
from .._formats.quantization import Quantization
from .feeding import relayout
from .plans import Plan

Hits = tuple[tuple[Array, ...], Array]
Way = Callable[[Array, Array, Quantization], None]

_CHUNK = 1 << 17  # elements, which bounds the temporary arrays
_SMALL = 1 << 14  # elements, below which the cost of a NumPy call matters more than that of its loop
_LEAST_RECYCLED_BYTES = 1 << 20
_SIEVE_ROWS = 16
_HALF_SIGN, _HALF_ONE = 0x8000, 0x3C00  # as bits
_CROWDED = 1 / 128  # of the values. With more hits, reordering the tensor is cheaper than reordering them


def reader(stored: Array, plan: Plan) -> Callable[[], Array]:
    """A function that gives what `stored` holds when it is called, as a fresh contiguous array of the logical shape."""
    storage, quantization = plan.storage, plan.storage.quantization
    dtype = storage.dtype if plan.is_integer else np.dtype(np.float32)
    if storage.layout == "NC1HWC2" and stored.size < _SMALL and stored.itemsize == 1 and quantization:
        positions = _unpack_positions(plan)
        table, flat = _byte_table(stored.dtype, quantization), stored.reshape(-1).view(np.uint8)
        return lambda: table.take(flat.take(positions))
    if storage.layout == "NC1HWC2":
        count, _, height, width, _ = stored.shape
        shape = (count, plan.attr.dims[plan.logical_layout.index("C")], height, width)
        return functools.partial(_unpack, stored, plan, _recycler(shape, dtype))
    stored = relayout(stored, storage.layout, plan.logical_layout)
    if quantization is None and stored.size < _SMALL:
        return functools.partial(stored.astype, dtype, "C")
    if quantization and stored.itemsize == 1 and stored.ndim > 0 and stored.size < _SMALL:
        look_up: Any = _byte_table(stored.dtype, quantization).take
        return functools.partial(look_up, stored.view(np.uint8), None, None, "wrap")

    empty = _recycler(stored.shape, dtype)

    def read() -> Array:
        values = empty()
        dequantize_into(values, stored, quantization)
        return values

    return read


def _recycler(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Array]:
    """Gives empty arrays. A large one reuses the last that was dropped, which malloc may give back to the kernel."""
    empty = functools.partial(np.empty, shape, dtype)
    if math.prod(shape) * dtype.itemsize < _LEAST_RECYCLED_BYTES:
        return empty
    spare: deque[Array] = deque(maxlen=1)
    return lambda: np.asarray(_Recycled(spare.pop() if spare else empty(), spare))


class _Recycled:
    """The base of a result and of all its views. It dies with the last of them."""

    def __init__(self, storage: Array, spare: deque[Array]) -> None:
        self.storage, self.spare, self.__array_interface__ = storage, spare, storage.__array_interface__

    def __del__(self) -> None:
        self.spare.append(self.storage)


def _unpack(stored: Array, plan: Plan, empty: Callable[[], Array]) -> Array:
    values, quantization = empty(), plan.storage.quantization
    (count, channels, _, _), block = values.shape, stored.shape[4]
    planes = stored.transpose(0, 1, 4, 2, 3)
    for n in range(count):
        for index, first in enumerate(range(0, channels, block)):  # a block at a time stays in the CPU's cache
            target = values[n, first : first + block]
            dequantize_into(target, planes[n, index, : len(target)], quantization)
    return np.ascontiguousarray(relayout(values, "NCHW", plan.logical_layout))


def _unpack_positions(plan: Plan) -> Array:
    """For each logical element, its place among the stored ones."""
    shape = plan.storage.shape
    planes = _planes(np.arange(math.prod(shape)).reshape(shape), plan.attr.dims[plan.logical_layout.index("C")])
    return np.ascontiguousarray(relayout(planes, "NCHW", plan.logical_layout))


def _planes(stored: Array, channels: int) -> Array:
    """NC1HWC2 as NCHW."""
    count, _, height, width, _ = stored.shape
    return stored.transpose(0, 1, 4, 2, 3).reshape(count, -1, height, width)[:, :channels]


def above(stored: Array, plan: Plan, threshold: float) -> Hits:
    quantization = plan.storage.quantization
    reordered = plan.storage.layout != plan.logical_layout and plan.logical_layout != "NCHW"
    is_sieved = quantization is not None or stored.dtype == np.float16
    if not is_sieved or reordered or not stored.flags.c_contiguous or not stored.ndim:
        values = np.atleast_1d(reader(stored, plan)())
        with np.errstate(all="ignore"):
            hits = np.flatnonzero(values > threshold)  # several times faster than np.nonzero on several axes
        return np.unravel_index(hits, values.shape), values.reshape(-1)[hits]
    flat = stored.reshape(-1)
    places = hits = _passing(flat, quantization, threshold)
    if plan.storage.layout == "NC1HWC2" and len(hits) > flat.size * _CROWDED:
        flat = _planes(stored, plan.attr.dims[1]).reshape(-1)
        places = hits = _passing(flat, quantization, threshold)
    elif plan.storage.layout == "NC1HWC2":
        n, c1, h, w, c2 = np.unravel_index(hits, stored.shape)
        _, channels, height, width = plan.attr.dims
        channel = c1 * stored.shape[4] + c2
        real = channel < channels  # spare channels hold junk
        hits, places = hits[real], (((n * channels + channel) * height + h) * width + w)[real]
    order = places.argsort(kind="stable")
    indices, picked = np.unravel_index(places[order], plan.attr.dims), flat[hits[order]]
    if quantization is None:
        return indices, picked.astype(np.float32)
    return indices, levels(flat.dtype, quantization)[picked.astype(np.intp) - np.iinfo(flat.dtype).min]


def _passing(flat: Array, quantization: Quantization | None, threshold: float) -> Array:
    """The positions of the quantised or float16 values that are over the threshold, in any order."""
    with np.errstate(all="ignore"):
        if quantization is None:
            near = _halves_from(flat, threshold)
            passing: Array = near[flat[near].astype(np.float32) > threshold]
            return passing
        values = levels(flat.dtype, quantization)
        failing = len(values) - int(np.count_nonzero(values > threshold))  # the caller's comparison, on every level
    if failing == len(values):
        return np.empty(0, np.intp)
    return _at_least(flat, flat.dtype.type(np.iinfo(flat.dtype).min + failing))


def _halves_from(flat: Array, threshold: float) -> Array:
    """Those over the threshold, and some that equal it or are NaN. Bits compare many times faster than float16."""
    bits = int(np.array(abs(float(threshold)), np.float16).view(np.uint16))
    if threshold >= 0:
        return _at_least(flat.view(np.int16), np.int16(max(bits, 1)))
    return np.flatnonzero(flat.view(np.uint16) <= np.uint16(bits | _HALF_SIGN))


def _at_least(flat: Array, level: Any) -> Array:
    """The positions of the values from `level` up, in any order."""
    if flat.size >= _SMALL and not flat.size % _SIEVE_ROWS:
        # A maximum is the cheapest pass over the data. When hits are rare, it rules out nearly every column.
        rows = flat.reshape(_SIEVE_ROWS, -1)
        columns = np.flatnonzero(rows.max(axis=0) >= level)
        if len(columns) < rows.shape[1] // 8:
            row, candidate = np.nonzero(rows.take(columns, axis=1) >= level)
            positions: Array = row * rows.shape[1] + columns[candidate]
            return positions
    return np.flatnonzero(flat >= level)


def dequantize_into(target: Array, stored: Array, quantization: Quantization | None) -> None:
    """`target` is contiguous. `stored` has its shape, and any strides."""
    chunk = _CHUNK // stored.itemsize
    if quantization is None and (stored.dtype != np.float16 or _faster_widening() is by_casting):
        target[...] = stored
    elif stored.size > chunk:
        step = chunk // stored[0].size
        for first in range(0, len(stored), step or 1):
            part = slice(first, first + step) if step else first
            dequantize_into(target[part], stored[part], quantization)
    elif quantization is None:
        by_half_table(target, stored)
    elif stored.itemsize == 1 and stored.size % 2 == 0:
        _faster_way()(target, stored, quantization)
    else:
        by_arithmetic(target, stored, quantization)


def by_arithmetic(target: Array, stored: Array, quantization: Quantization) -> None:
    target[...] = np.ascontiguousarray(stored).reshape(stored.shape)  # NumPy vectorises only a contiguous cast
    target -= np.float32(quantization.zero_point)
    target *= np.float32(quantization.scale)


def by_lookup(target: Array, stored: Array, quantization: Quantization) -> None:
    """Two bytes at a time, with no floating-point work."""
    pairs = np.ascontiguousarray(stored).reshape(-1).view(np.uint16)
    _pair_table(stored.dtype, quantization).take(pairs, out=target.reshape(-1).view(np.uint64), mode="wrap")


def by_casting(target: Array, stored: Array) -> None:
    target[...] = stored


def by_half_table(target: Array, stored: Array) -> None:
    _half_table().take(stored.view(np.uint16).astype(np.intp, "C"), out=target, mode="clip")


@functools.cache
def _half_table() -> Array:
    with np.errstate(all="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


@functools.lru_cache(maxsize=256)
def levels(dtype: np.dtype[Any], quantization: Quantization) -> Array:
    """Every real number that the type can stand for, from its least stored value up."""
    limits = np.iinfo(dtype)
    values = np.empty(limits.max - limits.min + 1, np.float32)
    by_arithmetic(values, np.arange(limits.min, limits.max + 1), quantization)
    return values


def _byte_table(dtype: np.dtype[Any], quantization: Quantization) -> Array:
    """The real number for each byte."""
    return np.roll(levels(dtype, quantization), np.iinfo(dtype).min)


@functools.lru_cache(maxsize=32)  # 512 kB each
def _pair_table(dtype: np.dtype[Any], quantization: Quantization) -> Array:
    both_bytes = np.arange(1 << 16, dtype=np.uint16).view(np.uint8)
    return _byte_table(dtype, quantization)[both_bytes].view(np.uint64)


@functools.cache
def _faster_way() -> Way:
    """Both give the same bits. Arithmetic wins where vector floating point is quick, and the lookup where it is not."""
    stored = (np.arange(1 << 15) * 40503 >> 5).astype(np.int8)
    return _faster_of((by_arithmetic, by_lookup), stored, Quantization(0.1, 3))


@functools.cache
def _faster_widening() -> Callable[..., None]:
    """Both give the same bits. The table wins where NumPy converts float16 one value at a time."""
    stored = (np.arange(1 << 15) * 40503 % _HALF_ONE).astype(np.uint16).view(np.float16)
    return _faster_of((by_casting, by_half_table), stored)


def _faster_of(ways: tuple[Callable[..., None], ...], stored: Array, *arguments: Any) -> Callable[..., None]:
    target = np.empty(stored.shape, np.float32)

    def cost(way: Callable[..., None]) -> float:
        start = time.thread_time()  # the time that other threads and programs take must not decide
        way(target, stored, *arguments)
        return time.thread_time() - start

    return min(ways, key=lambda way: min(cost(way) for _ in range(5)))
