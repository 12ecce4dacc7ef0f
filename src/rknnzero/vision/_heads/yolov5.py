"""YOLOv5 and v7: for each scale, one map with a box, an objectness and the classes for each anchor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ... import InputError
from .family import NOTHING, Candidates, Cells, Family, MismatchError, Model, corners
from .grids import Grids
from .scores import Scores, sigmoid

_EXPECTED = "for each scale one map of anchors x (5 + classes) channels"


class YoloV5(Family):
    ANCHORS: ClassVar = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)

    def __init__(self, model: Model) -> None:
        self._grids = Grids(model, model.outputs, _EXPECTED)
        (channels, *others), strides = self._grids.channels, [scale.stride for scale in self._grids.scales]
        if others or channels < 6 or (model.anchors is None and (channels % 3 or channels < 18)):
            raise MismatchError(_EXPECTED)
        if model.anchors is None and strides != [8, 16, 32]:
            raise InputError(f"the usual anchors are for strides 8, 16 and 32, not {strides}. Pass the model's anchors")
        anchors = np.array(self.ANCHORS, np.float32) if model.anchors is None else model.anchors
        self._per_cell, spare = divmod(anchors.size, 2 * len(strides))
        if spare or channels % self._per_cell or channels < 6 * self._per_cell:
            raise InputError(
                f"{anchors.size} numbers cannot be the anchors of {len(strides)} maps of {channels} channels. Give a "
                "width and a height in pixels for each anchor, usually three for each map, from the finest map on"
            )
        self.classes = channels // self._per_cell - 5
        self.unmistakable = model.anchors is not None
        self._anchors = anchors.reshape(len(strides), self._per_cell, 2)
        self._firsts = np.array([scale.first for scale in self._grids.scales])
        self._scores = Scores(model, model.outputs)

    def candidates(self, outputs: Sequence[Cells]) -> Candidates:
        length, threshold = 5 + self.classes, self._scores.threshold
        cells, values = self._grids.passing(outputs, threshold, slice(4, None, length))
        if not len(cells):
            return NOTHING
        values = values.reshape(-1, length)
        likely = (values[:, 4] > threshold).nonzero()[0]
        rows, confidence, class_id = self._scores.best(values[likely, 5:], values[likely, 4])
        rows = likely[rows]
        cell = cells[rows // self._per_cell]
        box = 2 * (sigmoid(values[rows, :4]) if self._scores.logits else values[rows, :4])
        places, strides = self._grids.places(cell)
        anchors = self._anchors[self._firsts.searchsorted(cell, "right") - 1, rows % self._per_cell]
        xyxy = corners((box[:, :2] - 0.5 + places) * strides, np.square(box[:, 2:]) * anchors)
        return Candidates(xyxy, confidence, class_id, cell)


class YoloV7(YoloV5):
    ANCHORS: ClassVar = (12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401)
