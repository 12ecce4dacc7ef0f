"""YOLOX: for each scale, one map with a box, an objectness and the classes."""

from __future__ import annotations

from collections.abc import Sequence

from .family import NOTHING, Candidates, Cells, Family, MismatchError, Model, corners, grown
from .grids import Grids
from .scores import Scores

_EXPECTED = "for each scale one map of 5 + classes channels"


class YoloX(Family):
    def __init__(self, model: Model) -> None:
        self._grids = Grids(model, model.outputs, _EXPECTED)
        self.classes = self._grids.channels[0] - 5
        if len(self._grids.channels) > 1 or self.classes < 1:
            raise MismatchError(_EXPECTED)
        self._scores = Scores(model, model.outputs, logits=False)  # the boxes widen the range, so it tells nothing

    def candidates(self, outputs: Sequence[Cells]) -> Candidates:
        cells, values = self._grids.passing(outputs, self._scores.threshold, slice(4, 5))
        if not len(cells):
            return NOTHING
        rows, confidence, class_id = self._scores.best(values[:, 5:], values[:, 4])
        cell, box = cells[rows], values[rows, :4]
        places, strides = self._grids.places(cell)
        xyxy = corners((box[:, :2] + places) * strides, grown(box[:, 2:]) * strides)
        return Candidates(xyxy, confidence, class_id, cell)
