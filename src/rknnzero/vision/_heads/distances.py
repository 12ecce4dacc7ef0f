"""Boxes given as the distances from a cell's centre to their four sides, directly or as distributions over bins."""

from __future__ import annotations

import numpy as np

from .family import Floats, Indices
from .grids import Grids

_SAFE_EXPONENT = 80  # float32 overflows at 88


class Distances:
    def __init__(self, grids: Grids, bins: int) -> None:
        self._bins = bins
        self._moments = np.stack((np.arange(bins), np.ones(bins)), 1).astype(np.float32)
        places, strides = grids.places(np.arange(grids.count))
        self._centres = np.tile((places + np.float32(0.5)) * strides, 2)
        self._steps = strides * np.array([-1, -1, 1, 1], np.float32)

    def boxes(self, values: Floats, cells: Indices) -> Floats:
        """`values` has a row for each cell: the bins of the left side, then those of the top, right and bottom."""
        if self._bins > 1:
            values = values.reshape(-1, self._bins)
            if not np.abs(values).max(initial=0) < _SAFE_EXPONENT:  # the usual shift costs more than all the rest
                values = values - values.max(1, keepdims=True)
            sums = np.exp(values).dot(self._moments)
            values = (sums[:, 0] / sums[:, 1]).reshape(-1, 4)
        xyxy: Floats = values * self._steps.take(cells, 0) + self._centres.take(cells, 0)
        return xyxy
