"""Cameras in, boxes out. It uses only the library's public API."""

from ._camera import Camera
from ._detections import Detections
from ._fit import fit
from ._frame import Frame
from ._head import Head
from ._heads.notes import custom_string
from ._labels import read_labels
from ._placement import Placement
from ._rga.device import RgaFacts, rga_facts
from ._video import Video

__all__ = [
    "Camera",
    "Detections",
    "Frame",
    "Head",
    "Placement",
    "RgaFacts",
    "Video",
    "custom_string",
    "fit",
    "read_labels",
    "rga_facts",
]

for _name in __all__:  # so that pickles and tracebacks name no private module
    globals()[_name].__module__ = __name__
