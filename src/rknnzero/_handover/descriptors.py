"""The runtime's descriptors of our memory, one per mapping and offset in a context."""

from __future__ import annotations

import functools
import weakref
from typing import Any, Callable

from rknnzero_sys import ffi

from .._backend import Runtime
from .._errors import AllocationError, InputError, UnsupportedError
from .._runtime.context import Context
from ..memory._buffer import Buffer, mapping_of
from ..memory._mapping import CACHE_LINE, Lease, Mapping

# More than any camera's ring. It bounds what slices of one long-lived block can pile up.
_MOST_IDLE = 256
_IDLE_PER_TENSOR = 4  # in a model that has so many that this is more
_MOST_RESERVED = 8  # besides one for each tensor. Each stays allocated until the session closes

_Place = tuple[Mapping, int]  # and an offset in it


class Descriptor:
    """Keeps its memory mapped: the runtime would mistake a new buffer at the same address for this one."""

    __slots__ = ("mapping", "pointer", "root", "size", "tensor", "users")

    def __init__(self, runtime: Runtime, handle: int, buffer: Buffer, size: int) -> None:
        mapping = mapping_of(buffer)
        if mapping.fd is None:
            function = "rknn_create_mem_from_phys"
            args: tuple[Any, ...] = (buffer.physical_address, ffi.cast("void *", buffer.address), size)
        else:
            function = "rknn_create_mem_from_fd"
            args = (mapping.fd, ffi.cast("void *", mapping.address), size, buffer.offset)
        self.pointer = getattr(runtime, function)(handle, *args)
        if self.pointer == ffi.NULL:
            raise AllocationError(f"{function} failed for {buffer!r}. Free some memory", call=function)
        self.mapping = mapping
        self.size = size
        self.tensor: str | None = None
        self.users = 0
        self.root: Callable[[], Lease | None] = lambda: None


class Descriptors:
    """A cache, so that a ring of buffers is imported once. Use it under the context's lock."""

    def __init__(
        self, context: Context, before_destroying: Callable[[], object] = lambda: None, tensors: int = 0
    ) -> None:
        self._most_idle = max(_MOST_IDLE, _IDLE_PER_TENSOR * tensors)
        # A tensor keeps up to two in use. The third leaves room, so that binding every tensor costs one search.
        self._most = self._most_idle + 3 * tensors
        self._before_destroying = before_destroying
        # Not the context itself, which a pending sweep must not keep alive.
        self._runtime, self._handle, self._guard = context.runtime, context.handle, context.guard
        self._known: dict[_Place, Descriptor] = {}
        self._reserved: dict[_Place, str] = {}
        self._most_reserved = tensors + _MOST_RESERVED

    def serves_another(self, buffer: Buffer, tensor: str) -> bool:
        """Whether another tensor is bound at that very place, so that this one cannot be."""
        descriptor = self._known.get((mapping_of(buffer), buffer.offset))
        return descriptor is not None and descriptor.users > 0 and descriptor.tensor != tensor

    def reserve(self, buffer: Buffer, tensor: str) -> bool:
        """Whether a batch model's tensor may be bound there.

        The runtime never forgets the samples of such a bind. It keeps their memory imported, and gives wrong numbers
        for another tensor at that address. So a place serves one tensor for good, and there are only a few.
        """
        place = mapping_of(buffer), buffer.offset
        if len(self._reserved) < self._most_reserved:
            self._reserved.setdefault(place, tensor)
        return self._reserved.get(place) == tensor

    def acquire(self, buffer: Buffer, size: int, tensor: str | None) -> Descriptor:
        mapping = mapping_of(buffer)
        key = mapping, buffer.offset
        descriptor = self._known.get(key)
        if descriptor and (descriptor.size != size or descriptor.tensor != tensor):
            # The runtime keeps one entry per address and offset, with the first size and name that it saw. It would
            # give that name to this tensor, which could then never be bound again.
            if descriptor.users:
                raise InputError("a tensor of another size is bound at the same place. Give each its own buffer")
            self._destroy(key)
            descriptor = None
        if descriptor is None:
            if len(self._known) >= self._most:
                for oldest in [key for key, known in self._known.items() if not known.users][: -self._most_idle + 1]:
                    self._destroy(oldest)
            descriptor = self._known[key] = Descriptor(self._runtime, self._handle, buffer, size)
            descriptor.tensor = tensor
        if descriptor.root() is None:
            descriptor.root = weakref.ref(mapping.root_lease(), functools.partial(_sweep, weakref.ref(self), key))
        descriptor.users += 1
        return descriptor

    def release(self, descriptor: Descriptor, *, refused: bool = False) -> None:
        """The descriptor stays cached until the last buffer over its mapping closes, unless the runtime refused it."""
        descriptor.users -= 1
        if refused and not descriptor.users:
            self._destroy(next(key for key, known in self._known.items() if known is descriptor))

    def drop_idle(self) -> None:
        for key in [key for key, known in self._known.items() if not known.users]:
            self._destroy(key)

    def clear(self) -> None:
        for key in list(self._known):
            self._destroy(key)
        self._reserved.clear()

    def sweep(self, key: _Place) -> None:
        """Drop that one, since its buffers have all closed. It may be called from a finalizer."""
        self._guard.defer(functools.partial(self._drop_orphan, key))

    def _drop_orphan(self, key: _Place) -> None:
        descriptor = self._known.get(key)
        if descriptor and not descriptor.users and descriptor.root() is None:
            self._destroy(key)

    def _destroy(self, key: _Place) -> None:
        self._before_destroying()
        self._runtime.rknn_destroy_mem(self._handle, self._known.pop(key).pointer)


def _sweep(cache: weakref.ref[Descriptors], key: _Place, _dead_lease: object) -> None:
    if descriptors := cache():
        descriptors.sweep(key)


def lasting_descriptor(context: Context, buffer: Buffer) -> Any:
    """An `rknn_tensor_mem` that is destroyed with the context, which holds the buffer until then."""
    descriptor = Descriptor(context.runtime, context.handle, buffer, buffer.size)
    context.needs += [descriptor, buffer]
    context.cleanups.append(functools.partial(context.runtime.rknn_destroy_mem, context.handle, descriptor.pointer))
    return descriptor.pointer


def check_reachable(buffer: Buffer, size: int, iommu: bool | None) -> None:
    """Refuse memory that the runtime would accept and the NPU could not use safely."""
    mapping = mapping_of(buffer)
    if buffer.offset % CACHE_LINE or buffer.address % CACHE_LINE:
        raise InputError(f"a buffer must start at a multiple of {CACHE_LINE} bytes, and this one is at {buffer.offset}")
    if (mapping.fd is not None and buffer.offset >= 2**31) or size >= 2**32:
        raise InputError("the runtime takes buffers of under 4 GiB that start within the first 2 GiB of their fd")
    if mapping.made_by_runtime:
        return
    if mapping.fd is None and iommu is not False and not mapping.ignore_iommu:
        raise UnsupportedError(
            f"the NPU's IOMMU is {'on' if iommu else 'in an unknown state'}, so a physical address could reach someone "
            "else's memory. Use a dma-buf, or pass ignore_iommu=True if the address is one that the NPU can use"
        )
    if (iommu is False or mapping.fd is None) and not (mapping.contiguous and mapping.below_4gib):
        raise UnsupportedError(
            "without its IOMMU the NPU can use only contiguous memory below 4 GiB, and this buffer is not known to "
            "be. Use default_source() or rz.RuntimeMemory, or vouch for it with Buffer.from_fd(fd, contiguous=True)"
        )
