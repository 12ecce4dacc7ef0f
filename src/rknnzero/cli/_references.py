"""What `verify` compares with: an ONNX graph, or the vendor's RKNNLite."""

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz

from ._inputs import Arrays
from ._model import is_real

_ONNX_DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}
_LAST_LINES = 8


class OnnxGraph:
    """The source model in floats: mean and std are applied, and nothing is rounded or clipped."""

    def __init__(self, path: Path, description: rz.ModelDescription) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise rz.UnsupportedError("comparing with an ONNX graph needs: pip install onnxruntime") from None
        self._path, self._description = path, description
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # failures come as exceptions
        try:
            self._graph = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base class
            raise rz.InputError(f"onnxruntime cannot load {path}: {error}") from None
        self._types = {node.name: node.type for node in self._graph.get_inputs()}
        outputs = [node.name for node in self._graph.get_outputs()]
        for tensors, names in ((description.inputs, list(self._types)), (description.outputs, outputs)):
            if missing := [tensor.name for tensor in tensors if tensor.name not in names]:
                raise self._mismatch(f"it has no {missing[0]!r}, only {', '.join(map(repr, names))}")
        if any(is_real(tensor) and tensor.mean is None for tensor in description.inputs):
            raise rz.UnsupportedError("this model does not state its mean and std. Use --against rknnlite")

    def __call__(self, inputs: Arrays) -> Arrays:
        described, batch = self._description.inputs, self._description.batch_size
        names = [tensor.name for tensor in self._description.outputs]
        samples = zip(*(np.split(self._prepared(tensor, inputs[tensor.name]), batch) for tensor in described))
        try:
            results = [self._graph.run(names, {t.name: array for t, array in zip(described, row)}) for row in samples]
        except Exception as error:
            raise self._mismatch(" ".join(str(error).split())) from None
        return {name: np.concatenate([np.atleast_1d(row[k]) for row in results]) for k, name in enumerate(names)}

    def _prepared(self, tensor: rz.TensorDescription, array: NDArray[Any]) -> NDArray[Any]:
        if array.ndim == 4:
            array = array.transpose(0, 3, 1, 2)
        if is_real(tensor):
            channels = (-1,) + (1,) * (array.ndim - 2)
            array = (array - np.reshape(tensor.mean or 0.0, channels)) / np.reshape(tensor.std or 1.0, channels)
        if tensor.layout == "NHWC":
            array = array.transpose(0, 2, 3, 1)
        kind = self._types[tensor.name]
        return array.astype(_ONNX_DTYPES.get(kind) or kind.removeprefix("tensor(").removesuffix(")"))

    def _mismatch(self, difference: str) -> rz.InputError:
        return rz.InputError(f"{self._path} does not match the model: {difference}. Give the graph it was made from")


def require_rknnlite() -> None:
    if importlib.util.find_spec("rknnlite") is None:
        raise rz.UnsupportedError("RKNNLite is not installed. On a board: pip install rknn-toolkit-lite2")


def ask_rknnlite(model: Path, runs: Sequence[Arrays], names: Sequence[str]) -> Iterator[Arrays]:
    """In a child process, because importing it breaks `logging`, and it prints and can abort."""
    with tempfile.TemporaryDirectory(prefix="rknnzero-") as folder:
        for number, inputs in enumerate(runs):
            # It ignores a bool input, and returns numbers all the same.
            arrays = [array.astype(np.uint8) if array.dtype == bool else array for array in inputs.values()]
            np.savez(Path(folder, f"inputs{number}.npz"), *arrays)
        script = Path(__file__).with_name("_rknnlite_child.py")
        command = [sys.executable, str(script), str(model.absolute()), str(len(runs))]
        child = subprocess.run([*command, folder], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
        if child.returncode:
            how = f"was killed by signal {-child.returncode}" if child.returncode < 0 else "failed"
            said = child.stdout.decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
            raise rz.DeviceError("\n  ".join([f"RKNNLite {how}, so there is nothing to compare with.", *said]))
        for number in range(len(runs)):
            with np.load(Path(folder, f"outputs{number}.npz")) as outputs:
                yield {name: outputs[f"arr_{position}"] for position, name in enumerate(names)}
