"""Masks from prototypes and coefficients, in the picture's pixels. Only what lies inside each box is computed."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .._checks import opencv
from .._placement import Placement
from .family import Cells, Floats
from .scores import sigmoid


def masks(
    coefficients: Floats, prototypes: Cells, grid: tuple[int, ...], xyxy: Floats, placement: Placement
) -> NDArray[np.bool_]:
    """`grid` is the prototypes' rows and columns, and `xyxy` is in the picture's pixels."""
    cv2, (rows, columns), (width, height) = opencv(), grid, placement.frame_size
    result = np.zeros((len(xyxy), height, width), np.bool_)
    if not len(xyxy):
        return result
    # The centre of the picture's pixel (x, y) lies at (x, y) * step + start among the prototypes' cells.
    source, target = np.reshape(placement.source, (2, 2)), np.reshape(placement.target, (2, 2))
    cells_per_pixel = np.divide((columns, rows), placement.input_size)
    step = (target[1] - target[0]) / (source[1] - source[0]) * cells_per_pixel
    start = (0.5 - source[0]) * step + target[0] * cells_per_pixel - 0.5

    boxes = np.ceil(xyxy).astype(np.intp).reshape(-1, 2, 2)
    lows = np.clip(np.floor(boxes[:, 0] * step + start).astype(np.intp), 0, (columns - 1, rows - 1))
    highs = np.clip(np.floor(boxes[:, 1] * step + start).astype(np.intp) + 2, 1, (columns, rows))
    least, most = lows.min(0), highs.max(0)
    positions = np.arange(least[1], most[1])[:, None] * columns + np.arange(least[0], most[0])
    values = prototypes.cells(positions.reshape(-1)).reshape(*positions.shape, -1)

    for mask, weights, ((x1, y1), (x2, y2)), low, high in zip(result, coefficients, boxes.tolist(), lows, highs):
        if x1 < x2 and y1 < y2:
            (left, top), (right, bottom) = low - least, high - least
            coarse = sigmoid(values[top:bottom, left:right] @ weights)
            to_cells = np.column_stack((np.diag(step), (x1, y1) * step + start - low))
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            fine = cv2.warpAffine(coarse, to_cells, (x2 - x1, y2 - y1), flags=flags, borderMode=cv2.BORDER_REPLICATE)
            np.greater(fine, 0.5, out=mask[y1:y2, x1:x2])
    return result
