"""A context of the runtime: its lifetime, its lock and its queries."""

from __future__ import annotations

import abc
import functools
from typing import Any, Callable, NamedTuple

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._backend import Backend
from .._base.exit import check_not_exiting
from .._base.fds import check_spare_fds
from .._base.guard import Guard, check_runtime_usable, when_collected
from .._base.interrupts import uninterrupted
from .._errors import ModelError
from .._formats.attr import Attr
from .calls import call
from .traits import Traits, traits_of

FDS_OF_A_CONTEXT = 16  # twice what a plain model was seen to take

# Nothing promises that making and destroying contexts is thread-safe. No other lock is taken under this one.
_lifecycle = Guard(survives_fork=True, calls_runtime=True)


class Versions(NamedTuple):
    runtime: str
    driver: str


class _Life:
    """When this dies, the runtime's context is destroyed."""


class ContextOwner:
    """A context, or a session as the layers below sessions know it."""

    @abc.abstractmethod
    def _share_context(self) -> Context: ...


class Context(ContextOwner):
    """A claim on a context, which is destroyed when the last claim is released or dropped.

    Whatever must keep it beyond its session (a duplicate, a borrower of weights, a buffer) holds a `share`.
    """

    def __init__(self, backend: Backend, handle: int, destroy: str, needs: tuple[object, ...]) -> None:
        self.backend = backend
        self.runtime = backend.runtime
        self.handle = handle
        self.guard = Guard(calls_runtime=True)
        self.cleanups: list[Callable[[], object]] = []  # called just before the context is destroyed
        self.needs = list(needs)  # kept alive until it has been destroyed
        end = functools.partial(_destroy, backend, destroy, handle, self.cleanups, self.needs)
        self._life: _Life | None = _Life()
        when_collected(self._life, self.guard.defer, end)

    @classmethod
    @uninterrupted
    def create(
        cls,
        backend: Backend,
        make: Callable[[Any], None],
        *,
        destroy: str = "rknn_destroy",
        needs: tuple[object, ...] = (),
        fds: int = FDS_OF_A_CONTEXT,
    ) -> Context:
        """`make` fills in a pointer to a handle, or raises. It may open up to `fds` file descriptors."""
        handle = ffi.new("rknn_context *")
        with _lifecycle.lock:
            check_runtime_usable()
            check_not_exiting()
            check_spare_fds(fds, "a new context of the runtime")
            make(handle)
            return cls(backend, handle[0], destroy, needs)

    def share(self) -> Context:
        other = object.__new__(Context)
        other.__dict__.update(self.__dict__)
        return other

    _share_context = share

    def release(self) -> None:
        """End this claim now, even if a traceback still refers to it."""
        self.handle, self._life = 0, None

    def duplicate(self) -> Context:
        """A context that shares the weights. It inherits binding state, so make it before any bind."""
        original = ffi.new("rknn_context *", self.handle)
        make = functools.partial(call, self.runtime, "rknn_dup_context", original)
        return Context.create(self.backend, make, needs=(self.share(),))

    def call(self, function: str, *args: object, doing: str = "") -> None:
        call(self.runtime, function, self.handle, *args, doing=doing)

    def query(self, command: int, struct: str, **fields: int) -> Any:
        answer = ffi.new(f"{struct} *", fields)
        self.call("rknn_query", command, answer, ffi.sizeof(struct), doing=f"for query {command}")
        return answer

    def attrs(self, command: int, count: int) -> list[Attr]:
        found = []
        for index in range(count):
            attr = self.query(command, "rknn_tensor_attr", index=index)
            name = text(attr.name)
            if attr.n_dims > c.RKNN_MAX_DIMS:
                raise ModelError(f"the runtime reports {attr.n_dims} dimensions for {name!r}. Is the file damaged?")
            dims = tuple(attr.dims[0 : attr.n_dims])
            quantization = attr.qnt_type, attr.fl, attr.zp, attr.scale
            strides = attr.w_stride, attr.size_with_stride
            found.append(Attr(index, name, dims, attr.fmt, attr.type, *quantization, *strides))
        return found

    def memory_sizes(self) -> Any:
        """An `rknn_mem_size`."""
        return self.query(c.RKNN_QUERY_MEM_SIZE, "rknn_mem_size")

    @functools.cached_property
    def versions(self) -> Versions:
        answer = self.query(c.RKNN_QUERY_SDK_VERSION, "rknn_sdk_version")
        return Versions(text(answer.api_version), text(answer.drv_version))

    @functools.cached_property
    def traits(self) -> Traits:
        return traits_of(self.versions.runtime)


def share_context(owner: ContextOwner) -> Context:
    """A new claim on the owner's context. StateError if it is closed."""
    return owner._share_context()  # noqa: SLF001


def text(characters: Any) -> str:
    return bytes(ffi.string(characters)).decode(errors="replace")


def _destroy(
    backend: Backend, function: str, handle: int, cleanups: list[Callable[[], object]], needs: list[object]
) -> None:
    try:
        while cleanups:
            cleanups.pop()()
    finally:
        with _lifecycle.lock:
            getattr(backend.runtime, function)(handle)
        needs.clear()
