"""A context's custom operators: which may be registered, and getting their errors back across the runtime."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Mapping
from typing import Any, Callable

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._backend import Runtime
from .._errors import DeviceError, Error, InputError, UnsupportedError
from .._formats.description import ModelDescription
from .._runtime.calls import require
from .._runtime.context import Context, text
from .operator_functions import FunctionOperator, node_name
from .options import Operator, Options

_PREFIX = "cst"
_CALLBACK = "int (*)(rknn_custom_op_context *, rknn_custom_op_tensor *, uint32_t, rknn_custom_op_tensor *, uint32_t)"
_UNWRITTEN = 0x7FD1CE55  # as a float32, a NaN that no arithmetic makes


def check_operators(model: ModelDescription, options: Options, runtime: Runtime) -> None:
    """Before the runtime sees the model."""
    given = options.operators or {}
    for name in (*model.custom_ops, *given):
        if not name.startswith(_PREFIX):
            raise UnsupportedError(
                f"a custom operator's name must start with {_PREFIX!r}: the runtime crashes on others, such as "
                f"{name!r}, and on replacing a standard operator. Rename the nodes, and compile the model again"
            )
    require(runtime, "rknn_register_custom_ops", f"the custom operator {', '.join(model.custom_ops or given)}")
    if missing := [name for name in model.custom_ops if name not in given]:
        raise UnsupportedError(
            f"the model needs the custom operator {', '.join(missing)}. Pass operators={{{missing[0]!r}: function}}"
        )
    # Some files list none, and then only the runtime can tell.
    if model.custom_ops and (extra := [name for name in given if name not in model.custom_ops]):
        raise InputError(f"the model has no operator {extra[0]!r}. Its custom ones are {', '.join(model.custom_ops)}")
    if model.batch_size > 1 or options.weights_from is not None:
        raise UnsupportedError(
            "a context with custom operators gives zeros once it is duplicated, so they go with neither "
            "rknn_batch_size nor weights_from"
        )


class Operators:
    """Registered with one context, which keeps them. They are called on the thread that runs it."""

    def __init__(self, given: Mapping[str, Operator], context: Context) -> None:
        self._errors: list[BaseException] = []
        self._callbacks: list[Any] = []
        table = ffi.new("rknn_custom_op[]", len(given))
        for index, (name, operator) in enumerate(given.items()):
            if callable(operator):
                if len(name.encode()) >= len(table[index].op_type):
                    raise InputError(f"an operator's name has at most {len(table[index].op_type) - 1} bytes")
                table[index] = {"version": 1, "target": c.RKNN_TARGET_TYPE_CPU, "op_type": name.encode()}
                self._watch(table[index], name, None, FunctionOperator(name, operator, context.runtime))
            else:
                table[index] = plugin = _plugin(name, operator, context.runtime)
                if plugin.target == c.RKNN_TARGET_TYPE_CPU:
                    self._watch(table[index], name, plugin.init, plugin.compute)
        context.needs += [self, table]
        try:  # all at once, since it reports failure while any of the model's is missing
            register = functools.partial(context.call, "rknn_register_custom_ops", table, len(table))
            self.raising(register)
        except Error as error:
            if error.call != "rknn_register_custom_ops" or error.code != c.RKNN_ERR_FAIL:
                raise
            raise InputError(
                f"the model's custom operators are not {', '.join(given)}. The runtime's own message is on stderr",
                call=error.call,
                code=error.code,
            ) from None

    def raising(self, call: Callable[[], Any]) -> Any:
        """Call the runtime, and raise what an operator raised meanwhile, whatever the runtime made of that."""
        self._errors.clear()
        try:
            return call()
        finally:
            if self._errors:
                raise self._errors.pop()

    def _watch(self, entry: Any, name: str, init: Any, compute: Any) -> None:
        """Runtime 1.6.0 leaves a node's constant inputs unwritten. A mark that is still there at a run shows them."""
        # What stands against every run. The runtime ignores the result of `init`, and a mark lasts for one run.
        lasting: list[Callable[[], Error]] = []

        def start(context: Any, inputs: Any, count: int, *outputs: Any) -> int:
            if init and (code := init(context, inputs, count, *outputs)):
                lasting.append(lambda: DeviceError(f"the init of operator {name} returned {code}", code=code))
                raise lasting[0]()
            for k in range(count):
                if first := _first_word(inputs[k]):
                    first[0] = _UNWRITTEN
            return 0

        def run(context: Any, inputs: Any, count: int, *outputs: Any) -> int:
            for k in range(0 if lasting else count):
                if (first := _first_word(inputs[k])) and first[0] == _UNWRITTEN:
                    lasting.append(functools.partial(_unwritten, name, node_name(inputs[k])))
            if lasting:
                raise lasting[0]()
            if self._errors:
                return -1
            if code := compute(context, inputs, count, *outputs):
                raise DeviceError(f"operator {name} returned {code}", code=code)
            return 0

        callbacks = [ffi.callback(_CALLBACK, each, error=-1, onerror=self._note) for each in (start, run)]
        self._callbacks += callbacks
        entry.init, entry.compute = callbacks

    def _note(self, kind: object, error: BaseException, traceback: Any) -> None:
        if not self._errors:
            self._errors.append(error.with_traceback(traceback))


def _unwritten(operator: str, tensor: str) -> Error:
    return UnsupportedError(
        f"the runtime does not give operator {operator} its input {tensor!r}, as happens to constants. "
        "Make it an attribute or an input of the model, or keep it in the function"
    )


def _first_word(tensor: Any) -> Any:
    memory = tensor.mem
    if not memory.virt_addr or memory.size < 4:
        return None
    return ffi.cast("uint32_t *", ffi.cast("char *", memory.virt_addr) + memory.offset)


def _plugin(name: str, path: str | os.PathLike[str], runtime: Runtime) -> Any:
    """The `rknn_custom_op` of one of the vendor's kind of plugin libraries, which stays loaded."""
    path = os.path.abspath(path)
    try:
        try:
            library = ctypes.CDLL(path)
        except OSError:  # it may call the runtime without being linked to it
            with contextlib.suppress(OSError):
                ctypes.CDLL(runtime.path, os.RTLD_GLOBAL | os.RTLD_NOLOAD)
            library = ctypes.CDLL(path)
        getter = library.get_rknn_custom_op
    except (OSError, AttributeError, ValueError) as error:
        raise InputError(f"the plugin for operator {name} cannot be used: {error}") from None
    getter.restype = ctypes.c_void_p
    plugin = ffi.cast("rknn_custom_op *", getter() or 0)
    if not plugin or not plugin.compute:
        raise InputError(f"{path} gives no operator that computes")
    if text(plugin.op_type) != name:
        raise InputError(f"{path} is the operator {text(plugin.op_type)!r}, not {name!r}")
    return plugin[0]
