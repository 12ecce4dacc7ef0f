"""Pictures and videos with their boxes drawn in."""

from __future__ import annotations

import colorsys
import contextlib
import importlib.util
import os
from collections import Counter
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz
from rknnzero import vision

from ._detect_sources import PICTURE_SUFFIXES, Origin, Sources
from ._files import new_file

_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov")
_COLOUR_SUFFIXES = tuple(
    suffix for suffix in PICTURE_SUFFIXES if suffix not in (".jfif", ".pgm")
)  # OpenCV writes these
_TICKS = 60000  # in a second. 29.97 frames a second are a whole number of them apart
_LONGEST_GAP = 10  # seconds. A longer one is a jump of the source's clock


class Saver(contextlib.ExitStack):
    """Every name is checked before the first frame. A video gets its name when it is complete."""

    def __init__(self, path: Path, sources: Sources, force: bool) -> None:
        super().__init__()
        self.saved: list[Path] = []
        self._targets = _targets(path, sources)
        self._videos: dict[int, _VideoWriter] = {}
        if sources.streams and not importlib.util.find_spec("av"):
            raise rz.UnsupportedError("saving a video needs PyAV. Run: pip install 'rknnzero[video]'")
        read = {_identity(file) for file in sources.files if os.path.exists(file)}
        for target in self._targets.values():
            if target.exists() and _identity(target) in read:
                raise rz.InputError(f"{target} is one of the files that this command reads. Choose another name")
            if os.path.lexists(target) and not force:
                raise rz.InputError(f"{target} exists. Choose another name, or replace it with --force")
            if not os.access(target.parent, os.W_OK):
                raise rz.InputError(f"{target} cannot be written: its folder is missing or read-only")
        self._force = force

    def add(self, origin: Origin, result: vision.Result) -> None:
        import cv2

        picture = annotated(result.frame.to_array("bgr"), result.detections)
        if origin.frame is None:
            self.saved.append(target := self._targets[origin])
            with new_file(target, self._force, ()) as draft:
                draft.write_bytes(cv2.imencode(target.suffix, picture)[1].tobytes())
            return
        if origin.source not in self._videos:
            self.saved.append(target := self._targets[origin.source])
            draft = self.enter_context(new_file(target, self._force, ()))
            self._videos[origin.source] = self.enter_context(contextlib.closing(_VideoWriter(draft, picture.shape)))
        self._videos[origin.source].write(picture, result.frame.timestamp)

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(None, None, None)  # what was recorded before a camera failed is worth keeping


def _targets(path: Path, sources: Sources) -> dict[Origin | int, Path]:
    """By picture, or by a stream's position."""
    names: dict[Origin | int, str] = {}
    for picture in sources.pictures:
        file = Path(picture.name)
        names[picture] = file.name if file.suffix.lower() in _COLOUR_SUFFIXES else f"{file.name}.png"
    for position, address in sources.streams.items():
        names[position] = f"{Path(address).stem if os.path.exists(address) else f'stream{position}'}.mp4"
    if path.suffix and not path.is_dir():
        suffixes = _VIDEO_SUFFIXES if sources.streams else _COLOUR_SUFFIXES
        if len(names) > 1:
            raise rz.InputError(f"there are {len(names)} files to save, so --save takes a folder, not {path}")
        if path.suffix.lower() not in suffixes:
            raise rz.InputError(f"--save takes a folder, or for this source a name that ends in {', '.join(suffixes)}")
        return dict.fromkeys(names, path)
    path.mkdir(parents=True, exist_ok=True)
    if max(Counter(name.casefold() for name in names.values()).values()) > 1:
        names = {key: f"{number}-{name}" for number, (key, name) in enumerate(names.items())}
    return {key: path / name for key, name in names.items()}


def _identity(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


class _VideoWriter:
    """Frames keep their times, so a video with dropped frames still plays at the true speed."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        import av

        self._file = av.open(f"file:{path}", "w")
        codec, options = ("libx264", {"preset": "veryfast"}) if "libx264" in av.codecs_available else ("mpeg4", {})
        height, width = (side + side % 2 for side in shape[:2])
        self._stream: Any = self._file.add_stream(codec, 30, options, width=width, height=height, pix_fmt="yuv420p")
        self._stream.codec_context.time_base = Fraction(1, _TICKS)
        self._step = _TICKS // 30
        self._ticks: int | None = None
        self._timestamp: float | None = None

    def write(self, picture: NDArray[np.uint8], timestamp: float | None) -> None:
        import av

        if timestamp is not None and self._timestamp is not None and 0 < timestamp - self._timestamp < _LONGEST_GAP:
            self._step = max(round((timestamp - self._timestamp) * _TICKS), _TICKS // 1000)
        self._ticks, self._timestamp = 0 if self._ticks is None else self._ticks + self._step, timestamp
        frame = av.VideoFrame.from_ndarray(picture, format="bgr24")
        frame.pts, frame.time_base = self._ticks, Fraction(1, _TICKS)
        self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._file:
            self._file.mux(self._stream.encode())


def annotated(picture: NDArray[np.uint8], found: vision.Detections) -> NDArray[np.uint8]:
    """Draws on a BGR picture, the best box last."""
    import cv2

    thickness = max(round(sum(picture.shape[:2]) / 600), 1)
    font = cv2.FONT_HERSHEY_SIMPLEX, 0.2 + 0.2 * thickness
    for row in reversed(range(len(found))):
        class_id, (x1, y1, x2, y2) = int(found.class_id[row]), np.rint(found.xyxy[row]).astype(int).tolist()
        colour = [255 * part for part in colorsys.hsv_to_rgb((0.33 + class_id * 0.618) % 1, 0.7, 1)]
        if found.mask is not None:
            inside, part = found.mask[row, y1:y2, x1:x2], picture[y1:y2, x1:x2]
            part[inside] = (part[inside] + np.array(colour)) / 2
        cv2.rectangle(picture, (x1, y1), (x2 - 1, y2 - 1), colour, thickness)
        for x, y, confidence in () if found.keypoints is None else found.keypoints[row].tolist():
            if not confidence < 0.5 and np.isfinite(x + y):
                cv2.circle(picture, (round(x), round(y)), thickness + 1, colour, -1, cv2.LINE_AA)
        name = "" if found.class_name is None else str(found.class_name[row])
        # Before version 5, OpenCV's fonts have only ASCII.
        text = f"{name if name and name.isascii() and name.isprintable() else class_id} {found.confidence[row]:.2f}"
        (width, height), below = cv2.getTextSize(text, *font, 1)
        left, top = max(min(x1, picture.shape[1] - width - 2), 0), max(y1 - height - below - 2, 0)
        cv2.rectangle(picture, (left, top), (left + width + 2, top + height + below + 1), colour, -1)
        cv2.putText(picture, text, (left + 1, top + height + 1), *font, (0, 0, 0), 1, cv2.LINE_AA)
    return picture
