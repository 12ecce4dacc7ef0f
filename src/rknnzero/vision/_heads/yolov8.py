"""The split head of YOLOv6, v8, v10, YOLO11 and PP-YOLOE, with any masks or keypoints."""

from __future__ import annotations

from collections.abc import Sequence

from .distances import Distances
from .family import NOTHING, Candidates, Cells, Family, Floats, Indices, MismatchError, Model, Output, joined
from .grids import Grids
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
        if len(channels) < 2 or channels[2:] not in ([], [1]):
            raise MismatchError(_EXPECTED)
        boxes, classes = self._grids.nth_maps(0), self._grids.nth_maps(1)
        # Other families, such as YOLOX, are also exported with their classes first, so then the kind must be named.
        self.unmistakable = _likeness_to_boxes(boxes) >= _likeness_to_boxes(classes)
        if not self.unmistakable:
            boxes, classes = classes, boxes
        (bins, spare), self.classes = divmod(boxes[0].shape[0], 4), classes[0].shape[0]
        if spare:
            raise MismatchError(_EXPECTED)
        self._scores = Scores(model, classes)
        self._distances = Distances(self._grids, boxes, bins)
        self._points = Keypoints(points) if points else None
        totals = self._grids.nth_maps(2) if channels[2:] else [None] * len(boxes)
        self._plan = [
            (scale.first, box_map.position, class_map.position, *self._gate(class_map, total))
            for scale, box_map, class_map, total in zip(self._grids.scales, boxes, classes, totals)
        ]

    def _gate(self, classes: Output, total: Output | None) -> tuple[int, float]:
        """The output to search, and for what. No class passes where the sum of all does not, but for rounding."""
        threshold = self._scores.threshold
        if total and self.classes > 1 and not self._scores.logits:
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


def _likeness_to_boxes(maps: Sequence[Output]) -> tuple[bool, ...]:
    """Of two maps the likelier holds the boxes, and in a tie the first. 80 classes alone would look like 20 bins."""
    hold_probabilities = all(-0.1 < limit < 1.1 for output in maps for limit in output.limits)
    channels = maps[0].shape[0]
    return channels % 4 == 0, not hold_probabilities, channels in _USUAL_BOX_CHANNELS


class OneToOne(Split):
    """YOLOv10 was trained to give each object one box."""

    suppresses = False
