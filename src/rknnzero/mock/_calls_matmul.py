"""The C functions of matrix multiplication."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from rknnzero_sys import constants as c
from rknnzero_sys import ffi, parse_version

from .._base.arrays import Array
from .._errors import UnsupportedError
from ._calls_matmul_rules import NATIVE, NORMAL, Matrix, Product, Version, plan
from ._context import Context
from ._memory import bytes_at
from ._misuse import Refused, bad_argument, bad_state
from ._model import Model
from ._socs import SOCS, Soc
from ._span import Span
from ._state import State, c_function, required
from ._tensor import Signature

_INFO, _ATTRS, _SHAPES = "rknn_matmul_info *", "rknn_matmul_io_attr *", "rknn_matmul_shape *"


class _Bound(NamedTuple):
    span: Span
    copy: Array | None  # What the runtime repacked at the bind, and goes on using.


class Matmul(Context):
    """A context with no model, so that the memory calls take its handle."""

    def __init__(self, soc: Soc, products: list[Product], b_quant_type: int, *, dynamic: bool) -> None:
        description = SimpleNamespace(dynamic=False, batch_size=1)
        no_model = SimpleNamespace(path=None, soc=soc, description=description, signatures=[Signature((), ())])
        super().__init__(cast(Model, no_model), 0)
        self.products = products
        self.dynamic = dynamic
        self.product = None if dynamic else products[0]
        self.b_quant_type = b_quant_type  # As 2.1.0 numbers them.
        self.bound: dict[str, _Bound] = {}
        self.quantization = {name: (np.ones(1), np.zeros(1)) for name in "ABC"}

    def run(self, *_: Any) -> None:
        raise bad_state("This handle is a matrix product's. Use rknn_matmul_run.")

    def matrix(self, name: Any) -> Matrix:
        if self.product is None:
            raise bad_state("This product has no shape yet. Call rknn_matmul_set_dynamic_shape.")
        for matrix in self.product:
            if matrix.name.encode() == ffi.string(name):
                return matrix
        raise Refused(c.RKNN_ERR_FAIL)

    def multiply(self) -> None:
        if self.product is None or len(self.bound) < 3:
            raise bad_state("Bind A, B and C with rknn_matmul_set_io_mem first, and again after a change of shape.")
        a, b, result = self.product
        with np.errstate(all="ignore"):
            if result.element in ("int16", "int32"):
                values = (self._read(a) @ self._read(b)).astype(np.int64)
            else:
                values = self._real(a) @ self._real(b)
            if result.element == "int8":
                scale, zero_point = self.quantization["C"]
                values = np.clip(np.rint(values / scale) + zero_point, -128, 127)
            self.bound["C"].span.npu_write(result.pack(values), "matrix C")
        self.bound["C"].span.runtime_invalidate(result.size, "matrix C")
        self.runs += 1

    def _read(self, matrix: Matrix) -> Array:
        span, copy = self.bound[matrix.name]
        if matrix.name == "A":  # B is flushed only when it is bound.
            span.runtime_flush(matrix.size, "matrix A")
        data = span.npu_read(matrix.size, f"matrix {matrix.name}") if copy is None else copy
        return matrix.read(data).astype(np.float64)

    def _real(self, matrix: Matrix) -> Array:
        scale, zero_point = self.quantization[matrix.name]
        return self._read(matrix) if matrix.element == "float16" else (self._read(matrix) - zero_point) * scale


def _version(state: State) -> Version:
    return parse_version(state.version)


def _soc(state: State) -> Soc:
    return state.soc or SOCS["rk3588"]


def _matmul(state: State, handle: int) -> Matmul:
    context = state.context(handle)
    if not isinstance(context, Matmul):
        raise bad_state("This handle is a model's. Use one from rknn_matmul_create.")
    if context.running.locked():
        raise bad_state("The product is running on another thread. Hold a lock around its calls.")
    return context


def _switches(state: State, info: Any) -> tuple[int, int, int]:
    """The layout of B, that of A and C, and how B is quantised, as this version reads the struct."""
    if _version(state) < (2, 0, 0):
        words = ffi.cast("int32_t *", info)
        return int(words[4] != 0), int(words[5] != 0), c.RKNN_QUANT_TYPE_PER_LAYER_SYM
    known = range(6) if _version(state) >= (2, 1, 0) else (0, c.RKNN_QUANT_TYPE_PER_CHANNEL_SYM)
    if not 0 <= info.B_quant_type < len(known):
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    if known[info.B_quant_type] >= c.RKNN_QUANT_TYPE_PER_GROUP_SYM:
        raise UnsupportedError("The mock has no per-group scales, because their order is undocumented.")
    return info.B_layout, info.AC_layout, known[info.B_quant_type]


def _create(state: State, result: Any, info: Any, shapes: list[Any], attrs: Any, *, dynamic: bool) -> None:
    required(result)
    b_layout, ac_layout, b_quant_type = _switches(state, required(info))
    soc, version = _soc(state), _version(state)
    products = [plan(soc.platform, version, info.type, (s.M, s.K, s.N), b_layout, ac_layout) for s in shapes]
    for product, attr in zip(products, required(attrs)[0 : len(products)]):
        for matrix in product:
            matrix.fill(getattr(attr, matrix.name))
    context = Matmul(soc, products, b_quant_type, dynamic=dynamic)
    state.contexts[context.handle] = context
    result[0] = context.handle


@c_function("rknn_context *", _INFO, _ATTRS)
def rknn_matmul_create(state: State, result: Any, info: Any, attr: Any) -> None:
    _create(state, result, info, [info], attr, dynamic=False)


@c_function("rknn_context *", _INFO, "int", _SHAPES, _ATTRS)
def rknn_matmul_create_dynamic_shape(state: State, result: Any, info: Any, count: int, shapes: Any, attrs: Any) -> None:
    if count < 1:
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    _create(state, result, info, list(required(shapes)[0:count]), attrs, dynamic=True)


@c_function("rknn_context *", _INFO, "int", _SHAPES, _ATTRS)
def rknn_matmul_create_dyn_shape(state: State, *arguments: Any) -> None:
    rknn_matmul_create_dynamic_shape(state, *arguments)


@c_function("rknn_context", _SHAPES)
def rknn_matmul_set_dynamic_shape(state: State, handle: int, shape: Any) -> None:
    context = _matmul(state, handle)
    wanted = (required(shape).M, shape.K, shape.N)
    listed = [product for product in context.products if (product.a.rows, product.b.rows, product.b.columns) == wanted]
    if not (context.dynamic and listed):
        raise Refused(c.RKNN_ERR_FAIL)
    context.product = listed[0]
    context.bound.clear()


@c_function("rknn_context", "rknn_tensor_mem *", "rknn_matmul_tensor_attr *")
def rknn_matmul_set_io_mem(state: State, handle: int, mem: Any, attr: Any) -> None:
    context = _matmul(state, handle)
    matrix = context.matrix(required(attr).name)
    span = state.memory.attach(handle, mem)
    extent = matrix.size, f"matrix {matrix.name}"
    repacked = matrix.layout != NATIVE and matrix.name in ("B" if state.quirks.uses_a_in_place else "AB")
    if not repacked:
        span.runtime_flush(*extent)
    context.bound[matrix.name] = _Bound(span, span.cpu_view(*extent).copy() if repacked else None)


@c_function("rknn_context", "rknn_core_mask")
def rknn_matmul_set_core_mask(state: State, handle: int, mask: int) -> None:
    context = _matmul(state, handle)
    if mask not in _soc(state).core_masks or mask & (mask - 1):
        context.core_mask = c.RKNN_NPU_CORE_AUTO
        raise Refused(c.RKNN_ERR_FAIL)
    context.core_mask = mask


@c_function("rknn_context", "rknn_quant_params *")
def rknn_matmul_set_quant_params(state: State, handle: int, params: Any) -> None:
    context = _matmul(state, handle)
    name = ffi.string(required(params).name).decode(errors="replace")
    if name not in context.quantization:
        raise Refused(c.RKNN_ERR_FAIL)
    per_channel = name == "B" and context.b_quant_type >= c.RKNN_QUANT_TYPE_PER_CHANNEL_SYM
    count = context.products[0].b.columns if per_channel else 1
    if params.scale_len != count or params.zp_len != count:
        raise bad_argument(f"Matrix {name} takes {count} scales and as many zero points. Check B_quant_type.")
    zero_points = np.array(list(required(params.zp)[0:count]))
    if name == "B" and zero_points.any() and context.b_quant_type % 2 == 0:
        raise bad_argument("B is symmetric, so its zero points must be 0. Set an asymmetric B_quant_type.")
    context.quantization[name] = np.array(list(required(params.scale)[0:count])), zero_points


@c_function("rknn_context", "rknn_quant_params *", "float *")
def rknn_matmul_get_quant_params(state: State, handle: int, params: Any, scale: Any) -> None:
    _matmul(state, handle)
    raise UnsupportedError("The mock cannot give B's normalised scale, because how it is derived is undocumented.")


@c_function("rknn_context", locked=False)
def rknn_matmul_run(state: State, handle: int) -> None:
    with state.lock:
        context = _matmul(state, handle)
        context.running.acquire()
    try:
        with state.cores.job(context.core_mask, _soc(state).cores):
            context.multiply()
    finally:
        context.running.release()


@c_function("rknn_context")
def rknn_matmul_destroy(state: State, handle: int) -> None:
    _matmul(state, handle).destroyed = True
    del state.contexts[handle]
    state.memory.release_context(handle)


@c_function("void *", "void *", "int", "int", _INFO)
def rknn_B_normal_layout_to_native_layout(state: State, normal: Any, native: Any, k: int, n: int, info: Any) -> None:
    if _version(state) < (2, 1, 0):
        raise bad_argument("This version's repack takes seven arguments, with the tile and the type in place of info.")
    platform, kind = _soc(state).platform, required(info).type
    given, packed = (plan(platform, _version(state), kind, (1, k, n), at, NORMAL).b for at in (NORMAL, NATIVE))
    bytes_at(required(native), packed.size)[:] = packed.pack(given.read(bytes_at(required(normal), given.size)))
