"""The parts of an output that differ in scale, such as scores beside boxes in pixels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_GAP = 12  # between the peak of one row and that of the next smaller one
_FEWEST_VALUES = 8  # in a row whose peak says something of its scale
_SHORT_AXIS = 16


class Part(NamedTuple):
    axis: int
    rows: NDArray[np.intp]
    by_design: bool
    """False where a few quiet channels, or small logits, could look the same by chance."""

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.take(self.rows, self.axis)

    def __str__(self) -> str:
        runs = np.split(self.rows, np.flatnonzero(np.diff(self.rows) > 1) + 1)
        spans = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        return (
            f"row{'s' * (len(self.rows) > 1)} {', '.join(spans[:4] + ['...'] * (len(spans) > 4))} of axis {self.axis}"
        )


def smaller_parts(reference: NDArray[Any]) -> Iterator[Part]:
    """For each gap in scale, all the rows below it. The largest rows are judged with the whole, which they rule."""
    sizes = np.nan_to_num(np.abs(reference.astype(np.float64)), posinf=0)
    for axis in _channel_axes(reference.shape):
        peaks = np.moveaxis(sizes, axis, 0).reshape(sizes.shape[axis], -1).max(1)
        thin = sizes.size < _FEWEST_VALUES * len(peaks)
        if thin and len(peaks) > _SHORT_AXIS:
            continue
        levels = np.unique(peaks[peaks > 0])[::-1]
        for level in levels[1:][levels[:-1] >= _GAP * levels[1:]]:
            rows = np.flatnonzero(peaks <= level)
            yield Part(axis, rows, not thin and 8 * int(np.count_nonzero(peaks[rows])) >= len(peaks))


def _channel_axes(shape: tuple[int, ...]) -> list[int]:
    """Never a map's height or width, along which an object makes a gap of its own."""
    if 0 in shape:
        return []
    if len(shape) < 4 or shape[3:] == (1,):
        axes = range(len(shape) > 1, len(shape))
        return [axis for axis in axes if shape[axis] > 1]
    return [axis for axis in range(1, len(shape)) if shape[axis] > 1 and (axis == 1 or _stands_out(shape, axis))]


def _stands_out(shape: tuple[int, ...], axis: int) -> bool:
    """As in (1, 17, 3, cells) or (1, height, width, 5)."""
    return (shape[axis] <= _SHORT_AXIS and 4 * shape[axis] <= max(shape[1:])) or axis == 4
