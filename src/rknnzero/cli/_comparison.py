"""How close an output is to its reference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

USUAL_COSINE = 0.99


class Comparison(NamedTuple):
    cosine: float
    max_error: float
    gain: float
    """The output's length over the reference's. The cosine is blind to it."""

    def passes(self, min_cosine: float, max_error: float = math.inf) -> bool:
        # A wrong gain may move the output as far as the angle that is allowed would.
        same_size = abs(self.gain - 1) <= math.sqrt(2 * (1 - min_cosine))
        return self.cosine >= min_cosine and same_size and self.max_error <= max_error


def compare(output: NDArray[Any], reference: NDArray[Any], forgiven: float = 0.0) -> Comparison:
    """NaN throughout if either has a NaN, or an infinity that the other lacks.

    Each of the output's values is first moved up to `forgiven` towards the reference's.
    """
    ours, theirs = output.astype(np.float64).ravel(), reference.astype(np.float64).ravel()
    if np.array_equal(ours, theirs):
        return Comparison(1.0, 0.0, 1.0)
    counted = ~(np.isinf(theirs) & (ours == theirs))
    ours, theirs = ours[counted], theirs[counted]
    if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return Comparison(math.nan, math.nan, math.nan)
    if forgiven:
        return compare(np.clip(theirs, ours - forgiven, ours + forgiven), theirs)
    length, wanted = float(np.linalg.norm(ours)), float(np.linalg.norm(theirs))
    cosine = min(1.0, float(ours @ theirs) / length / wanted) if length and wanted else 0.0
    return Comparison(cosine, float(np.abs(ours - theirs).max()), length / wanted if wanted else math.inf)


def worst(comparisons: Sequence[Comparison]) -> Comparison:
    """Each figure at its worst. A NaN is worst of all."""
    cosines, errors, gains = np.array(comparisons).T
    return Comparison(float(cosines.min()), float(errors.max()), float(gains[np.abs(gains - 1).argmax()]))
