"""Whatever users give as a picture, as a frame."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Union

import numpy as np
from numpy.typing import NDArray

from .. import InputError
from ._checks import opencv
from ._frame import Frame
from ._urls import scheme_of, without_secrets

Picture = Union[Frame, NDArray[np.uint8], str, "os.PathLike[str]"]

_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_MOST_BYTES = 1 << 30
_JPEG, _TIFF = b"\xff\xd8", (b"II", b"MM")


def as_frame(picture: Picture) -> Frame:
    if isinstance(picture, Frame):
        return picture
    return read_picture(picture) if isinstance(picture, (str, os.PathLike)) else Frame.from_array(picture)


def read_picture(path: str | os.PathLike[str]) -> Frame:
    """A picture file as a frame: upright as a viewer shows it, with 8 bits a channel, on white if it is transparent."""
    if not isinstance(path, (str, os.PathLike)):
        raise InputError(f"read_picture takes a path, not {type(path).__name__}")
    cv2, name = opencv("reading a picture"), without_secrets(os.fsdecode(path))
    if scheme_of(name):
        raise InputError(f"{name} is a URL. Open it with Video, or save the picture first")
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > _MOST_BYTES:
            raise InputError(f"{name} {'is no picture file' if Path(path).exists() else 'does not exist'}")
        data = np.fromfile(path, np.uint8)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}") from None
    start = data[:2].tobytes()
    try:
        pixels = cv2.imdecode(data, cv2.IMREAD_COLOR)
        # OpenCV gives a picture either upright or with its alpha.
        stored = None if start == _JPEG else cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise InputError(f"{name} is damaged, too large, or not a picture that OpenCV knows. Convert it to PNG or JPEG")
    if stored is not None and stored.shape[2:] == (4,):
        pixels = _on_white(pixels, stored, name, is_tiff=start in _TIFF)
    return Frame.from_array(pixels, "bgr")


def _on_white(upright: NDArray[np.uint8], stored: NDArray[Any], name: str, *, is_tiff: bool) -> NDArray[np.uint8]:
    """What is stored under a transparent pixel is mostly black, in which black ink would be lost."""
    cv2 = opencv()
    stored = stored if stored.dtype == np.uint8 else cv2.convertScaleAbs(stored, alpha=1 / 257)
    if stored[:, :, 3].min() == 255:
        return upright
    alpha = cv2.merge([stored[:, :, 3]] * 3)
    # OpenCV turns a TIFF in either reading, and another format only without its alpha.
    if upright.shape != alpha.shape or not (is_tiff or cv2.absdiff(upright, stored[:, :, :3]).max() <= 1):
        raise InputError(f"{name} is transparent and marked as turned, and OpenCV cannot read both. Save it upright")
    shown = upright if is_tiff else cv2.multiply(upright, alpha, scale=1 / 255)  # libtiff has multiplied it
    flat: NDArray[np.uint8] = cv2.add(shown, ~alpha)
    return flat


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
