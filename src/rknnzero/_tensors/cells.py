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


def values_at(stored: Array, plan: Plan, positions: Array, axis: int) -> Array:
    """One row of real values for each position."""
    grid, blocked, quantization = _arranged(stored, plan, axis)
    if blocked:
        picked = grid.take(positions, 1).swapaxes(0, 1).reshape(len(positions), len(grid) * grid.shape[2])
        if (channels := plan.attr.dims[1]) < picked.shape[1]:
            picked = picked[:, :channels]
    elif len(grid) == 1:
        picked = grid[0].take(positions, 1).T
    else:
        outer, inner = np.divmod(positions, grid.shape[2])
        picked = grid[outer, :, inner]
    values: Array = picked.astype(_FLOAT32 if quantization or not plan.is_integer else picked.dtype, "C")
    if quantization:
        zero_point, scale = _as_operands(quantization)
        values -= zero_point
        values *= scale
    return values


def positions_above(stored: Array, plan: Plan, threshold: float, channels: slice, axis: int) -> Array:
    """In ascending order."""
    grid, blocked, quantization = _arranged(stored, plan, axis)
    wanted = range(plan.attr.dims[axis])[channels]
    if not wanted:
        return np.empty(0, np.intp)
    if not blocked:
        hits = _exceeds(grid[:, channels], quantization, threshold)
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


def _arranged(stored: Array, plan: Plan, axis: int) -> tuple[Array, bool, Quantization | None]:
    """The values as (block, cell, lane) if they are blocked, and otherwise as (outer, channel, inner)."""
    dims, storage = plan.attr.dims, plan.storage
    quantization = storage.quantization
    if storage.layout == "NC1HWC2" and axis == 1 and dims[0] == 1 and plan.logical_layout == "NCHW":
        _, blocks, _, _, lanes = stored.shape
        grid, used = stored.reshape(blocks, -1, lanes), -(-dims[1] // lanes)
        return grid if used == blocks else grid[:used], True, quantization
    if storage.layout != plan.logical_layout:
        stored, quantization = reader(stored, plan)(), None
    return stored.reshape(math.prod(dims[:axis]), dims[axis], -1), False, quantization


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
def _as_operands(quantization: Quantization) -> tuple[Array, Array]:
    """On a few cells, NumPy takes longer to convert a Python number than to do the arithmetic."""
    return np.array(quantization.zero_point, np.float32), np.array(quantization.scale, np.float32)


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
