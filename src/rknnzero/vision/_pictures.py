"""Whatever users give as a picture, as a frame."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Union

import numpy as np
from numpy.typing import NDArray

from .. import InputError
from ._checks import opencv
from ._frame import Frame

Picture = Union[Frame, NDArray[np.uint8], str, "os.PathLike[str]"]

_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_MOST_BYTES = 1 << 30


def as_frame(picture: Picture) -> Frame:
    if isinstance(picture, Frame):
        return picture
    return read_picture(picture) if isinstance(picture, (str, os.PathLike)) else Frame.from_array(picture)


def read_picture(path: str | os.PathLike[str]) -> Frame:
    """A picture file as a frame: upright as a viewer shows it, with 8 bits a channel and no transparency."""
    if not isinstance(path, (str, os.PathLike)):
        raise InputError(f"read_picture takes a path, not {type(path).__name__}")
    cv2, path = opencv("reading a picture"), Path(path)
    try:
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} {'is no picture file' if path.exists() else 'does not exist'}")
        data = np.fromfile(path, np.uint8)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    try:
        pixels = cv2.imdecode(data, cv2.IMREAD_COLOR)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise InputError(f"{path} is damaged, too large, or not a picture that OpenCV knows. Convert it to PNG or JPEG")
    return Frame.from_array(pixels, "bgr")


def pictures_at(address: str) -> list[Path] | None:
    """The one picture or the folder of pictures that this names, or None if it names something else."""
    path = Path(address)
    if os.path.isdir(address):
        # macOS leaves hidden files named like the pictures on other systems' disks.
        found = sorted(file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES and file.name[0] != ".")
        if not found:
            raise InputError(f"the folder {path} holds no pictures")
        return found
    return [path] if path.suffix.lower() in _SUFFIXES and "://" not in address else None
