"""The vendor runtime's own allocator, as a source."""

from __future__ import annotations

import functools
from typing import Any

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._backend import SYNC_END, Backend, Runtime
from .._base.checks import one_of
from .._base.fds import check_spare_fds
from .._base.guard import when_collected
from .._base.interrupts import uninterrupted
from .._errors import AllocationError, InputError
from .._runtime.calls import call, require
from .._runtime.choice import BackendChoice, choose
from .._runtime.context import Context, ContextOwner, share_context
from .._runtime.pause import between_runs, if_no_runs
from ._allocator import DEFAULT_ALIGNMENT
from ._buffer import Buffer
from ._heaps import Source
from ._mapping import Mapping, register


class RuntimeMemory(Source):
    """Memory from `rknn_create_mem`. It needs no dma-heap, and suits the NPU with or without its IOMMU.

    The runtime allocates only through a context. Without `session` this makes a tiny one of its own, and each
    request waits for other threads' runs. With it, that session's weights stay loaded for as long as this allocator
    or any of its buffers lives. Either way, any session can use the buffers.

    `cached=False` and `sram=True` need librknnrt 2; SRAM is only a preference.
    """

    @uninterrupted
    def __init__(
        self,
        session: ContextOwner | None = None,
        *,
        cached: bool = True,
        sram: bool = False,
        backend: BackendChoice = None,
    ) -> None:
        one_of("cached", cached, (True, False))
        one_of("sram", sram, (True, False))
        if session is None:
            backend = choose(backend)
            flags = _flags(backend.runtime, cached, sram)
            context = _empty_context(backend)
        elif isinstance(session, ContextOwner):
            context = share_context(session)
            if backend is not None and choose(backend).runtime is not context.runtime:
                context.release()
                raise InputError("that session belongs to another backend. Leave out `backend`")
            flags = _flags(context.runtime, cached, sram)
        else:
            raise InputError(f"RuntimeMemory takes a Session, not {session!r}")
        super().__init__(context.backend.kernel)
        self._context: Context | None = context
        self._flags = flags
        # Kernel panics are reported from allocating and freeing through such a context while other threads run.
        self._avoids_runs = session is None

    def allocate(self, size: int, alignment: int = DEFAULT_ALIGNMENT) -> Buffer:
        allocate = functools.partial(super().allocate, size, alignment)
        return between_runs(allocate) if self._avoids_runs else allocate()

    def _shut_down(self) -> None:
        self._context = None

    def _map(self, size: int) -> Mapping:
        context = self._context
        assert context is not None
        if size >= 2**32:
            raise AllocationError(f"the runtime allocates less than 4 GiB at a time, not {size} bytes")
        check_spare_fds(4, "a buffer of the runtime's")
        function, args = ("rknn_create_mem2", (size, self._flags)) if self._flags else ("rknn_create_mem", (size,))
        try:
            with context.guard.lock:
                if self._avoids_runs:
                    _free_those_put_off(context)
                memory = getattr(context.runtime, function)(context.handle, *args)
        finally:
            context.guard.drain()
        if memory == ffi.NULL:
            advice = "All processes share the NPU's 4 GiB of address space: close what is no longer needed"
            raise AllocationError(f"{function} could not allocate {size} bytes. {advice}", call=function)
        mapping = Mapping(int(ffi.cast("uintptr_t", memory.virt_addr)), size, memory.fd)
        free = _free_between_runs if self._avoids_runs else _free
        when_collected(mapping, context.guard.defer, functools.partial(free, context, memory))
        mapping.runtime_struct = memory
        mapping.cached = not self._flags & c.RKNN_FLAG_MEMORY_NON_CACHEABLE
        if context.runtime.has("rknn_mem_sync"):
            mapping.own_sync = functools.partial(_sync, context, memory)
        register(mapping)
        return mapping

    def __repr__(self) -> str:
        return "RuntimeMemory()"


def _flags(runtime: Runtime, cached: bool, sram: bool) -> int:
    flags = 0
    if not cached:
        require(runtime, "RKNN_FLAG_MEMORY_NON_CACHEABLE", "uncached runtime memory")
        flags |= c.RKNN_FLAG_MEMORY_NON_CACHEABLE
    if sram:  # only a preference, so a runtime between 2.0 and 2.3.2 that ignores it is still right
        require(runtime, "rknn_create_mem2", "runtime memory in SRAM")
        flags |= c.RKNN_FLAG_MEMORY_TRY_ALLOC_SRAM
    return flags


def _free(context: Context, memory: Any) -> None:
    context.runtime.rknn_destroy_mem(context.handle, memory)


def _free_between_runs(context: Context, memory: Any) -> None:
    """Now if nothing runs. Otherwise at the next request, or with the context."""
    context.cleanups.append(functools.partial(context.runtime.rknn_destroy_mem, context.handle, memory))
    if_no_runs(functools.partial(_free_those_put_off, context))


def _free_those_put_off(context: Context) -> None:
    while context.cleanups:
        context.cleanups.pop()()


def _sync(context: Context, memory: Any, flags: int, offset: int, size: int) -> None:
    # The call covers the whole buffer, so an invalidation alone could drop what the CPU wrote elsewhere in it.
    mode = c.RKNN_MEMORY_SYNC_TO_DEVICE if flags & SYNC_END else c.RKNN_MEMORY_SYNC_BIDIRECTIONAL
    context.call("rknn_mem_sync", memory, mode)


def _empty_context(backend: Backend) -> Context:
    """The smallest matrix product that every SoC takes: the one kind of context that needs no model."""
    require(backend.runtime, "rknn_matmul_create", "RuntimeMemory without a session")
    info = ffi.new("rknn_matmul_info *", {"M": 1, "K": 32, "N": 32, "type": c.RKNN_INT8_MM_INT8_TO_INT32})

    def make(handle: Any) -> None:
        call(backend.runtime, "rknn_matmul_create", handle, info, ffi.new("rknn_matmul_io_attr *"))

    return Context.create(backend, make, destroy="rknn_matmul_destroy")
