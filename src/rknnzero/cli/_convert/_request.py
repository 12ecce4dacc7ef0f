"""What the user asked for."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Request(NamedTuple):
    model: Path
    socs: Sequence[str]
    out: Path
    mean: Sequence[str]
    std: Sequence[str]
    calibration: Path | None
    samples: Path | None
    shapes: Sequence[str]
    batch: int
    fit: str
    bgr: bool
    nchw: bool
    head: str | None
    labels: Path | None
    keep_outputs: bool
    sources: Sequence[str]
    settings: Sequence[str]
    force: bool
