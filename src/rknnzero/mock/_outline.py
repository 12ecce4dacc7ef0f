"""Which operator makes each tensor of an ONNX graph.

The onnx package would tell too, but it is optional, takes most of a second to import, and loads every weight.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from typing import NamedTuple

# Field numbers in onnx.proto.
_MODEL_GRAPH, _GRAPH_NODE, _GRAPH_OUTPUT, _VALUE_NAME = 7, 1, 12, 1
_NODE_INPUT, _NODE_OUTPUT, _NODE_OPERATOR = 1, 2, 4
# Protobuf's wire types.
_VARINT, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


class Node(NamedTuple):
    operator: str
    inputs: tuple[str, ...]


Outline = dict[str, Node]


def read_outline(path: str) -> Outline:
    nodes = _texts(path, _GRAPH_NODE, _NODE_INPUT, _NODE_OUTPUT, _NODE_OPERATOR)
    return {name: Node("".join(operator), inputs) for inputs, outputs, operator in nodes for name in outputs}


def read_outputs(path: str) -> set[str]:
    return {name for (names,) in _texts(path, _GRAPH_OUTPUT, _VALUE_NAME) for name in names}


def _texts(path: str, part: int, *numbers: int) -> list[list[tuple[str, ...]]]:
    """These fields of each such part of the graph. Nothing if the file is no graph, which a run reports."""
    if not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return [
                [tuple(data[text].decode() for text in _fields(data, message, number)) for number in numbers]
                for graph in _fields(data, slice(0, len(data)), _MODEL_GRAPH)
                for message in _fields(data, graph, part)
            ]
    except (OSError, ValueError, LookupError):
        return []


def _fields(data: mmap.mmap, message: slice, number: int) -> Iterator[slice]:
    """Where a message has the texts or messages with this field number."""
    at = message.start
    while at < message.stop:
        key, at = _varint(data, at)
        if key & 7 == _VARINT:
            _, at = _varint(data, at)
            continue
        size, at = _varint(data, at) if key & 7 == _BYTES else (_FIXED_SIZES[key & 7], at)
        if key == number << 3 | _BYTES:
            yield slice(at, at + size)
        at += size


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 0x7F) << 7 * count
        if data[at + count] < 0x80:
            return value, at + count + 1
    raise ValueError("a number has no end")
