"""The names of a model's classes, from a list or a file."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Union

import numpy as np

from .. import InputError, UnsupportedError

Labels = Union[str, "os.PathLike[str]", Sequence[str], Mapping[int, str]]

_MOST_BYTES = 16 << 20
# The first line end of UTF-16 text that has no BOM. A pair of zero bytes before it would mean UTF-32.
_UTF16_LINE_END = re.compile(rb"(?!\xff\xfe|\xfe\xff)(?:(?!\0\0)..){0,32768}?([\r\n]\0|\0[\r\n])", re.DOTALL)


def read_labels(path: str | os.PathLike[str]) -> list[str]:
    """The labels in a text file with one on each line, or the `names` in a YAML file such as Ultralytics writes."""
    if not isinstance(path, (str, os.PathLike)):
        raise InputError(f"read_labels takes a path, not {path!r}")
    path = Path(path)
    return names_in(read_yaml(path), path) if path.suffix.lower() in (".yaml", ".yml") else _read_lines(path)


def labels_from(labels: Any) -> list[str]:
    if isinstance(labels, (str, os.PathLike)):
        return read_labels(labels)
    names = labels
    if isinstance(labels, Mapping):
        names = [labels.get(number) for number in range(len(labels))]
    if not isinstance(names, (list, tuple, np.ndarray)) or not all(isinstance(name, str) for name in names):
        raise InputError(f"labels must be a path, a list of names, or names by number from 0 on, not {labels!r:.80}")
    return list(map(str, names))


def labels_for(labels: Labels, classes: int) -> list[str]:
    names = labels_from(labels)
    # A blank line is a class without a name, unless the count says that it is only spacing.
    for reading in (names, [name for name in names if name]):
        if len(reading) == classes:
            return reading
    advice = "Give the labels that the model was trained with"
    if len(names) == classes + 1:
        advice = f"If the first, {names[0]!r}, is a heading or a background class, remove it"
    origin = f"{labels} has" if isinstance(labels, (str, os.PathLike)) else "there are"
    raise InputError(f"{origin} {len(names)} labels, and the model has {classes} classes. {advice}")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        import yaml
    except ImportError as error:
        raise UnsupportedError(f"reading {path} needs PyYAML. Run: pip install 'rknnzero[vision]'") from error
    try:
        # Every value stays text. Otherwise a class named "no" or "007" would become False or 7.
        fields = yaml.load(_read(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise InputError(f"{path} has no `names`. Give Ultralytics' metadata.yaml, or the data set's YAML file")
    return fields


def names_in(fields: dict[str, Any], path: Path) -> list[str]:
    names = fields.get("names")
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"`names` in {path} must list the classes, or give each one's name by its number from 0 on")
    return [unicodedata.normalize("NFC", name) for name in names]


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from error
    if len(data) > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES >> 20} MB, so it is no list of labels")
    return data


def _read_lines(path: Path) -> list[str]:
    data = _read(path)
    # Without a BOM, json goes by the first character and takes it to be ASCII. A label need not be, but a line end is.
    line_end = _UTF16_LINE_END.match(data)
    try:
        text = data.decode(json.detect_encoding(line_end[1] if line_end else data))
    except UnicodeDecodeError as error:
        if b"\0\0\0" in data:
            raise _not_text(path) from None
        # The legacy code pages cannot be told apart, and a wrong guess would print wrong names.
        line, encoding = len(_lines(error.object[: error.start].decode(error.encoding))), error.encoding.upper()
        raise InputError(f"line {line} of {path} is not {encoding} text. Save the file as UTF-8") from None
    if "\0" in text:
        raise _not_text(path)
    text = unicodedata.normalize("NFC", text).replace("\ufeff", "").rstrip().removesuffix("\x1a")
    if not text.strip():
        raise InputError(f"{path} is empty. Give a file with one label on each line")
    return [line.strip() for line in _lines(text.rstrip())]


def _not_text(path: Path) -> InputError:
    return InputError(f"{path} is not a text file. Give a file with one label on each line")


def _lines(text: str) -> list[str]:
    return re.split(r"\r*\n|\r", text)
