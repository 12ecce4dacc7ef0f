"""An ONNX file's metadata, which the toolkit drops. Programs keep alphabets and labels there."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from typing import NamedTuple

import rknnzero as rz

_METADATA, _KEY, _VALUE = 14, 1, 2  # fields of ModelProto and StringStringEntryProto
_VARINT, _DELIMITED = 0, 2  # the only wire types that those have


class ModelMetadata(NamedTuple):
    producer_name: str
    custom_metadata_map: dict[str, str]
    description: str
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    version: int = 0


def read_metadata(path: str) -> dict[str, str]:
    """Boards have no onnx package, which would also load all the weights."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return dict(_entry(data[part]) for field, part in _fields(data) if field == _METADATA)
    except (OSError, ValueError, IndexError) as error:
        raise rz.ModelError(f"the metadata of {path} cannot be read: {error}") from None


def _entry(data: bytes) -> tuple[str, str]:
    texts = {field: data[part].decode() for field, part in _fields(data)}
    return texts.get(_KEY, ""), texts.get(_VALUE, "")


def _fields(data: bytes | mmap.mmap) -> Iterator[tuple[int, slice]]:
    """The number and place of each field that has a length."""
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        number, position = _varint(data, position)
        if tag & 7 == _DELIMITED and position + number <= len(data):
            yield tag >> 3, slice(position, position + number)
            position += number
        elif tag & 7 != _VARINT:
            raise ValueError("it is cut short, or no ONNX file")


def _varint(data: bytes | mmap.mmap, start: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[start + count] & 0x7F) << 7 * count
        if data[start + count] < 0x80:
            return value, start + count + 1
    raise ValueError("it is no ONNX file")
