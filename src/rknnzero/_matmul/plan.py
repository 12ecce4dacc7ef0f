"""What an SoC and a runtime's version allow of a matrix product, worked out before the runtime sees it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from rknnzero_sys import constants as c

from .._backend import Backend
from .._base.checks import round_up, whole_number
from .._board.soc import family
from .._errors import InputError, UnsupportedError
from .._runtime.calls import require
from .._runtime.traits import MatmulRules, matmul_rules

BITS = {"int4": 4, "int8": 8, "int16": 16, "float16": 16, "int32": 32, "float32": 32}
MOST_ROWS = 1024
_MOST_SIZES = 32


class Types(NamedTuple):
    a: str
    b: str
    c: str

    @property
    def constant(self) -> str:
        return f"RKNN_{self.a}_MM_{self.b}_TO_{self.c}".upper()

    def __str__(self) -> str:
        return f"{self.a} x {self.b} -> {self.c}"


# Of those with the same A and B, the first is the default.
_EVERYWHERE = (Types("float16", "float16", "float32"), Types("int8", "int8", "int32"))
_TYPES = {
    "rk3588": (
        *_EVERYWHERE,
        Types("float16", "float16", "float16"),
        Types("int8", "int8", "float32"),
        Types("int8", "int8", "int8"),
        Types("int4", "int4", "int16"),
    ),
    "rk3576": (
        *_EVERYWHERE,
        Types("float16", "float16", "float16"),
        Types("float16", "int8", "float32"),
        Types("float16", "int4", "float32"),
        Types("float16", "int4", "float16"),
        Types("int8", "int4", "int32"),
    ),
}


class MatmulPlan(NamedTuple):
    types: Types
    k: int
    n: int
    padded_k: int
    padded_n: int
    rows: tuple[int, ...]
    native: bool  # the layout of A and C
    packer: str  # who puts B in the native layout: "library", "function" or the runtime at each "bind"
    rules: MatmulRules


def plan_matmul(backend: Backend, types: Types, shape: tuple[int, ...], rows: Any, *, native: bool) -> MatmulPlan:
    rules = matmul_rules(backend.runtime)
    k, n = shape
    most_k = rules.most_k or 32768 // BITS[types.a]
    if k > most_k:
        raise UnsupportedError(
            f"{backend.runtime.path} multiplies {types.a} over at most {most_k} rows of B, and this one has {k}. "
            "Cut B into blocks of rows, make a Matmul of each, and add their results"
        )
    if n > (most_n := 8192 if types.b == "int4" else 4096):
        raise UnsupportedError(
            f"a B of {types.b} may have at most {most_n} columns, and this one has {n}. "
            "Cut it into blocks of columns, make a Matmul of each, and join their results"
        )
    small_tiles = family(backend.kernel.soc() or "") in ("rk3566", "rk3562") and rules.small_tiles
    n_multiple = 64 if types.b == "int4" else 16 if small_tiles else 32
    # Accounts disagree on the order of a native int4, and a long B is packed in pieces: the runtime does those.
    packer = "function" if rules.packs_b else "library" if types.a == types.b != "int4" and k <= 4096 else "bind"
    return MatmulPlan(types, k, n, round_up(k, 32), round_up(n, n_multiple), _sizes(rows), native, packer, rules)


def choose_types(backend: Backend, given: np.dtype[Any], a_dtype: Any, b_dtype: Any, c_dtype: Any) -> Types:
    """`given` is the type of the array that came as B."""
    require(backend.runtime, "rknn_matmul_create", "Matmul")
    b = _name("b_dtype", b_dtype) or ("float16" if given.kind == "f" else "int8")
    a, result = _name("a_dtype", a_dtype) or b, _name("c_dtype", c_dtype)
    soc = backend.kernel.soc()
    listed = _TYPES.get(family(soc or ""), _EVERYWHERE)
    for types in listed:
        if (types.a, types.b) == (a, b) and result in (None, types.c):
            if types not in _EVERYWHERE:  # runtimes took these two before the SDK had constants for them
                require(backend.runtime, types.constant, str(types))
            return types
    wanted = Types(a, b, result or "any type")
    remedy = (
        "" if soc else ". Other types need a known SoC: give a MockRuntime its `soc`, or a container the device tree"
    )
    raise UnsupportedError(
        f"an {soc or 'unknown SoC'} does not multiply {wanted}. It has {', '.join(map(str, listed))}{remedy}"
    )


class Scales(NamedTuple):
    """real = (stored - zero_point) * scale, with one entry, or one for each padded column of B."""

    scale: list[float]
    zero_point: list[int]


def scales_of(plan: MatmulPlan, matrix: str, scale: Any, zero_point: Any = None) -> Scales | None:
    option, element = f"{matrix}_scale", getattr(plan.types, matrix)
    if scale is None:
        if zero_point is not None:
            raise InputError(f"b_zero_point needs {option}")
        return None
    if element.startswith("float") or plan.types.c in ("int16", "int32"):
        raise InputError(
            f"{option} has no effect on {plan.types}. Scales apply to integer matrices, when c_dtype is a float or int8"
        )
    shapes: list[tuple[int, ...]] = [(), (plan.n,)] if matrix == "b" else [()]
    scales = _numbers(option, scale, shapes, "fiu")
    zero_points = _numbers("b_zero_point", 0 if zero_point is None else zero_point, shapes, "iu")
    if not ((scales >= np.finfo(np.float32).tiny) & (scales <= np.finfo(np.float32).max)).all():
        raise InputError(f"{option} must be positive, and finite as a float32")
    limit = 1 << (BITS[element] - 1)
    if ((zero_points < -limit) | (zero_points >= limit)).any():
        raise InputError(f"b_zero_point must be from {-limit} to {limit - 1}")
    if not scales.ndim and not zero_points.ndim:
        return Scales([float(scales)], [int(zero_points)])
    padding = plan.padded_n - plan.n
    scales, zero_points = np.broadcast_arrays(scales, zero_points)
    return Scales(scales.tolist() + [1.0] * padding, zero_points.tolist() + [0] * padding)


def b_quant_type(plan: MatmulPlan, scales: Scales | None) -> int:
    per_channel, asymmetric = bool(scales and len(scales.scale) > 1), bool(scales and any(scales.zero_point))
    if plan.rules.zero_points:
        name = f"RKNN_QUANT_TYPE_PER_{'CHANNEL' if per_channel else 'LAYER'}_{'ASYM' if asymmetric else 'SYM'}"
        return int(getattr(c, name))
    if asymmetric:
        raise UnsupportedError("b_zero_point needs librknnrt 2.1.0 or later. Update it, or quantise B symmetrically")
    return int(per_channel)  # before 2.1.0 the only types were per layer (0) and per channel (1)


def _numbers(option: str, value: Any, shapes: list[tuple[int, ...]], kinds: str) -> np.ndarray[Any, Any]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in kinds or array.shape not in shapes:
        each = f", or one for each of B's {shapes[1][0]} columns" if shapes[1:] else ""
        raise InputError(f"{option} must be one {'number' if 'f' in kinds else 'integer'}{each}")
    return array.astype(np.float64) if "f" in kinds else array


def _name(option: str, dtype: Any) -> str | None:
    if dtype is None or (isinstance(dtype, str) and dtype == "int4"):
        return dtype
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        raise InputError(f"{option} must be a dtype or 'int4', not {dtype!r}") from None


def _sizes(rows: Any) -> tuple[int, ...]:
    listed: Iterable[Any] = rows if np.iterable(rows) else [rows]
    sizes = sorted({whole_number("rows", count, 1, MOST_ROWS) for count in listed})
    if not 1 <= len(sizes) <= _MOST_SIZES:
        raise InputError(f"rows must list from 1 to {_MOST_SIZES} sizes, not {len(sizes)}")
    return tuple(sizes)
