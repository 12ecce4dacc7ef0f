"""Answering a run from a recording."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence

import numpy as np

from .._base.arrays import Array
from .._errors import InputError, ModelError
from .._formats.quantization import Quantization, quantize_into
from .._formats.recording import Recording, manifest_of
from .._formats.recording_file import SUFFIX
from .._formats.recording_manifest import answers_by_shape
from . import _recorded
from ._facts import Facts
from ._layout import NHWC
from ._modes import Fed
from ._socs import Soc
from ._tensor import Tensor


def recording_beside(path: str) -> str | None:
    beside = os.path.splitext(os.path.abspath(path))[0] + SUFFIX
    return beside if os.path.exists(beside) else None


class Replay:
    def __init__(self, recording: Recording, facts: Facts, soc: Soc) -> None:
        self.recording, self.manifest = recording, manifest_of(recording)
        self.signatures = _recorded.signatures(recording, facts, soc)
        self._answers = answers_by_shape(self.manifest)
        for tensor, listed in zip(self.signatures[0].outputs, self.manifest["outputs"]):
            if listed["dtype"] != ("float32" if tensor.holds_reals else tensor.dtype.name):
                raise ModelError(
                    f"The recording {recording.path!r} holds {tensor.label} as {listed['dtype']}, which no run "
                    "returns. Record it again."
                )
        self._run_numbers: dict[bytes, int] = {}
        for number in range(len(recording.runs)):
            self._run_numbers.setdefault(_key(self._inputs(number)), number)

    def outputs(self, inputs: Sequence[Fed]) -> list[Array]:
        """As they were returned: float32 where a tensor holds real numbers."""
        for fed, listed in zip(inputs, self.manifest["inputs"]):
            if fed.tensor.holds_reals and len(fed.tensor.shape) > 1 and fed.native != listed["native"]:
                raise InputError(
                    f"The {fed.tensor.label} is {'native' if fed.native else 'raw'} here and was not so recorded, and "
                    f"only a board converts it exactly. Use input_dtypes={self.recording.input_dtypes}."
                )
        given = [_comparable(fed.tensor, fed.values) for fed in inputs]
        if (number := self._run_numbers.get(_key(given))) is None:
            raise InputError(
                f"These inputs are not in the recording {self.recording.path!r}: {self._nearest(inputs, given)}. "
                "Record them too, or give the mock an ONNX graph or a function."
            )
        attrs = self._answers[self.manifest["runs"][number]]["OUTPUT"]
        return [
            array.transpose(0, 3, 1, 2) if array.ndim == 4 and attr["fmt"] == NHWC else array
            for attr, array in zip(attrs, self.recording.runs[number].outputs.values())
        ]

    def _inputs(self, number: int) -> list[Array]:
        tensors, arrays = self.signatures[self.manifest["runs"][number]].inputs, []
        for tensor, listed, array in zip(tensors, self.manifest["inputs"], self.recording.runs[number].inputs.values()):
            if array.ndim == 1 and tensor.holds_reals and not listed["native"]:
                raw, array = array, np.empty(array.shape, tensor.dtype)  # The library converts these itself.
                quantized = tensor.description.scale is not None
                quantize_into(array, raw, Quantization(tensor.scale, tensor.zero_point) if quantized else None)
            arrays.append(_comparable(tensor, array.transpose(0, 3, 1, 2) if array.ndim == 4 else array))
        return arrays

    def _nearest(self, inputs: Sequence[Fed], given: list[Array]) -> str:
        candidates = []
        for number in self._run_numbers.values():
            recorded = self._inputs(number)
            if [array.shape for array in recorded] == [array.shape for array in given]:
                candidates.append(([np.count_nonzero(a != b) for a, b in zip(recorded, given)], number))
        if not candidates:
            return "no run has their shapes"
        counts, number = min(candidates, key=lambda candidate: sum(candidate[0]))
        parts = [f"{n} of {fed.values.size} values of {fed.tensor.name!r}" for n, fed in zip(counts, inputs)]
        return f"the nearest, run {number}, differs in {' and '.join(parts)}"


def _comparable(tensor: Tensor, values: Array) -> Array:
    """The bits of the values in one type that holds every type that the tensor takes."""
    with np.errstate(all="ignore"):
        if tensor.holds_reals:
            return np.ascontiguousarray(values, np.float32).view(np.int32)
        return np.ascontiguousarray(values, np.int64)


def _key(arrays: Sequence[Array]) -> bytes:
    digest = hashlib.sha256(repr([array.shape for array in arrays]).encode())
    for array in arrays:
        digest.update(array.data)
    return digest.digest()
