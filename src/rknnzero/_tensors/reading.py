"""From a tensor's stored values to real numbers in the model's own layout."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any, Callable

import numpy as np

from .._formats.quantization import Quantization
from . import dequantize
from .feeding import relayout
from .plans import Plan
from .recycling import Recycler

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Hits = tuple[tuple[NDArray[np.intp], ...], NDArray[Any]]

_SMALL = 1 << 14  # elements, below which the cost of a NumPy call matters more than that of its loop
_SIEVE_ROWS = 16
_CROWDED = 1 / 128  # of the values. With more hits, reordering the tensor is cheaper than reordering them


def reader(stored: NDArray[Any], plan: Plan) -> Callable[[], NDArray[Any]]:
    """A function that gives what `stored` holds when it is called, as a fresh contiguous array of the logical shape."""
    storage, quantization = plan.storage, plan.storage.quantization
    dtype = storage.dtype if plan.is_integer else np.dtype(np.float32)
    if storage.layout == "NC1HWC2" and stored.size < _SMALL and stored.itemsize == 1 and quantization:
        positions = _unpack_positions(plan)
        table, flat = dequantize.table(stored.dtype, quantization), stored.reshape(-1).view(np.uint8)
        return lambda: table.take(flat.take(positions))
    if storage.layout == "NC1HWC2":
        count, _, height, width, _ = stored.shape
        shape = (count, plan.attr.dims[plan.logical_layout.index("C")], height, width)
        return functools.partial(_unpack, stored, plan, Recycler(shape, dtype))
    stored = relayout(stored, storage.layout, plan.logical_layout)
    if quantization is None and stored.size < _SMALL:
        return functools.partial(stored.astype, dtype, "C")
    if quantization and stored.itemsize == 1 and stored.ndim > 0 and stored.size < _SMALL:
        look_up: Any = dequantize.table(stored.dtype, quantization).take
        return functools.partial(look_up, stored.view(np.uint8), None, None, "wrap")

    empty = Recycler(stored.shape, dtype)

    def read() -> NDArray[Any]:
        values = empty()
        _convert(values, stored, quantization)
        return values

    return read


def _convert(target: NDArray[Any], stored: NDArray[Any], quantization: Quantization | None) -> None:
    if quantization:
        dequantize.into(target, stored, quantization)
    else:
        target[...] = stored


def _unpack(stored: NDArray[Any], plan: Plan, empty: Recycler) -> NDArray[Any]:
    values, quantization = empty(), plan.storage.quantization
    (count, channels, _, _), block = values.shape, stored.shape[4]
    planes = stored.transpose(0, 1, 4, 2, 3)
    for n in range(count):
        for index, first in enumerate(range(0, channels, block)):  # a block at a time stays in the CPU's cache
            target = values[n, first : first + block]
            _convert(target, planes[n, index, : len(target)], quantization)
    return np.ascontiguousarray(relayout(values, "NCHW", plan.logical_layout))


def _unpack_positions(plan: Plan) -> NDArray[np.intp]:
    """For each logical element, its place among the stored ones."""
    shape = plan.storage.shape
    planes = _planes(np.arange(math.prod(shape)).reshape(shape), plan.attr.dims[plan.logical_layout.index("C")])
    return np.ascontiguousarray(relayout(planes, "NCHW", plan.logical_layout))


def _planes(stored: NDArray[Any], channels: int) -> NDArray[Any]:
    """NC1HWC2 as NCHW."""
    count, _, height, width, _ = stored.shape
    return stored.transpose(0, 1, 4, 2, 3).reshape(count, -1, height, width)[:, :channels]


def above(stored: NDArray[Any], plan: Plan, threshold: float) -> Hits:
    quantization = plan.storage.quantization
    reordered = plan.storage.layout != plan.logical_layout and plan.logical_layout != "NCHW"
    if quantization is None or reordered or not stored.flags.c_contiguous or not stored.ndim:
        values = np.atleast_1d(reader(stored, plan)())
        with np.errstate(all="ignore"):
            hits = np.flatnonzero(values > threshold)  # several times faster than np.nonzero on several axes
        return np.unravel_index(hits, values.shape), values.reshape(-1)[hits]
    levels, least = dequantize.levels(stored.dtype, quantization), np.iinfo(stored.dtype).min
    with np.errstate(all="ignore"):
        failing = len(levels) - int(np.count_nonzero(levels > threshold))  # the caller's comparison, on every level
    flat = stored.reshape(-1)
    level = stored.dtype.type(least + min(failing, len(levels) - 1))
    places = hits = _at_least(flat, level) if failing < len(levels) else np.empty(0, np.intp)
    if plan.storage.layout == "NC1HWC2" and len(hits) > flat.size * _CROWDED:
        flat = _planes(stored, plan.attr.dims[1]).reshape(-1)
        hits = np.flatnonzero(flat >= level)
        return np.unravel_index(hits, plan.attr.dims), levels[flat[hits].astype(np.intp) - least]
    if plan.storage.layout == "NC1HWC2":
        n, c1, h, w, c2 = np.unravel_index(hits, stored.shape)
        _, channels, height, width = plan.attr.dims
        channel = c1 * stored.shape[4] + c2
        real = channel < channels  # spare channels hold junk
        hits, places = hits[real], (((n * channels + channel) * height + h) * width + w)[real]
    order = places.argsort(kind="stable")
    return np.unravel_index(places[order], plan.attr.dims), levels[flat[hits[order]].astype(np.intp) - least]


def _at_least(flat: NDArray[Any], level: Any) -> NDArray[np.intp]:
    """The positions of the values from `level` up, in any order."""
    if flat.size >= _SMALL and not flat.size % _SIEVE_ROWS:
        # A maximum is the cheapest pass over the data. When hits are rare, it rules out nearly every column.
        rows = flat.reshape(_SIEVE_ROWS, -1)
        columns = np.flatnonzero(rows.max(axis=0) >= level)
        if len(columns) < rows.shape[1] // 8:
            row, candidate = np.nonzero(rows.take(columns, axis=1) >= level)
            positions: NDArray[np.intp] = row * rows.shape[1] + columns[candidate]
            return positions
    return np.flatnonzero(flat >= level)
