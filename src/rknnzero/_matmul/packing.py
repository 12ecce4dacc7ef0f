"""From matrices as people have them to the bytes that the NPU reads, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.arrays import Array
from .._errors import InputError
from .plan import BITS, MatmulPlan


def storage_dtype(element: str) -> np.dtype[Any]:
    return np.dtype("uint8" if element == "int4" else element)


def convert(array: Array, element: str, name: str) -> Array:
    """Floats are rounded. Nothing else may change. An int4 comes back as an int8."""
    dtype = np.dtype("int8" if element == "int4" else element)
    if array.dtype == dtype and element != "int4":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if dtype.kind == "f":
            changed, advice = np.isinf(converted) & np.isfinite(array), "Scale the matrix down"
        else:
            limit = 1 << (BITS[element] - 1)
            changed = (converted != array) | (converted < -limit) | (converted > limit - 1)
            advice = f"Quantise it to whole numbers from {-limit} to {limit - 1}, or multiply floats"
    if changed.any():
        raise InputError(f"{name} is {element}, which cannot hold the value {array[changed][0]}. {advice}")
    return converted


def check_b(b: Array, plan: MatmulPlan) -> Array:
    if b.shape != (plan.k, plan.n):
        raise InputError(f"B must keep its shape {(plan.k, plan.n)}, and got {b.shape}. Make another Matmul for it")
    b = convert(b, plan.types.b, "B")
    if plan.types.c == "int16" and (most := 8 * int(np.abs(b).sum(axis=0, dtype=np.int64).max())) >= 1 << 15:
        raise InputError(
            f"a product with this B can reach {most}, which its int16 result cannot hold. "
            "Cut B into blocks of rows, make a Matmul of each, and add their results as int32"
        )
    return b


def padded(matrix: Array, rows: int, columns: int, element: str) -> Array:
    """The normal layout: rows in order, filled up with zeros, and two int4 to a byte with the first in the low bits."""
    if matrix.shape != (rows, columns):
        whole = np.zeros((rows, columns), matrix.dtype)
        whole[: matrix.shape[0], : matrix.shape[1]] = matrix
        matrix = whole
    if element == "int4":
        nibbles = matrix.astype(np.uint8) & 15
        return np.asarray(nibbles[:, 0::2] | nibbles[:, 1::2] << 4)
    return matrix


def store_native_b(b: Array, target: Array) -> None:
    """`target` is [N / n, K / k, n, k]."""
    across, down, n, k = target.shape
    target[...] = b.reshape(down, k, across, n).transpose(2, 0, 3, 1)


def store_a(a: Array, target: Array, plan: MatmulPlan) -> None:
    """Fill the first rows. Later ones keep what they had: they reach only rows of C that nobody reads."""
    count = len(a)
    if plan.native:
        groups, _, group = target.shape
        target[:, :count] = padded(a, count, plan.padded_k, plan.types.a).reshape(count, groups, group).swapaxes(0, 1)
    elif plan.types.a == "int4":
        target[:count] = padded(a, count, plan.padded_k, "int4")
    else:
        target[:count, : plan.k] = a


def load_c(stored: Array, target: Array, plan: MatmulPlan) -> None:
    count = len(target)
    rows = stored[:, :count].swapaxes(0, 1).reshape(count, -1) if plan.native else stored[:count]
    target[...] = rows[:, : plan.n]
