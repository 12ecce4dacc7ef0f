"""Ultralytics' single output: for each cell a decoded box, the classes, and any keypoints or coefficients."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ... import ModelError, UnsupportedError
from .family import NOTHING, Candidates, Cells, Family, Floats, Indices, MismatchError, Model, Output, corners
from .scores import Scores

_EXPECTED = "one output of the shape (4 + classes, cells), and for masks a second with prototypes"
_USUAL_STRIDES = ((8, 16, 32), (4, 8, 16, 32), (8, 16, 32, 64), (16, 32))
_MOST_NORMALISED = 8  # a box may reach past the input, but not so far


def has_single_output(outputs: Sequence[Output]) -> bool:
    return len(outputs[0].table) == 2 and [len(output.shape) for output in outputs[1:]] in ([], [3])


class Ultralytics(Family):
    def __init__(self, model: Model) -> None:
        if not has_single_output(model.outputs):
            raise MismatchError(_EXPECTED)
        self._output, *others = model.outputs
        self._prototypes = others[0] if others else None
        metadata = model.metadata or {}
        if metadata.get("task") == "obb":
            raise UnsupportedError("this model gives rotated boxes, which Head cannot read")
        self._point_shape = metadata.get("kpt_shape")
        extra = self._prototypes.shape[0] if self._prototypes else math.prod(self._point_shape or [0])
        channels, cells = self._output.table
        self.classes = channels - 4 - extra
        self.unmistakable = any(
            cells == sum(-(-model.width // stride) * -(-model.height // stride) for stride in strides)
            for strides in _USUAL_STRIDES
        )
        if self.classes < 1 or (channels > cells and not self.unmistakable):
            raise MismatchError(_EXPECTED)
        self._classes = slice(4, 4 + self.classes)
        self._scores = Scores(model, [self._output], logits=False)
        quantised = self._output.quantization is not None
        self._normalised = self._output.limits[1] < _MOST_NORMALISED if quantised else metadata.get("quantize") == "8"
        self._size = np.array((model.width, model.height) * 2, np.float32)

    def candidates(self, outputs: Sequence[Cells]) -> Candidates:
        cells = outputs[0].cells_above(self._scores.threshold, self._classes)
        if not len(cells):
            return NOTHING
        values = outputs[0].cells(cells)
        rows, confidence, class_id = self._scores.best(values[:, self._classes])
        box = values[rows, :4]
        if len(box) and (box.max() > _MOST_NORMALISED if self._normalised else box.max() < 2):
            raise ModelError(
                f"the boxes in output {self._output.name!r} are {'' if self._normalised else 'not '}in pixels, against "
                "what is known of the model. Keep the metadata.yaml of the same export beside it"
            )
        if self._normalised:
            box *= self._size
        return Candidates(corners(box[:, :2], box[:, 2:]), confidence, class_id, cells[rows])

    def keypoints(self, outputs: Sequence[Cells], cells: Indices) -> Floats | None:
        if not self._point_shape:
            return None
        count, depth = self._point_shape
        points = np.ones((len(cells), count, 3), np.float32)
        points[..., :depth] = outputs[0].cells(cells)[:, self._classes.stop :].reshape(-1, count, depth)
        if self._normalised:
            points[..., :2] *= self._size[:2]
        return points

    def mask_parts(self, outputs: Sequence[Cells], cells: Indices) -> tuple[Floats, Output] | None:
        return (outputs[0].cells(cells)[:, self._classes.stop :], self._prototypes) if self._prototypes else None
