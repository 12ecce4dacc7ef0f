"""From a picture file to the pixels of an input."""

from __future__ import annotations

import enum
import io
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz

if TYPE_CHECKING:
    from PIL.Image import Image

MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels
_LETTERBOX_GREY = 114  # what YOLO models are trained with


class Fit(str, enum.Enum):
    RESIZE = "resize"
    STRETCH = "stretch"  # the same, as `detect` and `convert` name it
    LETTERBOX = "letterbox"


def decode(data: bytes, name: str) -> Image:
    """The picture as a viewer shows it: upright, and RGBA with 8 bits a channel."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise rz.UnsupportedError(
            f"{name} is no .npy or .npz file, and pictures need Pillow: pip install 'rknnzero[pictures]'"
        ) from None
    try:
        with Image.open(io.BytesIO(data)) as stored:
            picture = ImageOps.exif_transpose(stored) or stored
            if picture.mode.startswith(("I", "F")):  # Pillow would clip these at 255
                picture = Image.fromarray(_to_8_bits(picture))
            return (picture.convert("RGB") if picture.mode == "LAB" else picture).convert("RGBA")
    except UnidentifiedImageError:
        raise rz.InputError(
            f"{name} is not a picture that Pillow knows, nor a .npy or .npz file. Convert it to PNG or JPEG"
        ) from None
    except Exception as error:  # each of Pillow's decoders fails in its own way
        raise rz.InputError(f"the picture {name} cannot be read: {error}") from None


def _to_8_bits(picture: Image) -> NDArray[np.uint8]:
    """Deep grey, as grey and alpha."""
    values = np.asarray(picture).astype(np.float64)  # NumPy 2.0 crashes on comparing big-endian uint16 with -1
    white = 1 if picture.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values are not all between 0 and {white}. Scale them, and save them as .npy")
    alpha = np.where(values == picture.info.get("transparency", -1), 0, 255)
    return np.dstack([np.rint(values * (255 / white)), alpha]).astype(np.uint8)


def to_pixels(picture: Image, shape: tuple[int, ...], fit: Fit, bgr: bool) -> NDArray[Any]:
    """A uint8 array of `shape`, which is (height, width, channels)."""
    from PIL import Image

    height, width, channels = shape
    if channels != 4:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert(MODES[channels])
    size = width, height
    if fit is Fit.LETTERBOX:
        scale = min(width / picture.width, height / picture.height)
        size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    left, top = (width - size[0]) // 2, (height - size[1]) // 2
    pixels = np.full(shape, _LETTERBOX_GREY, np.uint8)
    pixels[..., 3:] = 255
    scaled = np.asarray(picture.resize(size, Image.Resampling.BILINEAR))
    pixels[top : top + size[1], left : left + size[0]] = np.atleast_3d(scaled)
    return pixels[..., [2, 1, 0, 3][:channels]] if bgr and channels > 1 else pixels
