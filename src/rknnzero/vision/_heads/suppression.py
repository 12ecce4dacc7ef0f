"""Which candidates are kept."""

from __future__ import annotations

import numpy as np

from .._checks import opencv
from .family import Candidates, Indices

_MOST_CANDIDATES = 30000
_CHUNK = 1024
_FAR = 2.0**20  # pixels, past any input


def survivors(found: Candidates, iou: float | None, limit: int) -> Indices:
    """The rows of the best boxes that no better box of their class overlaps by more than `iou`, best first."""
    rects = np.minimum(np.maximum(found.xyxy, -_FAR), _FAR).astype(np.float64)
    rects[:, 2:] -= rects[:, :2]
    order = (-found.confidence).argsort(kind="stable")
    if not rects[:, 2:].min(initial=1) > 0:  # a box with a NaN would suppress all others
        order = order[(rects[order, 2:] > 0).all(1)]
    if iou is None:
        return order[:limit]
    rects[:, 0] += found.class_id * (4 * _FAR)  # so that boxes of different classes never meet
    suppress, kept = opencv().dnn.NMSBoxes, order[:0]
    # Suppression takes time as the square of the boxes. In chunks it keeps the same ones, and can stop at the limit.
    for start in range(0, min(len(order), _MOST_CANDIDATES), _CHUNK):
        rows = np.concatenate((kept, order[start : start + _CHUNK]))
        kept = rows[np.ravel(suppress(rects.take(rows, 0).tolist(), found.confidence[rows], 0, iou))]
        if len(kept) >= limit:
            break
    return kept[:limit]
