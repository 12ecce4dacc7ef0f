"""A Python function as a custom operator: its arguments, and the checks of what it returns."""

from __future__ import annotations

import inspect
import json
from collections.abc import Sequence
from typing import Any, Callable

import numpy as np

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._backend import Runtime
from .._base.arrays import Array
from .._errors import InputError, UnsupportedError
from .._formats.attr import DTYPES
from .._runtime.context import text


def node_values(tensor: Any) -> Array:
    """A view of the runtime's copy of an `rknn_custom_op_tensor`."""
    attr, memory = tensor.attr, tensor.mem
    shape = tuple(attr.dims[0 : min(attr.n_dims, c.RKNN_MAX_DIMS)])
    size = 4 * int(np.prod(shape))
    is_plain = attr.type == c.RKNN_TENSOR_FLOAT32 and attr.fmt in (c.RKNN_TENSOR_NCHW, c.RKNN_TENSOR_UNDEFINED)
    if not is_plain or not memory.virt_addr or size > memory.size:
        raise UnsupportedError(
            f"the runtime gives a custom operator {node_name(tensor)!r} in a form that is not known: type {attr.type}, "
            f"layout {attr.fmt} and shape {shape} in {memory.size} bytes"
        )
    start = ffi.cast("char *", memory.virt_addr) + memory.offset
    return np.frombuffer(ffi.buffer(start, size), np.float32).reshape(shape)


def node_name(tensor: Any) -> str:
    """The tensor's name in the graph."""
    return text(tensor.attr.name).removesuffix("_cst_temp")


class FunctionOperator:
    """Stands where a plugin's `compute` would."""

    def __init__(self, name: str, function: Callable[..., Any], runtime: Runtime) -> None:
        self._name, self._function, self._runtime = name, function, runtime
        self._parameters = _parameters(function)
        # By node. The runtime prints an error whenever it is asked for an attribute that a node lacks.
        self._attributes: dict[str, dict[str, Any]] = {}

    def __call__(self, context: Any, inputs: Any, input_count: int, outputs: Any, output_count: int) -> int:
        node = node_name(outputs[0])
        if node not in self._attributes:
            self._attributes[node] = self._read_attributes(context, input_count, node)
        # Copies, since the function may keep them.
        result = self._function(*(node_values(inputs[k]).copy() for k in range(input_count)), **self._attributes[node])
        is_several = isinstance(result, tuple) or (isinstance(result, list) and all(map(_is_array, result)))
        results = result if is_several else [result]
        if len(results) != output_count:
            raise InputError(f"operator {self._name} returned {len(results)} arrays, and its node has {output_count}")
        for k, value in enumerate(results):
            self._store(value, outputs[k])
        return 0

    def _store(self, value: Any, tensor: Any) -> None:
        target = node_values(tensor)
        wanted = f"operator {self._name} must return real numbers of shape {target.shape} for {node_name(tensor)!r}"
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{wanted}, and what it returned is no array: {error}") from error
        if np.ma.is_masked(value):
            raise InputError(f"{wanted}, and returned masked values. Fill them first")
        if array.dtype.kind not in "biuf" or array.shape != target.shape:
            given = f"{array.shape} {array.dtype}" if _is_array(value) else type(value).__name__
            raise InputError(f"{wanted}, and returned {given}")
        target[...] = array

    def _read_attributes(self, context: Any, input_count: int, node: str) -> dict[str, Any]:
        found = {}
        for position, parameter in enumerate(self._parameters):
            is_input = parameter.kind is parameter.POSITIONAL_OR_KEYWORD and position < input_count
            if is_input or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                continue
            attr = ffi.new("rknn_custom_op_attr *")
            self._runtime.rknn_custom_op_get_op_attr(context, parameter.name.encode(), attr)
            if attr.data:
                found[parameter.name] = _value(attr)
            elif parameter.default is parameter.empty:
                raise InputError(
                    f"operator {self._name} takes {parameter.name!r}, and the node that makes {node!r} has no such "
                    f"attribute, nor more than {input_count} input{'s' * (input_count != 1)}. Give it a default"
                )
        return found


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray)


def _parameters(function: Callable[..., Any]) -> Sequence[inspect.Parameter]:
    if isinstance(function, np.ufunc):  # `out`, `where` and the like are no attributes
        return ()
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a function in C may have no signature
        return ()


def _value(attr: Any) -> Any:
    """The runtime gives a list of one number as it gives the number."""
    dtype = DTYPES[attr.dtype]
    data = ffi.buffer(attr.data, attr.n_elems * dtype.itemsize)[:]
    if dtype == np.uint8:
        return _strings(data.decode(errors="replace"))
    numbers = np.frombuffer(data, dtype).tolist()
    return numbers[0] if len(numbers) == 1 else tuple(numbers)


def _strings(given: str) -> str | tuple[str, ...]:
    """Runtime 1.6.0 gives a string, or a list of them, as JSON. A later one may give a bare string."""
    if not given.startswith(('"', '["')):
        return given
    value = json.loads(given)
    return value if isinstance(value, str) else tuple(value)
