"""What a watch tells."""

from typing import NamedTuple, Optional

from .._detections import Detections
from .._frame import Frame
from .._placement import Placement


class Times(NamedTuple):
    """The seconds that a frame spent in each stage. `npu` includes the wait for a core."""

    fit: float
    npu: float
    head: float


class Result(NamedTuple):
    """One frame's boxes. `frame` goes back to its source when the loop moves on, so copy what you need of it.

    `source` is the position in the list. `index` numbers the source's frames from 0, dropped ones included, and
    `dropped` is how many were dropped just before this one.
    """

    source: int
    frame: Frame
    detections: Detections
    index: int  # type: ignore[assignment]
    dropped: int
    placement: Placement
    times: Times


class SourceStatus(NamedTuple):
    """How a source is doing. `frames` were given to the loop, and `error` is what ended it, if it failed."""

    name: str
    frames: int
    dropped: int
    ended: bool
    error: Optional[Exception]
