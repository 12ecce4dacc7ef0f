"""Where a model's numbers come from. Each evaluator maps the graph's inputs to its outputs."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._errors import ModelError, UnsupportedError
from .._formats.description import ModelDescription, TensorDescription
from ._cutting import cut
from ._outline import read_outline, read_outputs

Evaluator = Callable[[Sequence[Array]], Sequence[Array]]

_ONNX_DTYPES = {"float": "float32", "double": "float64"}
_USE_THE_GRAPH = "Give the graph that the .rknn file was compiled from, or use add_model(path, function=...)."
_USE_ANOTHER = "Give add_model a recording, or a function that takes the tensors as the model has them."
_YUV = f"The model was compiled with inputs_yuv_fmt, and its file does not say how it makes RGB. {_USE_ANOTHER}"
_RESHAPED = f"The model was compiled with remove_reshape, and its file lacks the graph's dynamic shapes. {_USE_ANOTHER}"


class OnnxEvaluator:
    def __init__(self, path: str, description: ModelDescription) -> None:
        self._path = path
        self._session = _open_session(path, description)
        self._outputs = [tensor.name for tensor in description.outputs]
        inputs = {node.name: node for node in self._session.get_inputs()}
        self._check("input", description.inputs, inputs)
        self._check("output", description.outputs, {node.name: node for node in self._session.get_outputs()})
        self._inputs = [inputs.pop(tensor.name) for tensor in description.inputs]
        self._dropped = list(inputs.values())  # The toolkit leaves out inputs that no output depends on.

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        feed = {node.name: array.astype(_dtype(node), copy=False) for node, array in zip(self._inputs, arrays)}
        outputs = self._run(feed, 0)
        if self._dropped and any(a.tobytes() != b.tobytes() for a, b in zip(outputs, self._run(feed, 1))):
            raise self._mismatch(f"it also needs the inputs {[node.name for node in self._dropped]}")
        return outputs

    def _run(self, feed: dict[str, Array], filler: int) -> list[Array]:
        try:
            for node in self._dropped:
                shape = [dim if isinstance(dim, int) else 1 for dim in node.shape]
                feed[node.name] = np.full(shape, filler, _dtype(node))
            return list(self._session.run(self._outputs, feed))
        except Exception as error:  # onnxruntime's errors share no base class.
            raise ModelError(f"onnxruntime failed on {self._path}: {error}. Check the inputs and the graph.") from error

    def _check(self, side: str, tensors: Sequence[TensorDescription], nodes: Mapping[str, Any]) -> None:
        for tensor in tensors:
            if tensor.name not in nodes:
                if tensor.name.endswith("_y_channel"):
                    raise UnsupportedError(_YUV)
                raise self._mismatch(f"it has no {side} {tensor.name!r}, only {list(nodes)}")
            dims = nodes[tensor.name].shape
            # An empty list can also mean that the rank is unknown.
            if dims and not any(_fits(dims, shape) for shape in tensor.shapes or [tensor.source_shape or tensor.shape]):
                if tensor.shapes and tensor.source_shape:
                    raise UnsupportedError(_RESHAPED)
                raise self._mismatch(f"its {side} {tensor.name!r} has shape {dims}, not {list(tensor.shape)}")

    def _mismatch(self, difference: str) -> ModelError:
        return ModelError(f"{self._path} does not match the model: {difference}. {_USE_THE_GRAPH}")


def _fits(dims: Sequence[Any], shape: tuple[int, ...]) -> bool:
    return len(dims) == len(shape) and all(not isinstance(dim, int) or dim == size for dim, size in zip(dims, shape))


def _dtype(node: Any) -> str:
    name: str = node.type.removeprefix("tensor(").removesuffix(")")
    return _ONNX_DTYPES.get(name, name)


def _is_cut(path: str, description: ModelDescription) -> bool:
    """Asked before the graph is loaded: what was cut off is often what neither the NPU nor onnxruntime can run."""
    outline, graph_outputs = read_outline(path), read_outputs(path)
    inputs, outputs = ({tensor.name for tensor in side} for side in (description.inputs, description.outputs))
    return outputs <= outline.keys() and bool(inputs & outline.keys() or outputs - graph_outputs)


def _open_session(path: str, description: ModelDescription) -> Any:
    if not os.path.isfile(path):
        raise ModelError(f"The ONNX graph {path} is missing. {_USE_THE_GRAPH}")
    try:
        import onnxruntime
    except ImportError as error:
        raise UnsupportedError(
            "The mock needs onnxruntime to compute from an ONNX graph. Install the `mock` extra: "
            "pip install 'rknnzero[mock]'."
        ) from error
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Failures reach the caller as exceptions.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its fused integer operators saturate on x86 CPUs without VNNI, which spoils a source that came quantised.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        graph = cut(path, description.inputs, description.outputs) if _is_cut(path, description) else path
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except UnsupportedError:
        raise
    except Exception as error:
        raise ModelError(f"onnxruntime cannot load {path}: {error}. {_USE_THE_GRAPH}") from error


class FunctionEvaluator:
    def __init__(self, function: Callable[..., Any], description: ModelDescription) -> None:
        self._function = function
        self._outputs = [tensor.name for tensor in description.outputs]

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        result = self._function(*(array.copy() for array in arrays))
        if isinstance(result, Mapping):
            if set(result) != set(self._outputs):
                raise ModelError(f"The model's function returned {list(result)}. It must return {self._outputs}.")
            result = [result[name] for name in self._outputs]
        try:
            outputs = [np.asarray(value) for value in (result if isinstance(result, (list, tuple)) else [result])]
        except ValueError as error:
            raise ModelError(f"The model's function returned something that is not an array: {error}") from error
        if len(outputs) != len(self._outputs) or any(array.dtype.kind not in "biuf" for array in outputs):
            found = [array.dtype.name for array in outputs]
            raise ModelError(f"The model's function returned {found}. It must return numbers for {self._outputs}.")
        return outputs
