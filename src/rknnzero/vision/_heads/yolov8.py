"""The split head of YOLOv6, v8, v10, YOLO11 and PP-YOLOE, with any masks or keypoints."""

from __future__ import annotations

from collections.abc import Sequence

from .distances import Distances
from .family import NOTHING, Candidates, Cells, Family, Floats, Indices, MismatchError, Model, Output, joined
from .grids import Grids, Scale
from .keypoints import Keypoints
from .scores import Scores

_EXPECTED = "for each scale a map of boxes, one of classes, perhaps their sum, and perhaps mask coefficients"
_USUAL_BOX_CHANNELS = (4, 64, 68)


class Split(Family):
    def __init__(self, model: Model) -> None:
        self._prototypes: Output | None = None
        points: Output | None = None
        try:
            self._grids = Grids(model, model.outputs, _EXPECTED)
        except MismatchError:
            self._grids, last = Grids(model, model.outputs[:-1], _EXPECTED), model.outputs[-1]
            points, self._prototypes = (last, None) if last.shape[1:] == (3, self._grids.count) else (None, last)
        channels = self._grids.channels
        if self._prototypes:
            if len(self._prototypes.shape) != 3 or self._prototypes.shape[0] != channels[-1]:
                raise MismatchError(_EXPECTED)
            channels = channels[:-1]
        if len(channels) < 2 or channels[0] % 4 or channels[2:] not in ([], [1]):
            raise MismatchError(_EXPECTED)
        box_channels, self.classes = channels[:2]
        # Otherwise the classes may come first, as 80 of them would look like 20 bins.
        self.unmistakable = box_channels in _USUAL_BOX_CHANNELS or self.classes not in _USUAL_BOX_CHANNELS
        self._scores = Scores(model, self._grids.nth_maps(1))
        self._distances = Distances(self._grids, box_channels // 4)
        self._points = Keypoints(points) if points else None
        self._plan = [
            (scale.first, scale.maps[0].position, scale.maps[1].position, *self._gate(scale, len(channels) == 3))
            for scale in self._grids.scales
        ]

    def _gate(self, scale: Scale, has_sum: bool) -> tuple[int, float]:
        """The output to search, and for what. No class passes where the sum of all does not, but for rounding."""
        classes, threshold = scale.maps[1], self._scores.threshold
        if has_sum and self.classes > 1 and not self._scores.logits:
            total = scale.maps[2]
            lowered = min(threshold, total.limits[1]) * 0.998 - total.step - classes.step
            if lowered >= 0:
                return total.position, lowered
        return classes.position, threshold

    def candidates(self, outputs: Sequence[Cells]) -> Candidates:
        cells, boxes, classes = [], [], []
        for first, box_map, class_map, gate, threshold in self._plan:
            if len(positions := outputs[gate].cells_above(threshold)):
                cells.append(positions + first)
                boxes.append(outputs[box_map].cells(positions))
                classes.append(outputs[class_map].cells(positions))
        if not cells:
            return NOTHING
        rows, confidence, class_id = self._scores.best(joined(classes))
        cell, sides = joined(cells), joined(boxes)
        if len(rows) < len(cell):
            cell, sides = cell[rows], sides.take(rows, 0)
        return Candidates(self._distances.boxes(sides, cell), confidence, class_id, cell)

    def keypoints(self, outputs: Sequence[Cells], cells: Indices) -> Floats | None:
        return self._points.at(outputs, cells) if self._points else None

    def mask_parts(self, outputs: Sequence[Cells], cells: Indices) -> tuple[Floats, Output] | None:
        return (self._grids.gather(outputs, -1, cells), self._prototypes) if self._prototypes else None


class OneToOne(Split):
    """YOLOv10 was trained to give each object one box."""

    suppresses = False
