"""Models that exist only as a description, for tests that have no .rknn file."""

from __future__ import annotations

import hashlib
import json
import math
import os
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Union

from .._base.checks import whole_number
from .._errors import InputError
from .._formats.description import MAX_DIMS, TensorDescription, describe
from .._formats.model_file import DECLARED_START
from .._formats.recording_file import replacing, writing
from ._facts import completed
from ._numbers import Evaluator, FunctionEvaluator
from ._socs import SOCS

Declaration = Mapping[str, Union[Sequence[int], Mapping[str, Any]]]

# By fingerprint, for every mock in the process. Never emptied: a saved copy can be loaded at any time.
EVALUATORS: dict[bytes, Evaluator] = {}


class DeclaredModel(bytes):
    """The result of `declare`. It goes wherever a model's bytes do, on the mock only."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it for an application that loads a fixed path. It replaces only another declared model."""
        if not isinstance(path, (str, os.PathLike)):
            raise InputError(f"save takes a path, not {path!r}.")
        path = os.fsdecode(path)
        with replacing(path) as file, writing(path):
            if os.path.exists(path):
                with open(path, "rb") as present:
                    if present.read(len(DECLARED_START)) not in (DECLARED_START, b""):
                        raise InputError(f"{path!r} exists and is no declared model. Remove it, or give another path.")
            file.write(self)

    def __repr__(self) -> str:
        model = describe(self)
        inputs, outputs = (", ".join(tensor.name for tensor in side) for side in (model.inputs, model.outputs))
        return f"<DeclaredModel: {inputs} -> {outputs}>"


def declare(
    inputs: Declaration, outputs: Declaration, function: Callable[..., Any] | None = None, *, soc: str = "rk3588"
) -> DeclaredModel:
    """A model with these tensors, whose numbers come from `function` as with `MockRuntime.add_model`.

    Each name maps to a shape as in an ONNX graph, or to a dict of `shape` and any of `dtype` (by default float16),
    `scale`, `zero_point`, `mean`, `std` and `layout`.
    """
    if function is not None and not callable(function):
        raise InputError(f"`function` must be callable, and {function!r} is not.")
    if str(soc).lower() not in SOCS:
        raise InputError(f"The mock does not know the SoC {soc!r}. Choose one of: {', '.join(SOCS)}.")
    sides = {"input": _tensors("inputs", inputs), "output": _tensors("outputs", outputs)}
    if shared := inputs.keys() & outputs.keys():
        raise InputError(f"{min(shared)!r} is both an input and an output. Rename one.")
    model = DeclaredModel(_encode(sides, SOCS[str(soc).lower()].platform, unique=function is not None))
    if function is not None:
        EVALUATORS[hashlib.sha256(model).digest()] = FunctionEvaluator(function, describe(model))
    return model


def _tensors(side: str, declared: Declaration) -> list[TensorDescription]:
    if not isinstance(declared, Mapping) or not declared:
        raise InputError(f"`{side}` maps names to shapes, as in {{'image': (1, 3, 224, 224)}}.")
    return [_tensor(name, dict(of) if isinstance(of, Mapping) else {"shape": of}) for name, of in declared.items()]


def _tensor(name: str, fields: dict[str, Any]) -> TensorDescription:
    if not isinstance(name, str) or not (name.isascii() and name.isprintable() and 0 < len(name) < 256):
        raise InputError(f"A tensor's name is 1 to 255 ASCII characters, not {name!r}.")
    dims = fields.pop("shape", None)
    if not isinstance(dims, (list, tuple)) or not 0 < len(dims) <= MAX_DIMS:
        raise InputError(f"{name!r} needs a shape of 1 to {MAX_DIMS} dimensions, such as (1, 10), not {dims!r}.")
    shape = tuple(whole_number(f"a dimension of {name!r}", dim, 1) for dim in dims)
    if math.prod(shape) > 1 << 28:
        raise InputError(f"The shape {shape} of {name!r} is too large for the NPU. Use at most 2**28 elements.")
    tensor = completed(TensorDescription(name, shape, "float16", mean=(0.0,), std=(1.0,)), fields)
    quantized = tensor.dtype in ("int8", "int16")
    if quantized != (tensor.scale is not None) or (tensor.zero_point and not quantized):
        raise InputError(f"{name!r} is {tensor.dtype}. Give a scale for int8 and int16, and quantise no other type.")
    if tensor.dtype == "int8" and not -128 <= (tensor.zero_point or 0) <= 127:
        raise InputError(f"The zero_point of {name!r} must be from -128 to 127, not {tensor.zero_point}.")
    return tensor


def _encode(sides: dict[str, list[TensorDescription]], platform: str, *, unique: bool) -> bytes:
    """The plain-text parts of a model file, which is all that `describe` reads."""
    listed = [(side, position, tensor) for side, tensors in sides.items() for position, tensor in enumerate(tensors)]
    details = {
        "attrs": {
            t.name: {"mean": list(t.mean or ()), "std": list(t.std or ()), "layout": t.layout} for *_, t in listed
        },
        "quant_tab": {t.name: {"scale": [t.scale], "zero_point": [t.zero_point or 0]} for *_, t in listed if t.scale},
    }
    block = {
        "version": "declared",
        "target_platform": [platform],
        **{f"{side}_num": len(tensors) for side, tensors in sides.items()},
        "norm_tensor": [
            {"tensor_id": number, "url": tensor.name, "size": tensor.shape, "dtype": {"vx_type": tensor.dtype}}
            for number, (*_, tensor) in enumerate(listed)
        ],
        "graph": [
            {"left": side, "left_tensor_id": position, "right_tensor_id": number}
            for number, (side, position, _) in enumerate(listed)
        ],
    }
    # A model is known by its content, and two functions may have the same tensors.
    body, text = repr(details).encode() + b"\0" + os.urandom(16 * unique), json.dumps(block).encode()
    header = (DECLARED_START + struct.pack("<Q", len(body))).ljust(64, b"\0")
    return header + body + struct.pack("<Q", len(text)) + text
