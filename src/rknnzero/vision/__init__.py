"""Cameras in, boxes out. It uses only the library's public API."""

from ._camera import Camera
from ._detections import Detections
from ._detector import Detector
from ._fit import fit
from ._frame import Frame
from ._head import Head
from ._heads.notes import custom_string
from ._labels import read_labels
from ._pictures import read_picture
from ._placement import Placement
from ._rga.device import RgaFacts, rga_facts
from ._video import Video
from ._watching.results import Result, SourceStatus, Times
from ._watching.watch import Watch

__all__ = [
    "Camera",
    "Detections",
    "Detector",
    "Frame",
    "Head",
    "Placement",
    "Result",
    "RgaFacts",
    "SourceStatus",
    "Times",
    "Video",
    "Watch",
    "custom_string",
    "fit",
    "read_labels",
    "read_picture",
    "rga_facts",
]

for _name in __all__:  # so that pickles and tracebacks name no private module
    globals()[_name].__module__ = __name__
