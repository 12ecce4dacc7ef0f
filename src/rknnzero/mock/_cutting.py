"""Cutting an ONNX graph where the toolkit's `load_onnx(inputs=, outputs=)` did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import UnsupportedError
from .._formats.description import TensorDescription


def cut(path: str, inputs: Sequence[TensorDescription], outputs: Sequence[TensorDescription]) -> bytes:
    """The part of a graph between these tensors. Shapes that it does not state are left to the run."""
    try:
        import onnx
    except ImportError as error:
        raise UnsupportedError(
            f"The model was compiled from a part of {path}, and the mock needs the onnx package to cut it there. "
            "Install the `mock` extra: pip install 'rknnzero[mock]'."
        ) from error
    model = onnx.load(path)
    graph = model.graph
    given, needed, kept = {tensor.name for tensor in inputs}, {tensor.name for tensor in outputs}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output) - given:
            # One output of a Split may be an input now, while the model still needs another.
            node.output[:] = [f"{name} (cut off)" if name in given else name for name in node.output]
            kept.append(node)
            needed |= _names_read(node)
    ends = {value.name: value for value in (*graph.input, *graph.output)}
    old_inputs = [value for value in graph.input if value.name in needed | given]
    new_inputs = [
        onnx.helper.make_tensor_value_info(
            tensor.name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.source_dtype or "float32")), None
        )
        for tensor in inputs
        if tensor.name not in {value.name for value in old_inputs}
    ]
    new_outputs = [ends.get(tensor.name) or onnx.ValueInfoProto(name=tensor.name) for tensor in outputs]
    weights = [weight for weight in graph.initializer if weight.name in needed - given]
    part = onnx.helper.make_graph(kept[::-1], graph.name, old_inputs + new_inputs, new_outputs, weights)
    part.sparse_initializer.extend(graph.sparse_initializer)
    graph.CopyFrom(part)
    return bytes(model.SerializeToString())


def _names_read(node: Any) -> set[str]:
    """The branches of an If or the body of a Loop may read any tensor around them."""
    inner = [each for attribute in node.attribute for each in attribute.g.node]
    return set(node.input).union(*map(_names_read, inner))
