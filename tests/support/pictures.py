"""Frames of four coloured quarters in any format, made with NumPy alone from the standards' equations."""

import numpy as np

from rknnzero import memory, vision
from rknnzero._backend import automatic_backend

BACKEND = automatic_backend()
QUARTERS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [230, 210, 60]]])
FORMATS = ["rgb", "bgr", "rgba", "bgra", "gray", "nv12", "nv21", "nv16", "i420", "yuyv", "uyvy"]
LUMA = {"bt601": (0.299, 0.587, 0.114), "bt709": (0.2126, 0.7152, 0.0722), "bt2020": (0.2627, 0.678, 0.0593)}
GREY_QUARTERS = (QUARTERS @ LUMA["bt601"])[:, :, None]


def planes(format, width, height, colorspace="bt601", full_range=False):
    """Each plane's rows, as bytes."""
    red, _, blue = LUMA[colorspace]
    y = QUARTERS @ LUMA[colorspace]
    u, v = (QUARTERS[..., 2] - y) / (2 - 2 * blue), (QUARTERS[..., 0] - y) / (2 - 2 * red)
    if not full_range:
        y, u, v = 16 + y * 219 / 255, u * 224 / 255, v * 224 / 255
    colors = dict(zip("rgb", QUARTERS.transpose(2, 0, 1)), y=y, u=u + 128, v=v + 128, a=np.full((2, 2), 255))
    colors["k"] = GREY_QUARTERS[..., 0]

    def plane(channels, across=1, down=1):
        small = np.stack([colors[name] for name in channels], -1).round().astype(np.uint8)
        rows, columns = (
            (np.arange(0, side, step) >= side // 2) * 1 for side, step in ((height, down), (width, across))
        )
        return small[:, columns].reshape(2, -1)[rows]

    recipes = {
        "gray": [("k",)],
        "nv12": [("y",), ("uv", 2, 2)],
        "nv21": [("y",), ("vu", 2, 2)],
        "nv16": [("y",), ("uv", 2)],
        "i420": [("y",), ("u", 2, 2), ("v", 2, 2)],
    }
    return [plane(*recipe) for recipe in recipes.get(format, [(format, 2 if "y" in format else 1)])]


def fill(format, width, height, pitch=None, rows=None, *, source=None, offset=0, **color):
    """A new buffer with the picture in it. Its padding is a loud colour."""
    first, *chroma = planes(format, width, height, **color)
    pitch, rows = pitch or max(plane.shape[1] for plane in (first, *chroma[:1])), rows or height
    shapes = [(rows, pitch)]
    shapes += [(rows if format == "nv16" else -(-rows // 2), -(-pitch // len(chroma))) for _ in chroma]
    buffer = (source or memory.default_source(BACKEND)).allocate(offset + sum(down * across for down, across in shapes))
    with buffer.cpu_access() as data:
        data[:] = 255
        for plane, (down, across) in zip((first, *chroma), shapes):
            data[offset : offset + down * across].reshape(down, across)[: len(plane), : plane.shape[1]] = plane
            offset += down * across
    return buffer


def frame(format="nv12", width=320, height=180, pitch=None, rows=None, *, source=None, offset=0, **color):
    with fill(format, width, height, pitch, rows, source=source, offset=offset, **color) as buffer:
        layout = {"width": width, "height": height, "format": format, "pitch": pitch, "rows": rows, "offset": offset}
        return vision.Frame.from_fd(buffer, **layout, **color)


def assert_shows(picture, target, quarters=QUARTERS, bars=114):
    """Away from the seams, `target` of the picture has the quarters' colours, and all the rest is bars."""
    left, top, right, bottom = target
    inner = picture[top:bottom, left:right].astype(int)
    rows, columns = ((slice(side * 3 // 8), slice(side - side * 3 // 8, side)) for side in inner.shape[:2])
    for row, column in np.ndindex(2, 2):
        seen, wanted = inner[rows[row], columns[column]], quarters[row][column]
        assert np.abs(seen - wanted).max() <= 3, f"quarter {row, column} is about {seen.mean((0, 1))}, not {wanted}"
    for bar in (picture[:top], picture[bottom:], picture[:, :left], picture[:, right:]):
        assert (bar == bars).all()
