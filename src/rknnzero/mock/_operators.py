"""A graph with custom operators: onnxruntime computes the stretches between them, and callbacks the rest."""

from __future__ import annotations

import itertools
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._base.arrays import Array
from .._errors import ModelError, UnsupportedError
from .._formats.description import ModelDescription
from ._doubts import MockWarning
from ._misuse import Refused

PREFIX = "cst"


class Node:
    """One use of a custom operator, with the float32 copies that its callbacks get."""

    def __init__(self, proto: Any, operator: Any, constants: set[str]) -> None:
        self._proto, self._operator, self._constants = proto, operator, constants
        self._handle = ffi.new_handle(self)
        self._context = ffi.new("rknn_custom_op_context *", {"target": operator.target})
        self._context.internal_ctx = ffi.cast("uintptr_t", self._handle)
        self._arrays: list[Array] = []
        self._tensors: Any = None
        self.attributes = {attribute.name: _attribute(attribute) for attribute in proto.attribute}

    def compute(self, inputs: list[Array], declared: Mapping[str, tuple[int, ...]]) -> list[Array]:
        """Only a run shows the mock a node's shapes, so `init` is called at the first, and not at registration."""
        names, operator = self._proto.output, self._operator
        shapes = [array.shape for array in inputs] + [declared.get(name, inputs[0].shape) for name in names]
        is_first = self._tensors is None
        if shapes != [array.shape for array in self._arrays]:
            self._allocate(shapes)
        arguments = self._context, self._tensors, len(inputs), self._tensors + len(inputs), len(names)
        if is_first and operator.init:
            operator.init(*arguments)
        for name, copy, array in zip(self._proto.input, self._arrays, inputs):
            if name not in self._constants:  # as on 1.6.0, the only runtime that was seen to call an operator
                copy[...] = array
        if operator.compute(*arguments):
            raise Refused(c.RKNN_ERR_FAIL)
        return [array.copy() for array in self._arrays[len(inputs) :]]

    def destroy(self) -> None:
        if self._tensors is not None and self._operator.destroy:
            self._operator.destroy(self._context)

    def _allocate(self, shapes: list[tuple[int, ...]]) -> None:
        self._arrays = [np.full(shape, np.nan, np.float32) for shape in shapes]
        self._tensors = ffi.new("rknn_custom_op_tensor[]", len(shapes))
        for tensor, name, array in zip(self._tensors, [*self._proto.input, *self._proto.output], self._arrays):
            attr = tensor.attr
            attr.name = f"{name}_cst_temp".encode()[: c.RKNN_MAX_NAME_LEN - 1]
            attr.n_dims, attr.dims, attr.n_elems, attr.size = array.ndim, array.shape, array.size, array.nbytes
            attr.type, attr.fmt = (
                c.RKNN_TENSOR_FLOAT32,
                c.RKNN_TENSOR_NCHW if array.ndim == 4 else c.RKNN_TENSOR_UNDEFINED,
            )
            tensor.mem.virt_addr, tensor.mem.size = ffi.cast("void *", array.ctypes.data), array.nbytes


def _attribute(proto: Any) -> tuple[int, Array]:
    if proto.type in (proto.STRING, proto.STRINGS):
        value = proto.s if proto.type == proto.STRING else list(proto.strings)
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=bytes.decode)
        return c.RKNN_TENSOR_UINT8, np.frombuffer(text.encode(), np.uint8)
    if proto.type in (proto.INT, proto.INTS):
        return c.RKNN_TENSOR_INT64, np.array(proto.ints if proto.type == proto.INTS else [proto.i], np.int64)
    if proto.type in (proto.FLOAT, proto.FLOATS):
        return c.RKNN_TENSOR_FLOAT32, np.array(proto.floats if proto.type == proto.FLOATS else [proto.f], np.float32)
    return c.RKNN_TENSOR_FLOAT32, np.empty(0, np.float32)  # what a runtime makes of other kinds is not known


class OperatorGraph:
    """An evaluator. `operators` are `rknn_custom_op`s by type."""

    def __init__(self, path: str, description: ModelDescription, operators: Mapping[str, Any]) -> None:
        try:
            import onnx
            import onnxruntime  # noqa: F401
        except ImportError as error:
            raise UnsupportedError(
                "The mock needs onnx and onnxruntime for custom operators: pip install 'rknnzero[mock]'."
            ) from error
        try:
            self._model = onnx.load(path)
        except Exception as error:  # protobuf's and onnx's errors share no base class
            raise ModelError(f"onnx cannot load {path}: {error}.") from error
        graph = self._model.graph
        self._path, self._description = path, description
        self._weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._types = {info.name: info.type.tensor_type for info in (*graph.input, *graph.value_info, *graph.output)}
        self._sessions: dict[int, Any] = {}
        self._stretches = [list(nodes) for _, nodes in itertools.groupby(graph.node, _stretch_key)]
        constants = set(self._weights)
        for node in graph.node:
            if not _is_custom(node) and constants.issuperset(_inputs([node])):
                constants.update(node.output)
        custom = [node for node in graph.node if _is_custom(node)]
        if custom and {node.op_type for node in custom} != operators.keys():
            raise Refused(c.RKNN_ERR_FAIL)
        self.nodes = {node.output[0]: Node(node, operators[node.op_type], constants) for node in custom}

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        values = dict(self._weights)
        for tensor, array in zip(self._description.inputs, arrays):
            if tensor.name not in self._types:
                raise ModelError(f"{self._path} does not match the model: it has no input {tensor.name!r}.")
            values[tensor.name] = self._typed(tensor.name, array)
        declared = self._declared_shapes(values)
        for index, nodes in enumerate(self._stretches):
            if _is_custom(nodes[0]):
                results = self._call(nodes[0], values, declared)
                values.update((name, self._typed(name, array)) for name, array in zip(nodes[0].output, results))
            else:
                values.update(self._compute(index, values))
        if missing := [tensor.name for tensor in self._description.outputs if tensor.name not in values]:
            raise ModelError(f"{self._path} does not match the model: it has no output {missing[0]!r}.")
        return [values[tensor.name] for tensor in self._description.outputs]

    def _call(self, node: Any, values: dict[str, Array], declared: Mapping[str, tuple[int, ...]]) -> list[Array]:
        try:
            return self.nodes[node.output[0]].compute([values[name] for name in node.input if name], declared)
        except Refused:
            for name in set(node.output) - declared.keys():
                warnings.warn(
                    f"{node.op_type} failed. The mock took its output {name!r} to have its first input's shape. "
                    f"If it has another, state that in the value_info of {self._path}.",
                    MockWarning,
                    stacklevel=2,
                )
            raise

    def _typed(self, name: str, array: Array) -> Array:
        from onnx import helper

        kind = self._types[name].elem_type if name in self._types else 0
        return array.astype(helper.tensor_dtype_to_np_dtype(kind), copy=False) if kind else array

    def _declared_shapes(self, values: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
        sizes = {
            dim.dim_param: size
            for tensor in self._description.inputs
            for dim, size in zip(self._types[tensor.name].shape.dim, values[tensor.name].shape)
        }
        shapes = {
            name: tuple(sizes.get(dim.dim_param, 0) if dim.dim_param else dim.dim_value for dim in kind.shape.dim)
            for name, kind in self._types.items()
        }
        return {name: shape for name, shape in shapes.items() if shape and all(shape)}

    def _compute(self, index: int, values: Mapping[str, Array]) -> dict[str, Array]:
        nodes = self._stretches[index]
        feed = {name: values[name] for name in _inputs(nodes) if name in values and name not in self._weights}
        needed = {tensor.name for tensor in self._description.outputs}
        needed.update(name for later in self._stretches[index + 1 :] for name in _inputs(later))
        outputs = [name for node in nodes for name in node.output if name in needed]
        if not outputs:
            return {}
        try:
            if index not in self._sessions:
                self._sessions[index] = self._open(nodes, feed, outputs)
            return dict(zip(outputs, self._sessions[index].run(outputs, feed)))
        except Exception as error:  # onnxruntime's errors share no base class
            raise ModelError(f"onnxruntime failed on {self._path}: {error}. Check the inputs and the graph.") from error

    def _open(self, nodes: list[Any], feed: Mapping[str, Array], outputs: list[str]) -> Any:
        import onnxruntime
        from onnx import helper

        types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in feed.items()}
        used = set(_inputs(nodes))
        graph = helper.make_graph(
            nodes,
            "stretch",
            [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [tensor for tensor in self._model.graph.initializer if tensor.name in used],
        )
        model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1  # or each stretch has a pool of threads
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _is_custom(node: Any) -> bool:
    return bool(node.op_type.startswith(PREFIX))


def _stretch_key(node: Any) -> str | None:
    """Each custom node is a stretch of its own."""
    return node.output[0] if _is_custom(node) else None


def _inputs(nodes: Sequence[Any]) -> Iterator[str]:
    """With those of their subgraphs."""
    for node in nodes:
        yield from filter(None, node.input)
        for attribute in node.attribute:
            yield from _inputs(attribute.g.node)
