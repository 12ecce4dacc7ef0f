"""The C functions of custom operators."""

from typing import Any

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._errors import UnsupportedError
from ._misuse import bad_argument
from ._operators import PREFIX
from ._state import State, c_function, required


@c_function("rknn_context", "rknn_custom_op *", "uint32_t")
def rknn_register_custom_ops(state: State, handle: int, table: Any, count: int) -> None:
    model = state.idle_context(handle).model
    operators = {}
    for entry in required(table)[0:count]:
        name = ffi.string(entry.op_type).decode(errors="replace")
        if not name.startswith(PREFIX) or not entry.compute:
            raise bad_argument(f"The runtime crashes on {name!r}. An operator needs compute, and a name in {PREFIX!r}.")
        if entry.target != c.RKNN_TARGET_TYPE_CPU:
            raise UnsupportedError(f"The mock has no GPU for {name}. Give the operator as a function.")
        operators[name] = ffi.new("rknn_custom_op *", entry)
    model.register(operators)


@c_function("rknn_custom_op_context *", "char *", "rknn_custom_op_attr *", locked=False)
def rknn_custom_op_get_op_attr(state: State, context: Any, name: Any, attr: Any) -> None:
    node = ffi.from_handle(ffi.cast("void *", required(context).internal_ctx))
    required(attr).data, attr.n_elems = ffi.NULL, 0
    if (found := node.attributes.get(ffi.string(ffi.cast("char *", name)).decode())) and found[1].size:
        attr.dtype, attr.n_elems, attr.data = found[0], found[1].size, ffi.cast("void *", found[1].ctypes.data)
