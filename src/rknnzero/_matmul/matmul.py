"""Matrix products on the NPU, with no model."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base.arrays import Array, ArrayLike, DTypeLike
from .._base.checks import one_of, whole_number
from .._base.exit import close_at_exit
from .._base.guard import Guard, exclusive
from .._base.interrupts import uninterrupted
from .._board.soc import core_count
from .._errors import InputError, StateError
from .._handover.regions import chosen_allocator
from .._runtime.choice import BackendChoice, choose
from .._runtime.cores import core_mask
from .._tensors.feeding import as_array
from ..memory import Allocator
from .engine import Job, MatmulEngine
from .packing import check_b, convert, load_c, store_a
from .plan import Scales, b_quant_type, choose_types, plan_matmul, scales_of


class Matmul:
    """`a @ b` on the NPU, for a `b` of shape (K, N) that is packed once and used many times.

    Args:
        b: Floats become float16 and integers int8, unless `b_dtype` says otherwise.
        rows: The numbers of rows of A to prepare for. A call takes the smallest that fits, or the largest repeatedly.
        a_dtype, b_dtype, c_dtype: NumPy types or "int4". A follows B, and C is the widest type on offer.
        layout: That of A and C in the NPU's memory, "normal" or "native". Only `views` shows it.
        a_scale, b_scale, b_zero_point, c_scale: real = (stored - zero_point) * scale, where C is a float or int8.
            Those of B may have one entry for each column.
        core: The number of the NPU core to use. By default the driver picks one for each run.
        allocator: Where A, B and C live.
    """

    @uninterrupted
    def __init__(
        self,
        b: ArrayLike,
        *,
        rows: int | Iterable[int] = (1, 8, 64),
        a_dtype: DTypeLike | None = None,
        b_dtype: DTypeLike | None = None,
        c_dtype: DTypeLike | None = None,
        layout: str = "normal",
        a_scale: float | None = None,
        b_scale: ArrayLike | None = None,
        b_zero_point: ArrayLike | None = None,
        c_scale: float | None = None,
        core: int | None = None,
        allocator: Allocator | None = None,
        backend: BackendChoice = None,
    ) -> None:
        self._guard = Guard(calls_runtime=True)
        self._engine: MatmulEngine | None = None
        b = as_array(b, "B")
        if b.ndim != 2 or not b.size:
            raise InputError(f"B must be a matrix with at least one row and one column, not of shape {b.shape}")
        one_of("layout", layout, ("normal", "native"))
        chosen = choose(backend)
        types = choose_types(chosen, b.dtype, a_dtype, b_dtype, c_dtype)
        plan = self._plan = plan_matmul(chosen, types, b.shape, rows, native=layout == "native")
        b = check_b(b, plan)
        fixed_scales = {"A": scales_of(plan, "a", a_scale), "C": scales_of(plan, "c", c_scale)}
        self._b_scales = scales_of(plan, "b", b_scale, b_zero_point)
        core = None if core is None else whole_number("core", core)
        mask = core_mask(core, chosen.kernel, core_count(chosen.kernel.soc() or ""))
        quant_type = b_quant_type(plan, self._b_scales)
        if types.c == "int8" and c_scale is None:
            raise InputError("an int8 result needs c_scale: the largest product that you expect, divided by 127")
        with self._guard.lock:
            close_at_exit(self)
            engine = MatmulEngine(chosen, plan, chosen_allocator(allocator, chosen), mask, quant_type)
            for matrix, scales in fixed_scales.items():
                if scales:
                    engine.set_scales(matrix, scales)
            engine.set_b(b, self._b_scales)
            self._engine = engine
        self._guard.drain()

    @property
    def shape(self) -> tuple[int, int]:
        """That of B: (K, N)."""
        return self._plan.k, self._plan.n

    @property
    def rows(self) -> tuple[int, ...]:
        """The prepared numbers of rows, from the smallest."""
        return self._plan.rows

    @property
    def dtypes(self) -> tuple[str, str, str]:
        """The names of the types of A, B and C."""
        return tuple(self._plan.types)  # type: ignore[return-value]

    @property
    def closed(self) -> bool:
        return self._engine is None

    @exclusive
    def __call__(self, a: ArrayLike) -> Array:
        """A fresh array of shape (..., N), from one of shape (..., K)."""
        engine, plan = self._open(), self._plan
        a = as_array(a, "A")
        if a.shape[-1:] != (plan.k,):
            raise InputError(f"A must have the shape (..., {plan.k}) for a B of {self.shape}, and got {a.shape}")
        matrix = convert(a, plan.types.a, "A").reshape(-1, plan.k)
        most = plan.rows[-1]
        if len(matrix) > most and any(np.may_share_memory(matrix, v) for j in engine.jobs.values() for v in (j.a, j.c)):
            matrix = matrix.copy()  # it is one of our views, which the first run would change
        result = np.empty((len(matrix), plan.n), plan.types.c)
        for first in range(0, len(matrix), most):
            block = matrix[first : first + most]
            job = engine.jobs[next(rows for rows in plan.rows if rows >= len(block))]
            store_a(block, job.a, plan)
            engine.run(job)
            load_c(job.c, result[first : first + most], plan)
        return result.reshape(*a.shape[:-1], plan.n)

    @exclusive
    @uninterrupted
    def set_b(self, b: ArrayLike, *, b_scale: ArrayLike | None = None, b_zero_point: ArrayLike | None = None) -> None:
        """Replace B by one of the same shape. Without `b_scale`, its scales and zero points stay."""
        engine, plan, old = self._open(), self._plan, self._b_scales
        b = check_b(as_array(b, "B"), plan)
        new = scales_of(plan, "b", b_scale, b_zero_point)
        if new and b_quant_type(plan, new) != b_quant_type(plan, old):
            raise InputError(
                f"this Matmul was made with {_kind(old)}, and cannot change to {_kind(new)}. Make another one"
            )
        self._b_scales = new or old
        engine.set_b(b, self._b_scales)

    @exclusive
    def views(self, rows: int | None = None) -> tuple[Array, Array]:
        """The memory of A, to write, and of C, to read after `invoke`. `rows` defaults to the largest size."""
        job, plan = self._job(rows), self._plan
        if plan.native:
            return job.a[...], job.c[...]
        return job.a[:, : -(-plan.k // 2) if plan.types.a == "int4" else plan.k], job.c[:, : plan.n]

    @exclusive
    def invoke(self, rows: int | None = None) -> None:
        """Multiply what the A of `views(rows)` holds, into its C."""
        self._open().run(self._job(rows))

    def close(self) -> None:
        """Free the NPU's contexts and memory. Arrays from `views` keep theirs until they go."""
        self._guard.finish(functools.partial(setattr, self, "_engine", None))

    def __enter__(self) -> Matmul:
        self._open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise InputError("a Matmul cannot be pickled or copied. Make another one from B")

    def __repr__(self) -> str:
        return f"<Matmul {self._plan.types}, B {self.shape}, {'closed' if self.closed else f'rows {self.rows}'}>"

    def _open(self) -> MatmulEngine:
        self._guard.check_process()
        if self._engine is None:
            raise StateError("this Matmul is closed")
        return self._engine

    def _job(self, rows: int | None) -> Job:
        job = self._open().jobs.get(self.rows[-1] if rows is None else whole_number("rows", rows))
        if job is None:
            raise InputError(f"this Matmul is prepared for {self.rows} rows, not {rows}. List it in Matmul(rows=...)")
        return job


def _kind(scales: Scales | None) -> str:
    count = "a scale for each column" if scales and len(scales.scale) > 1 else "one scale"
    return f"{count} and {'' if scales and any(scales.zero_point) else 'no '}zero points"
