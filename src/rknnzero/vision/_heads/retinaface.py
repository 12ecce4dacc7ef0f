"""RetinaFace: offsets, scores and five landmarks for each of a fixed list of square priors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import InputError
from .family import Candidates, Cells, Family, Floats, Indices, MismatchError, Model, corners, grown
from .scores import Scores

_EXPECTED = "three outputs of the shapes (priors, 4), (priors, 2) and (priors, 10), with priors at strides 8, 16 and 32"
_STRIDES = (8, 16, 32)
_SIDES = (16, 32, 64, 128, 256, 512)
_CENTRE_VARIANCE, _SIZE_VARIANCE = np.float32(0.1), np.float32(0.2)
_FACE = slice(1, 2)


class RetinaFace(Family):
    classes = 1

    def __init__(self, model: Model) -> None:
        by_width = {output.table[1]: output for output in model.outputs if len(output.table) == 2}
        if len(model.outputs) != 3 or by_width.keys() != {4, 2, 10}:
            raise MismatchError(_EXPECTED)
        sides = np.array(_SIDES, np.float32) if model.anchors is None else model.anchors
        if sides.size % len(_STRIDES):
            raise InputError(f"RetinaFace's anchors are the sides of each stride's squares, such as {_SIDES}")
        self._priors = np.concatenate([_priors(model, *scale) for scale in zip(_STRIDES, sides.reshape(3, -1))])
        if any(output.table[0] != len(self._priors) for output in model.outputs):
            raise MismatchError(_EXPECTED)
        self._offsets, self._faces, self._landmarks = (by_width[width].position for width in (4, 2, 10))
        self._scores = Scores(model, [by_width[2]], logits=False)
        if self._scores.logits:
            raise InputError("logits=True does not apply to RetinaFace. Export it with its softmax")

    def candidates(self, outputs: Sequence[Cells]) -> Candidates:
        cells = outputs[self._faces].cells_above(self._scores.threshold, _FACE, axis=2)
        confidence = self._scores.probabilities(outputs[self._faces].cells(cells, axis=2))[:, 1]
        offsets, priors = outputs[self._offsets].cells(cells, axis=2), self._priors[cells]
        centres = priors[:, :2] + offsets[:, :2] * _CENTRE_VARIANCE * priors[:, 2:]
        xyxy = corners(centres, grown(offsets[:, 2:] * _SIZE_VARIANCE) * priors[:, 2:])
        return Candidates(xyxy, confidence, np.zeros(len(cells), np.intp), cells)

    def keypoints(self, outputs: Sequence[Cells], cells: Indices) -> Floats:
        offsets = outputs[self._landmarks].cells(cells, axis=2).reshape(-1, 5, 2)
        priors = self._priors[cells, None]
        points = np.ones((len(cells), 5, 3), np.float32)  # the model gives them no confidence
        points[..., :2] = priors[..., :2] + offsets * _CENTRE_VARIANCE * priors[..., 2:]
        return points


def _priors(model: Model, stride: int, sides: Floats) -> Floats:
    """Rows of x, y and side."""
    rows, columns = (np.arange(-(-length // stride)) + 0.5 for length in (model.height, model.width))
    y, x, side = np.meshgrid(rows * stride, columns * stride, sides, indexing="ij")
    return np.stack((x, y, side), -1).reshape(-1, 3).astype(np.float32)
