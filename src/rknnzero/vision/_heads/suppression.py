"""Which candidates are kept."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .._checks import opencv
from .family import Candidates, Floats, Indices

_MOST_CANDIDATES = 30000
_CHUNK = 1024
_NEAR, _FAR = np.array(-(2**20), np.float32), np.array(2**20, np.float32)  # pixels, past any input
_ZERO = np.array(0, np.float64)
_APART = np.array(2**22, np.float64)  # so that boxes of different classes never meet


def survivors(found: Candidates, iou: float | None, limit: int) -> Indices:
    """The rows of the best boxes that no better box of their class overlaps by more than `iou`, best first."""
    rects = np.minimum(np.maximum(found.xyxy, _NEAR), _FAR).astype(np.float64)
    x, width, height = rects[:, 0], rects[:, 2], rects[:, 3]  # on so few rows, a column at a time is fastest
    width -= x
    height -= rects[:, 1]
    x += found.class_id * _APART
    are_boxes = np.minimum(width, height) > _ZERO  # one with a NaN would suppress all others
    if iou is not None and len(rects) <= _CHUNK and np.count_nonzero(are_boxes) == len(rects):
        return _suppressed(rects, found.confidence, iou)[:limit]
    ranked = (-found.confidence).argsort(kind="stable")
    order: Indices = ranked[are_boxes[ranked]]
    if iou is None:
        return order[:limit]
    # Suppression takes time as the square of the boxes. In chunks it keeps the same ones, and can stop at the limit.
    kept: Indices = order[:0]
    left = order[:_MOST_CANDIDATES]
    while len(left) and len(kept) < limit:
        count = max(_CHUNK, len(kept))  # or those that are kept would be compared again for every chunk
        rows, left = np.concatenate((kept, left[:count])), left[count:]
        kept = rows[_suppressed(rects[rows], found.confidence[rows], iou)]
    return kept[:limit]


def _suppressed(rects: NDArray[np.float64], confidence: Floats, iou: float) -> Indices:
    return np.asarray(opencv().dnn.NMSBoxes(rects.tolist(), confidence, 0, iou), np.intp).ravel()
