"""Checks of a head's options."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from ... import InputError
from .family import Floats


def fraction(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def checked_anchors(anchors: Any) -> Floats | None:
    """As one flat row, however they were nested."""
    if anchors is None:
        return None
    try:
        sizes = np.array(anchors, np.float32).reshape(-1)
    except (TypeError, ValueError, OverflowError):
        sizes = np.empty(0, np.float32)
    if sizes.size < 2 or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError(f"anchors must be sizes in pixels, such as [(10, 13), (16, 30), ...], not {anchors!r}")
    return sizes


def checked_logits(logits: Any) -> bool | None:
    if logits is not None and not isinstance(logits, (bool, np.bool_)):
        raise InputError(f"logits must be True, False or None, not {logits!r}")
    return None if logits is None else bool(logits)
