"""What --soc, --shape, --mean, --std and --set mean for a graph."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import rknnzero as rz

from .._model import dims
from ._graph import Input, Shape, Shapes

_SOCS = ("rk3588", "rk3576", "rk3566", "rk3562", "rv1106", "rv1106b", "rv1126b", "rk2118")
_MOST_VALUES = 1 << 28
_OWN_SETTINGS = {
    "target_platform": "--soc",
    "mean_values": "--mean",
    "std_values": "--std",
    "dynamic_input": "--shape",
    "quant_img_RGB2BGR": "--bgr",
    "custom_string": "--head and --labels",
}


def socs(texts: Sequence[str]) -> list[str]:
    """One name for each build."""
    names = [name for text in texts for name in text.lower().replace(",", " ").split()]
    for name in names or [""]:
        if rz.soc_family(name) not in _SOCS:
            raise rz.InputError(f"--soc {name!r} is no SoC that the toolkit compiles for. Those are {', '.join(_SOCS)}")
    return list(dict.fromkeys(name[:6] if name.startswith("rk") else name for name in names))


def settings(texts: Sequence[str]) -> dict[str, Any]:
    found = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not name.isidentifier():
            raise rz.InputError(f"--set takes NAME=VALUE, such as quantized_algorithm=mmse, not {text!r}")
        if name in _OWN_SETTINGS:
            raise rz.InputError(f"--set cannot change {name}. Use {_OWN_SETTINGS[name]}")
        try:
            found[name] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            found[name] = value
    return found


def shapes(inputs: Sequence[Input], texts: Sequence[str]) -> list[Shapes]:
    """A name that is given several times makes a list of shapes."""
    given: dict[str, list[Shape]] = {}
    free = [each for each in inputs if any(isinstance(dim, str) for dim in each.dims)] or list(inputs)
    unnamed = 0
    for item in (item for text in texts for item in re.split(r",\s*(?=[^,]*=|\d+[xX])", text)):
        name, _, numbers = item.rpartition("=")
        if not re.fullmatch(r"[1-9][0-9]{0,9}(\s*[xX,]\s*[1-9][0-9]{0,9})*", numbers.strip(" []()")):
            raise rz.InputError(f"--shape takes 1x3x640x640, INPUT=1x3x640x640 or DIMENSION=640, not {item!r}")
        if not name:
            name, unnamed = free[unnamed % len(free)].name, unnamed + 1
        given.setdefault(name, []).append(tuple(map(int, re.findall(r"\d+", numbers))))
    names = [each.name for each in inputs] + [d for each in inputs for d in each.dims if d and isinstance(d, str)]
    if unknown := [name for name in given if name not in names]:
        takes = ", ".join(f"{each.name!r} {each.outline}" for each in inputs)
        raise rz.InputError(f"--shape names {unknown[0]!r}, which is no input and no dimension. The inputs are {takes}")
    count = max(map(len, given.values()), default=1)
    if uneven := [name for name, values in given.items() if len(values) not in (1, count)]:
        raise rz.InputError(f"--shape lists {count} shapes, so give {uneven[0]!r} once or {count} times")
    choices = [{name: values[number % len(values)] for name, values in given.items()} for number in range(count)]
    return list(dict.fromkeys(_resolved(inputs, choice) for choice in choices))


def _resolved(inputs: Sequence[Input], given: dict[str, Shape]) -> Shapes:
    sizes = {name: shape[0] for name, shape in given.items() if len(shape) == 1}
    for each in inputs:
        if shape := given.get(each.name):
            if len(shape) != len(each.dims) or any(isinstance(d, int) and d != n for d, n in zip(each.dims, shape)):
                raise rz.InputError(
                    f"input {each.name!r} is {each.outline}, so it cannot be {dims(shape)}. Give every dimension, "
                    "and change only free ones. For another fixed size, export the model again"
                )
            sizes.update({dim: size for dim, size in zip(each.dims, shape) if dim and isinstance(dim, str)})
    resolved = []
    for each in inputs:
        known = [dim if isinstance(dim, int) else sizes.get(dim, 0) for dim in each.dims]
        if len(known) > 1:
            known[0] = known[0] or 1  # the batch
        if 0 in (shape := given.get(each.name) or tuple(known)):
            example = dims(
                tuple(size or (3 if axis == 1 and len(known) == 4 else 640) for axis, size in enumerate(known))
            )
            raise rz.InputError(
                f"input {each.name!r} is {each.outline}, with a free dimension, and an NPU needs fixed ones. Add "
                f"--shape {each.name}={example} with your sizes, or several --shape for a list of shapes"
            )
        if math.prod(shape) > _MOST_VALUES:
            raise rz.InputError(f"input {each.name!r} of {dims(shape)} is too large: the most is 2**28 values")
        resolved.append(shape)
    return tuple(resolved)


def by_channel(flag: str, inputs: Sequence[Input], texts: Sequence[str]) -> dict[str, list[float]]:
    """--mean or --std for each input that it is meant for."""
    pictures = {each.name: each.dims[1] for each in inputs if len(each.dims) == 4 and each.dtype.kind == "f"}
    if texts and not pictures:
        raise rz.InputError(f"{flag} is for 4-D inputs of floats, and this model has none. Normalise in your own code")
    unnamed = [text for text in texts if "=" not in text]
    if len(unnamed) not in (0, 1, len(pictures)):
        raise rz.InputError(f"give {flag} once, or as INPUT=VALUES for each of {', '.join(map(repr, pictures))}")
    served = list(pictures)
    if len(unnamed) == 1:  # it is meant for pictures, and would ruin a state or features beside them
        served = [name for name in pictures if pictures[name] in (1, 3, 4)] or served
    named = dict(zip(served, unnamed * len(served))) | dict(text.rsplit("=", 1) for text in texts if "=" in text)
    found = {}
    for name, text in named.items():
        if not isinstance(channels := pictures.get(name), int):
            raise rz.InputError(f"{flag} is for 4-D inputs of floats with a fixed number of channels, not for {name!r}")
        try:
            values = [float(word) for word in text.strip(" []()").replace(",", " ").split()]
        except ValueError:
            values = []
        if len(values) not in (1, channels) or not all(
            math.isfinite(v) and (v > 0 or flag == "--mean") for v in values
        ):
            what = "number" if flag == "--mean" else "number above 0"
            raise rz.InputError(
                f"{flag} for {name!r} takes one {what}, or one for each of {channels} channels, not {text!r}"
            )
        if set(values[4:]) - {values[0]}:
            raise rz.InputError(
                f"the runtime keeps {flag} for only 4 channels. Normalise {name!r} in the graph instead"
            )
        found[name] = values * (channels // len(values))
    return found
