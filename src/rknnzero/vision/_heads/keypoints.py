"""An output of the shape (k, 3, cells), with keypoints that arrive decoded: x and y in pixels, and a confidence."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

import numpy as np

from .family import Cells, Floats, Indices, Output
from .scores import COARSEST_STEP


class Keypoints:
    def __init__(self, output: Output) -> None:
        self._position, (self._count, _, self._cells) = output.position, output.shape
        self._has_confidences = output.step <= COARSEST_STEP
        if not self._has_confidences:
            warnings.warn(
                f"the keypoints' confidences share one int8 scale with pixels in output {output.name!r}, so they "
                "were lost and are given as NaN. Compile that output as float16, by hybrid quantisation",
                stacklevel=2,
            )

    def at(self, outputs: Sequence[Cells], cells: Indices) -> Floats:
        values = outputs[self._position].cells((cells[:, None] + np.arange(3) * self._cells).reshape(-1))
        points: Floats = values.reshape(len(cells), 3, self._count).transpose(0, 2, 1).copy()
        if not self._has_confidences:
            points[..., 2] = math.nan
        return points
