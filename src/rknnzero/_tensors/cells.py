"""A few cells of a tensor, found and read where they are stored. A cell is all the channels at one place."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._formats.quantization import Quantization
from .plans import Plan
from .reading import levels, reader

_HALF_INFINITY = 0x7C00  # as bits. Greater ones are NaN
_FLOAT32 = np.dtype(np.float32)
_FEW_CHANNELS = 4  # up to which a strided pass for each is cheaper than one pass over whole blocks


class Cells:
    """Where a plan puts the cells. It is worked out once, since on a few cells that costs as much as reading them."""

    def __init__(self, plan: Plan, axis: int) -> None:
        dims, storage = plan.attr.dims, plan.storage
        self.plan, self.axis = plan, axis
        self.count = math.prod(dims[:axis]) * math.prod(dims[axis + 1 :])
        self._channels = range(dims[axis])
        self._blocked = storage.layout == "NC1HWC2" and axis == 1 and dims[0] == 1 and plan.logical_layout == "NCHW"
        self._converted = not self._blocked and storage.layout != plan.logical_layout
        self._quantization = quantization = None if self._converted else storage.quantization
        # The values are seen as (block, cell, lane) if they are blocked, and otherwise as (outer, channel, inner).
        if self._blocked:
            self._shape = storage.shape[1], -1, storage.shape[4]
        else:
            self._shape = math.prod(dims[:axis]), dims[axis], -1
        self._dtype = storage.dtype if plan.is_integer and not quantization else _FLOAT32
        # On a few cells, NumPy takes longer to convert a Python number than to do the arithmetic.
        self._operands = [np.array(number, np.float32) for number in quantization or ()]

    def values_at(self, stored: Array, positions: Array) -> Array:
        """One row of real values for each position."""
        grid = (reader(stored, self.plan)() if self._converted else stored).reshape(self._shape)
        first, _, last = self._shape
        if self._blocked:
            picked = grid.take(positions, 1).swapaxes(0, 1).reshape(len(positions), first * last)
            if len(self._channels) < first * last:
                picked = picked[:, : len(self._channels)]
        elif first == 1:
            picked = grid[0].take(positions, 1).T
        else:
            outer, inner = np.divmod(positions, grid.shape[2])
            picked = grid[outer, :, inner]
        values: Array = picked.astype(self._dtype, "C")
        if self._operands:
            scale, zero_point = self._operands
            values -= zero_point
            values *= scale
        return values

    def positions_above(self, stored: Array, threshold: float, channels: slice | None) -> Array:
        """In ascending order."""
        grid = (reader(stored, self.plan)() if self._converted else stored).reshape(self._shape)
        wanted, quantization = self._channels if channels is None else self._channels[channels], self._quantization
        if not wanted:
            return np.empty(0, np.intp)
        if not self._blocked:
            hits = _exceeds(grid if channels is None else grid[:, channels], quantization, threshold)
            return (hits.any(1) if len(wanted) > 1 else hits).reshape(-1).nonzero()[0]
        _, cells, lanes = grid.shape
        passed = None
        if len(wanted) <= _FEW_CHANNELS:
            for channel in wanted:
                plane = _exceeds(grid[channel // lanes, :, channel % lanes].copy(), quantization, threshold)
                passed = plane if passed is None else passed | plane
        else:
            for block, mask in _lane_masks(wanted, lanes, cells):
                hits = _exceeds(grid[block], quantization, threshold)
                if mask is not None:
                    hits &= mask
                passed = hits if passed is None else passed | hits
            assert passed is not None
            found, passed = passed.reshape(-1).nonzero()[0], np.zeros(cells, np.bool_)
            passed[found // lanes] = True
        assert passed is not None
        return passed.nonzero()[0]


def _exceeds(stored: Array, quantization: Quantization | None, threshold: float) -> Array:
    if quantization:
        level = _highest_failing(stored.dtype, quantization, threshold)
        return np.ones(stored.shape, np.bool_) if level is None else np.greater(stored, level)
    if stored.dtype == np.float16 and threshold >= 0:  # NumPy is many times slower on float16 than on its bits
        bits = stored.view(np.int16)
        passed: Array = (bits > _highest_failing_bits(threshold)) & (bits <= _HALF_INFINITY)
        return passed
    with np.errstate(all="ignore"):
        return (stored.astype(np.float32) if stored.dtype == np.float16 else stored) > threshold


@functools.lru_cache(maxsize=256)
def _highest_failing(dtype: np.dtype[Any], quantization: Quantization, threshold: float) -> Any:
    """None if every stored value is over the threshold."""
    failing = _count_failing(levels(dtype, quantization), threshold)
    return np.array(np.iinfo(dtype).min + failing - 1, dtype) if failing else None


@functools.lru_cache(maxsize=256)
def _highest_failing_bits(threshold: float) -> np.int16:
    halves = np.arange(_HALF_INFINITY + 1, dtype=np.int16).view(np.float16)
    return np.int16(_count_failing(halves.astype(np.float32), threshold) - 1)


def _count_failing(values: Array, threshold: float) -> int:
    with np.errstate(all="ignore"):
        return len(values) - int(np.count_nonzero(values > threshold))


@functools.lru_cache(maxsize=32)
def _lane_masks(wanted: range, lanes: int, cells: int) -> list[tuple[int, Array | None]]:
    """Each block that has a wanted channel, with a mask if it has others too. Spare lanes hold junk."""
    chosen = np.zeros((max(wanted) // lanes + 1, lanes), np.bool_)
    chosen.reshape(-1)[list(wanted)] = True
    # A mask of the block's whole shape lets NumPy run one long loop, instead of a short one for each cell.
    return [(block, None if row.all() else np.tile(row, (cells, 1))) for block, row in enumerate(chosen) if row.any()]
