"""YOLOv8's pose head: boxes and the classes' logits in one map for each scale, then keypoints that arrive decoded."""

from __future__ import annotations

from collections.abc import Sequence

from .distances import Distances
from .family import NOTHING, Candidates, Cells, Family, Floats, Indices, MismatchError, Model
from .grids import Grids
from .keypoints import Keypoints
from .scores import Scores

_EXPECTED = "for each scale a map of 64 + classes channels, and then keypoints of the shape (k, 3, cells)"
_BOX_CHANNELS = 64
_CLASSES = slice(_BOX_CHANNELS, None)


class Pose(Family):
    unmistakable = True

    def __init__(self, model: Model) -> None:
        *maps, points = model.outputs
        self._grids = Grids(model, maps, _EXPECTED)
        self.classes = self._grids.channels[0] - _BOX_CHANNELS
        if len(self._grids.channels) > 1 or self.classes < 1 or points.shape[1:] != (3, self._grids.count):
            raise MismatchError(_EXPECTED)
        self._scores = Scores(model, maps, logits=True)
        self._distances = Distances(self._grids, maps, _BOX_CHANNELS // 4)
        self._points = Keypoints(points)

    def candidates(self, outputs: Sequence[Cells]) -> Candidates:
        cells, values = self._grids.passing(outputs, self._scores.threshold, _CLASSES)
        if not len(cells):
            return NOTHING
        rows, confidence, class_id = self._scores.best(values[:, _CLASSES])
        cell = cells[rows]
        return Candidates(self._distances.boxes(values[rows, :_BOX_CHANNELS], cell), confidence, class_id, cell)

    def keypoints(self, outputs: Sequence[Cells], cells: Indices) -> Floats:
        return self._points.at(outputs, cells)
