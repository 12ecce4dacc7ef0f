"""Cameras in, boxes out. It uses only the library's public API."""

from ._camera import Camera
from ._fit import fit
from ._frame import Frame
from ._placement import Placement
from ._video import Video

__all__ = ["Camera", "Frame", "Placement", "Video", "fit"]

for _name in __all__:  # so that pickles and tracebacks name no private module
    globals()[_name].__module__ = __name__
