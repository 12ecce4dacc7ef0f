"""Boxes given as the distances from a cell's centre to their four sides, directly or as distributions over bins."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .family import Floats, Indices, Output
from .grids import Grids

_LEAST_TOTAL, _GREATEST_TOTAL = np.array(1e-30, np.float32), np.array(1e30, np.float32)  # well inside float32's range
_SAFE_EXPONENT = 60  # whose power lies between those


class Distances:
    def __init__(self, grids: Grids, maps: Sequence[Output], bins: int) -> None:
        self._can_overflow = any(abs(limit) > _SAFE_EXPONENT for output in maps for limit in output.limits)
        self._bins = bins
        self._moments = np.stack((np.arange(bins), np.ones(bins))).astype(np.float32)
        places, strides = grids.places(np.arange(grids.count))
        self._centres = np.tile((places + np.float32(0.5)) * strides, 2)
        self._steps = strides * np.array([-1, -1, 1, 1], np.float32)

    def boxes(self, values: Floats, cells: Indices) -> Floats:
        """`values` has a row for each cell: the bins of the left side, then those of the top, right and bottom."""
        if self._bins > 1:
            values = values.reshape(-1, self._bins)
            moments, totals = self._moments.dot(np.exp(values).T)
            # The usual shift of the exponents costs more than all the rest, so it is made only where they need it.
            if self._can_overflow and not ((totals > _LEAST_TOTAL) & (totals < _GREATEST_TOTAL)).all():
                moments, totals = self._moments.dot(np.exp(values - values.max(1, keepdims=True)).T)
            values = (moments / totals).reshape(-1, 4)
        xyxy: Floats = values * self._steps.take(cells, 0) + self._centres.take(cells, 0)
        return xyxy
