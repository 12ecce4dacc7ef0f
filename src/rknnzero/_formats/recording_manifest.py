"""The JSON part of a recording: what it may hold, checked before anything trusts it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rknnzero_sys import constants as c

from .attr import DTYPES
from .bounded_json import parse_json

MAX_TENSORS = 1024
MAX_RUNS = 100_000
MAX_ARRAYS = 1_000_000
MAX_STRING_BYTES = 4096
ALIGNMENT = 64

QUERIES = ("INPUT", "OUTPUT", "NATIVE_INPUT", "NATIVE_OUTPUT", "NATIVE_NHWC_INPUT", "NATIVE_NHWC_OUTPUT")
CURRENT_QUERIES = tuple(f"CURRENT_{query}" for query in QUERIES[:4])

# A schema is a type, a range of integers, a set of texts, a dict of schemas, or (item, most items) for a list.
_U32 = range(1 << 32)
_DIMS = (_U32, c.RKNN_MAX_DIMS)
ATTR: dict[str, Any] = {
    "name": str,
    "dims": _DIMS,
    **dict.fromkeys(("n_elems", "size", "size_with_stride", "w_stride", "h_stride"), _U32),
    **dict.fromkeys(("fmt", "type", "qnt_type"), range(1 << 31)),
    "fl": range(-128, 128),
    "zp": range(-(1 << 31), 1 << 31),
    "scale": float,
    "pass_through": range(256),
}
_ANSWERS = (object, MAX_TENSORS)  # each an ATTR or an error code
_DTYPES = {dtype.name for dtype in DTYPES.values()}
_DESCRIBED = ({"name": str, "shape": _DIMS, "dtype": str}, MAX_TENSORS)
_MANIFEST = {
    "made_on": dict.fromkeys(("backend", "runtime", "driver", "soc", "rknnzero"), str),
    "model": {
        "sha256": str,
        "size": range(1 << 62),
        "toolkit": str,
        "platforms": (str, 64),
        "inputs": _DESCRIBED,
        "outputs": _DESCRIBED,
    },
    "memory": {"weights": _U32, "internal": _U32},
    "attributes": dict.fromkeys(QUERIES, _ANSWERS),
    "dynamic_attributes": (dict.fromkeys(QUERIES + CURRENT_QUERIES, _ANSWERS), c.RKNN_MAX_DYNAMIC_SHAPE_NUM),
    "inputs": ({"name": str, "dtype": _DTYPES, "native": bool}, MAX_TENSORS),
    "outputs": ({"name": str, "dtype": _DTYPES}, MAX_TENSORS),
    "runs": (range(c.RKNN_MAX_DYNAMIC_SHAPE_NUM), MAX_RUNS),
}


def parse(text: bytes) -> dict[str, Any]:
    """Raises ValueError, which says what is wrong."""
    manifest: dict[str, Any] = parse_json(text.decode())
    _check(manifest, _MANIFEST, "manifest")
    for side in ("inputs", "outputs"):
        names = [tensor["name"] for tensor in manifest[side]]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"its {side} are missing, or two have one name")
    _check_answers(manifest, manifest["attributes"], QUERIES, QUERIES[:4])
    for answers in manifest["dynamic_attributes"]:
        _check_answers(manifest, answers, QUERIES + CURRENT_QUERIES, CURRENT_QUERIES)
    if max(manifest["runs"], default=0) >= (len(manifest["dynamic_attributes"]) or 1):
        raise ValueError("a run has a shape that is not listed")
    if len(manifest["runs"]) * len(manifest["inputs"] + manifest["outputs"]) > MAX_ARRAYS:
        raise ValueError(f"it lists more than {MAX_ARRAYS} arrays")
    return manifest


def answers_by_shape(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """The answers that describe the tensors at each of the model's shapes, under the plain queries' names."""
    dynamic = manifest["dynamic_attributes"]
    return [{query: at[f"CURRENT_{query}"] for query in QUERIES[:4]} for at in dynamic] or [manifest["attributes"]]


def array_types(manifest: dict[str, Any]) -> list[list[tuple[np.dtype[Any], tuple[int, ...]]]]:
    """For each shape, the dtype and shape of a run's arrays: its inputs, then its outputs."""
    dtypes = [np.dtype(tensor["dtype"]).newbyteorder("<") for tensor in manifest["inputs"] + manifest["outputs"]]
    return [
        list(zip(dtypes, [*map(_fed_shape, at["INPUT"]), *(tuple(attr["dims"]) for attr in at["OUTPUT"])]))
        for at in answers_by_shape(manifest)
    ]


def stored_size(dtype: np.dtype[Any], shape: tuple[int, ...]) -> int:
    return -(-math.prod(shape) * dtype.itemsize // ALIGNMENT) * ALIGNMENT


def _fed_shape(attr: dict[str, Any]) -> tuple[int, ...]:
    dims = attr["dims"]
    return (dims[0], *dims[2:], dims[1]) if len(dims) == 4 and attr["fmt"] == c.RKNN_TENSOR_NCHW else tuple(dims)


def _check_answers(manifest: dict[str, Any], answers: Any, queries: tuple[str, ...], needed: tuple[str, ...]) -> None:
    for query in queries:
        tensors = manifest["inputs" if "INPUT" in query else "outputs"]
        if len(answers[query]) != len(tensors):
            raise ValueError(f"{query} has {len(answers[query])} answers for {len(tensors)} tensors")
        for answer, tensor in zip(answers[query], tensors):
            refused = type(answer) is int and query not in needed
            _check(answer, range(-(1 << 31), 0) if refused else ATTR, query)
            if query in needed and "NATIVE" not in query and (answer["name"] != tensor["name"] or 0 in answer["dims"]):
                raise ValueError(f"{query} does not describe {tensor['name'][:80]!r}")


def _check(value: Any, schema: Any, where: str) -> None:
    if isinstance(schema, dict):
        _check(value, dict, where)
        for key, inner in schema.items():
            if key not in value:
                raise ValueError(f"{where} has no {key!r}")
            _check(value[key], inner, f"{where}.{key}")
    elif isinstance(schema, tuple):
        _check(value, list, where)
        if len(value) > schema[1]:
            raise ValueError(f"{where} has {len(value)} items, over the limit of {schema[1]}")
        for item in value:
            _check(item, schema[0], where)
    elif isinstance(schema, (range, set)):
        _check(value, int if isinstance(schema, range) else str, where)
        if value not in schema:
            raise ValueError(f"{where} cannot be {str(value)[:80]}")
    elif schema is not object and type(value) is not schema:
        raise ValueError(f"{where} is no {schema.__name__}")
    elif schema is str and len(value.encode()) > MAX_STRING_BYTES:  # encoding also refuses lone surrogates
        raise ValueError(f"{where} is longer than {MAX_STRING_BYTES} bytes")
