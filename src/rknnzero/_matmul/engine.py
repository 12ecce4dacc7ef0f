"""The contexts and the memory behind a `Matmul`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._backend import Backend
from .._base.arrays import Array
from .._errors import StateError, UnsupportedError
from .._handover.caches import Caches, Range, Step, is_safe_for_tensors
from .._handover.descriptors import lasting_descriptor
from .._handover.regions import borrow_region
from .._runtime.calls import call
from .._runtime.context import Context
from .._runtime.traits import traits_of
from ..memory import Allocator
from ..memory._buffer import Buffer, mapping_of
from ..memory._runtime_memory import RuntimeMemory
from .packing import padded, storage_dtype, store_native_b
from .plan import BITS, MatmulPlan, Scales


class Job(NamedTuple):
    """The product for one number of rows. All jobs share one B."""

    context: Context
    shape: Any  # what selects it in a context with dynamic shapes, else None
    binds: dict[str, tuple[Any, Any]]  # by matrix: its descriptor and its attr
    a: Array
    c: Array
    before: list[Step]
    after: list[Step]


class MatmulEngine:
    """Used under its owner's lock. Dropping it frees everything: each context holds the memory that it has bound."""

    def __init__(
        self, backend: Backend, plan: MatmulPlan, allocator: Allocator | None, core_mask: int, b_quant_type: int
    ) -> None:
        allocator = RuntimeMemory(backend=backend) if allocator is None else allocator
        self._backend, self._plan = backend, plan
        self._caches = Caches(backend.kernel, traits_of(backend.runtime.version))
        self._bound: dict[Context, Job] = {}
        self._has_b = False
        # One zeroed struct suits every version, as long as the quantisation types stay 0 before 2.0.0b0.
        self._info = ffi.new("rknn_matmul_info *", {"M": plan.rows[-1], "K": plan.padded_k, "N": plan.padded_n})
        self._info.type, self._info.B_quant_type = getattr(c, plan.types.constant), b_quant_type
        self._info.B_layout, self._info.AC_layout = int(plan.packer != "bind"), int(plan.native)
        self._attrs = ffi.new("rknn_matmul_io_attr[]", len(plan.rows))
        contexts, shapes = self._create()
        for rows, attrs in zip(plan.rows, self._attrs):
            _check_attrs(plan, rows, attrs)
        self._contexts = list(dict.fromkeys(contexts))
        self._b = self._allocate(allocator, max(attrs.B.size for attrs in self._attrs))
        self._flush_b = self._caches.steps([Range.of(self._b, self._b.size)])
        b_memory = {context: lasting_descriptor(context, self._b) for context in self._contexts}
        self.jobs = {
            rows: self._job(allocator, context, shape, attrs, b_memory[context])
            for rows, context, shape, attrs in zip(plan.rows, contexts, shapes, self._attrs)
        }
        for context in self._contexts if core_mask else ():
            context.call("rknn_matmul_set_core_mask", core_mask)

    def set_scales(self, matrix: str, scales: Scales) -> None:
        scale, zero_point = ffi.new("float[]", scales.scale), ffi.new("int32_t[]", scales.zero_point)
        name = ffi.string(getattr(self._attrs[0], matrix).name)
        params = ffi.new("rknn_quant_params *", (name, scale, len(scale), zero_point, len(zero_point)))
        for context in self._contexts:
            context.call("rknn_matmul_set_quant_params", params, doing=f"for {matrix}")

    def set_b(self, b: Array, scales: Scales | None) -> None:
        plan, attr = self._plan, self._attrs[0].B
        normal = np.ascontiguousarray(padded(b, plan.padded_k, plan.padded_n, plan.types.b))
        self._has_b = False
        self._bound.clear()
        if plan.packer == "library":
            store_native_b(normal, self._b.view(normal.dtype, _dims(attr)))
        elif plan.packer == "function":
            arguments = ffi.from_buffer(normal), ffi.cast("void *", self._b.address), plan.padded_k, plan.padded_n
            call(self._backend.runtime, "rknn_B_normal_layout_to_native_layout", *arguments, self._info)
        else:
            self._b.view(normal.dtype, normal.shape)[...] = normal
        for step in self._flush_b:
            step()
        if scales:
            self.set_scales("B", scales)
        for job in self.jobs.values():  # bound now, so that no product has to import or repack anything
            self._bind(job)
        self._has_b = True

    def run(self, job: Job) -> None:
        if not self._has_b:
            raise StateError("set_b did not finish, so B is incomplete. Call it again")
        for step in job.before:
            step()
        if self._bound.get(job.context) is not job:
            self._bind(job)
        elif not self._caches.traits.syncs_matrices:  # later runtimes' manuals want a new bind whenever A has changed
            job.context.call("rknn_matmul_set_io_mem", *job.binds["A"], doing="for A")
        job.context.call("rknn_matmul_run")
        for step in job.after:
            step()

    def _create(self) -> tuple[list[Context], list[Any]]:
        """For each number of rows, its context and the shape that selects it there."""
        plan, runtime = self._plan, self._backend.runtime
        names = [f"rknn_matmul_create_{name}_shape" for name in ("dynamic", "dyn")]
        dynamic = next(filter(runtime.has, names), None)
        # A change of shape needs a new bind of B, which is cheap only if B is native.
        if dynamic and len(plan.rows) > 1 and plan.packer != "bind":
            shapes = ffi.new("rknn_matmul_shape[]", [(rows, plan.padded_k, plan.padded_n) for rows in plan.rows])
            context = self._context(dynamic, self._info, len(shapes), shapes, self._attrs)
            context.needs.append(shapes)
            return [context] * len(shapes), [shapes + index for index in range(len(shapes))]
        contexts = []
        for index, rows in enumerate(plan.rows):
            info = ffi.new("rknn_matmul_info *", self._info[0])
            info.M = rows
            contexts.append(self._context("rknn_matmul_create", info, self._attrs + index))
        return contexts, [None] * len(contexts)

    def _context(self, function: str, *arguments: Any) -> Context:
        plan = self._plan

        def make(handle: Any) -> None:
            doing = f"for {plan.types} with K {plan.padded_k} and N {plan.padded_n}"
            call(self._backend.runtime, function, handle, *arguments, doing=doing)

        return Context.create(self._backend, make, destroy="rknn_matmul_destroy", needs=(self._attrs, *arguments))

    def _job(self, allocator: Allocator, context: Context, shape: Any, attrs: Any, b_memory: Any) -> Job:
        a, result = self._allocate(allocator, attrs.A.size), self._allocate(allocator, attrs.C.size)
        a_range, c_range = Range.of(a, a.size), Range.of(result, result.size)
        a.view()[:] = result.view()[:] = 0
        for step in self._caches.steps([a_range, c_range]):
            step()
        # Invalidating may drop what the CPU wrote: a C that the runtime rearranged, or the rest of a whole dma-buf.
        only_npu_wrote = self._plan.native and not self._caches.syncs_whole(c_range.mapping)
        flushed = [] if only_npu_wrote else [c_range]
        before = [] if self._runtime_syncs(a) else self._caches.steps([a_range])
        after = [] if self._runtime_syncs(result) else self._caches.steps(flushed, [c_range])
        memory = {"A": lasting_descriptor(context, a), "B": b_memory, "C": lasting_descriptor(context, result)}
        binds = {name: (pointer, ffi.addressof(attrs, name)) for name, pointer in memory.items()}
        a_view, c_view = _view(a, attrs.A, self._plan.types.a), _view(result, attrs.C, self._plan.types.c)
        c_view.flags.writeable = False  # a dirty cache line could land on the next result
        return Job(context, shape, binds, a_view, c_view, before, after)

    def _allocate(self, allocator: Allocator, size: int) -> Buffer:
        buffer = borrow_region(allocator, size, self._backend.kernel.iommu())
        if not is_safe_for_tensors(buffer, self._backend.kernel):
            return self._allocate(RuntimeMemory(backend=self._backend), size)
        return buffer

    def _runtime_syncs(self, buffer: Buffer) -> bool:
        return self._caches.runtime_syncs_matrix(mapping_of(buffer))

    def _bind(self, job: Job) -> None:
        self._bound.pop(job.context, None)
        if job.shape is not None:
            job.context.call("rknn_matmul_set_dynamic_shape", job.shape)
        for name, bind in job.binds.items():
            job.context.call("rknn_matmul_set_io_mem", *bind, doing=f"for {name}")
        self._bound[job.context] = job


def _dims(attr: Any) -> tuple[int, ...]:
    return tuple(attr.dims[0 : min(attr.n_dims, c.RKNN_MAX_DIMS)])


def _view(buffer: Buffer, attr: Any, element: str) -> Array:
    *outer, inner = _dims(attr)
    return buffer.view(storage_dtype(element), (*outer, inner // 2 if element == "int4" else inner))


def _check_attrs(plan: MatmulPlan, m: int, attrs: Any) -> None:
    """The sizes of tiles are taken from the runtime's answer, so refuse one that is not in the documented layout."""
    k, n = plan.padded_k, plan.padded_n
    for name, element, rows, columns in zip("ABC", plan.types, (m, k, m), (k, n, n)):
        attr = getattr(attrs, name)
        dims = _dims(attr)
        if name != "B":
            fits = dims[1:-1] == (m,) and math.prod(dims) == m * columns if plan.native else dims == (m, columns)
        elif plan.packer == "library":
            fits = len(dims) == 4 and (dims[0] * dims[2], dims[1] * dims[3]) == (n, k)
        else:
            fits = True
        if not fits or attr.size * 8 < rows * columns * BITS[element]:
            raise UnsupportedError(
                f"the runtime lays out the {rows} x {columns} {element} matrix {name} as {dims} in {attr.size} bytes, "
                "which is no layout that rknnzero knows. Please report it, with the runtime's version"
            )
