"""Calibration and trial inputs: raw values, before mean and std, with 4-D ones as NHWC."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz
from rknnzero import vision

from .. import _files
from .._model import count, dims
from ._graph import Input, Shape, Shapes

Sample = list[NDArray[Any]]  # an array for each input

MOST_FILES = 300  # more cost minutes, and hardly move a range
_PICTURES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_ARRAYS = (".npy", ".npz")


class OtherShapeError(rz.InputError):
    """An array that may still suit another of a dynamic model's shapes."""


class Reader(NamedTuple):
    inputs: Sequence[Input]
    fit: str
    bgr: bool
    nchw: bool

    def read(self, files: Sequence[Path], shapes: Shapes) -> Iterator[Sample]:
        """The files hold one sample between them, or as arrays a stack of samples."""
        values: dict[str, Any] = {}
        for file in files:
            values.update(self._load(file, [each.name for each in self.inputs if each.name not in values]))
        if missing := [each.name for each in self.inputs if each.name not in values]:
            names = ", ".join(repr(each.name) for each in self.inputs)
            raise rz.InputError(f"{files[0]} has nothing for {missing[0]!r}. Give .npz files with arrays named {names}")
        stacks = [self._stack(values[each.name], each, shape, files[0]) for each, shape in zip(self.inputs, shapes)]
        if len(set(map(len, stacks))) > 1:
            raise rz.InputError(f"the arrays of {files[0]} hold different numbers of samples")
        yield from map(list, zip(*stacks))

    def _load(self, file: Path, wanted: Sequence[str]) -> dict[str, Any]:
        if not wanted:
            raise rz.InputError(f"{file} is a file too many: the model has {count(len(self.inputs), 'input')}")
        if not is_array(file):
            return {wanted[0]: vision.read_picture(file)}
        if not _files.holds_arrays(data := file.read_bytes()):
            raise rz.InputError(f"{file} is empty, or not from np.save or np.savez")
        arrays = _files.read_arrays(data, str(file))
        if not isinstance(arrays, dict):
            return {wanted[0]: arrays}
        in_order = len(arrays) == len(wanted) == 1 or list(arrays) == [f"arr_{k}" for k in range(len(wanted))]
        return dict(zip(wanted, arrays.values())) if in_order else arrays

    def _stack(self, value: Any, about: Input, shape: Shape, file: Path) -> NDArray[Any]:
        fed = as_fed(shape)
        if isinstance(value, vision.Frame):
            if not is_picture(shape):
                advice = "Give arrays, or if that is a picture with its channels last, its --std"
                raise rz.InputError(f"{file} is a picture, and input {about.name!r} takes {dims(shape)}. {advice}")
            return np.broadcast_to(self._fitted(value, shape), (1, *fed))
        value = np.asarray(value)
        if value.dtype.kind not in ("biuf" if about.dtype.kind == "f" else "biu") or not np.isfinite(value).all():
            raise rz.InputError(
                f"{file} must hold finite numbers that suit input {about.name!r}, which is {about.dtype}"
            )
        if about.dtype.kind != "f" and not np.array_equal(value, value.astype(about.dtype)):
            raise rz.InputError(f"{file} holds values beyond {about.dtype}, which input {about.name!r} is")
        keeps_pixels = value.dtype == np.uint8 and is_picture(shape)
        value = value if keeps_pixels else value.astype(np.float32 if about.dtype.kind == "f" else about.dtype)
        for layout in [shape] if self.nchw else [fed, shape]:
            if value.size and _long(layout) in (_long(value.shape), _long(value.shape[1:])):
                stack = np.asarray(value).reshape((-1, *layout))
                return stack if layout is fed else stack.transpose(0, 1, 3, 4, 2)
        raise OtherShapeError(f"{file} holds {dims(value.shape)}, and input {about.name!r} takes {dims(fed)}")

    def _fitted(self, frame: vision.Frame, shape: Shape) -> NDArray[Any]:
        """By the very code that fits pictures at run time, which needs a session's input to draw in."""
        picture = {"shape": (1, *shape[1:]), "dtype": "int8", "scale": 1.0, "zero_point": -128}
        canvas = rz.mock.declare({"picture": picture}, {"nothing": (1, 1)})
        with rz.Session(canvas, backend=rz.mock.MockRuntime(), input_dtypes="uint8") as session:
            vision.fit(frame, session.inputs[0], mode=self.fit, order="bgr" if self.bgr else "rgb", engine="cpu")
            pixels: NDArray[np.uint8] = session.inputs[0].numpy().astype(np.uint8)
        return pixels


def is_array(file: Path) -> bool:
    return file.suffix.lower() in _ARRAYS


def is_picture(shape: Shape) -> bool:
    return len(shape) == 4 and shape[1] in (1, 3, 4)


def as_fed(shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if len(shape) == 4 else shape


def _long(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def spread(items: Sequence[Any], most: int) -> list[Any]:
    return [items[k * len(items) // most] for k in range(most)] if len(items) > most else list(items)


def find(place: Path, out: Path, notes: list[str]) -> list[list[Path]]:
    """The files of each sample: from a folder and those in it, one file, or a list like the toolkit's dataset.txt."""
    if not place.exists():
        raise rz.InputError(f"{place} does not exist. Give a folder of pictures, or of .npy or .npz files")
    if place.is_dir():
        found = _in_folder(place, out, notes)
    elif place.suffix.lower() == ".txt":
        found = [_on_line(line, place) for line in vision.read_labels(place) if line]
    else:
        found = [[place]]
    if len(found) > MOST_FILES:
        notes.append(f"{MOST_FILES} of the {len(found):,} files in {place} were used, evenly spread.")
    return spread(found, MOST_FILES)


def _in_folder(folder: Path, out: Path, notes: list[str]) -> list[list[Path]]:
    files = []
    for above, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and Path(above, name).resolve() != out.resolve()]
        files += [Path(above, name) for name in names if not name.startswith(".")]
    found = [[file] for file in sorted(files) if file.suffix.lower() in (*_PICTURES, *_ARRAYS)]
    others = sorted({file.suffix.lower() or file.name for file in files} - {*_PICTURES, *_ARRAYS})
    if not found:
        holds = f", only {', '.join(others[:5])}" if others else ""
        raise rz.InputError(f"{folder} holds no JPEG, PNG, BMP, WebP or TIFF pictures and no .npy or .npz files{holds}")
    if others:
        notes.append(f"left out {count(len(files) - len(found), 'other file')} in {folder}: {', '.join(others[:5])}")
    return found


def _on_line(line: str, listing: Path) -> list[Path]:
    for names in ([line], line.split()):
        if all(os.path.isfile(listing.parent / name) for name in names):
            return [listing.parent / name for name in names]
    raise rz.InputError(f"{listing} lists {line[:200]!r}, which is no file. Its paths start at its own folder")
