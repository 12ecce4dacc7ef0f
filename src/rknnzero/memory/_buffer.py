"""A range of memory that the NPU can use.

The functions after the class are what the rest of the library may do with a buffer, and users may not.
"""

# ruff: noqa: SLF001

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import numpy as np

from .._backend import FLUSH, SYNC_END, SYNC_READ, SYNC_START, SYNC_WRITE, DeviceMemory, Kernel
from .._base.arrays import Array, DTypeLike
from .._base.checks import whole_number
from .._base.guard import when_collected
from .._base.interrupts import uninterrupted
from .._errors import InputError, StateError
from .._runtime.choice import BackendChoice, choose
from ._foreign_region import CacheOperation, map_region
from ._mapping import Lease, Mapping, map_fd


class Buffer(DeviceMemory):
    """Mapped memory from an allocator, or someone else's through `from_fd` or `from_physical`.

    Closing a buffer ends this handle. The memory goes back once its views and slices are gone too, so an array
    never points at memory that was unmapped or given to someone else.
    """

    __slots__ = ("__weakref__", "_held", "_kernel", "_label", "_offset", "_owner", "_pins", "_size")

    def __init__(self) -> None:
        raise InputError("get a Buffer from an allocator or from Buffer.from_fd()")

    @classmethod
    def _make(cls, mapping: Mapping, lease: Lease, offset: int, size: int, kernel: Kernel | None) -> Buffer:
        self = object.__new__(cls)
        self._held = (mapping, lease)
        self._offset = offset
        self._size = size
        self._kernel = kernel
        self._owner = self._label = None
        self._pins = set()
        return self

    _held: tuple[Mapping, Lease] | None
    _offset: int
    _size: int
    _kernel: Kernel | None  # None: the default backend's, chosen when it is needed
    _owner: object  # the allocator that handed it out
    _label: Any  # what it holds, where the layers above know
    _pins: set[object]  # the tensors that it is bound to

    @classmethod
    @uninterrupted
    def from_fd(
        cls,
        fd: int,
        size: int | None = None,
        offset: int = 0,
        *,
        contiguous: bool = False,
        backend: BackendChoice = None,
    ) -> Buffer:
        """Import a dma-buf, or `size` bytes of it from `offset`. The fd stays yours, and may be closed at once.

        `contiguous=True` vouches that the memory is physically contiguous and below 4 GiB, which an NPU without
        an IOMMU needs and an fd cannot tell.
        """
        mapping = map_fd(whole_number("fd", fd, 0, 2**31 - 1))
        whole = buffer_over(mapping, None if backend is None else choose(backend).kernel)
        offset = whole_number("offset", offset, 0, mapping.size)
        buffer = whole.slice(offset, mapping.size - offset if size is None else size)
        if contiguous:
            mapping.contiguous = mapping.below_4gib = True
        return buffer

    @classmethod
    @uninterrupted
    def from_physical(
        cls,
        physical_address: int,
        region: Any,
        *,
        cached: bool,
        flush: CacheOperation | None = None,
        invalidate: CacheOperation | None = None,
        ignore_iommu: bool = False,
    ) -> Buffer:
        """Use contiguous memory that you mapped yourself. You vouch that it starts at `physical_address`.

        `region` is an `mmap` or anything else with the buffer protocol, and is held for as long as it is in use.
        Cached memory needs `flush(offset, size)` and `invalidate(offset, size)`, since no kernel request can sync it.
        Sessions refuse the buffer unless the NPU's IOMMU is off, or `ignore_iommu` says that the address suits the NPU.
        """
        return buffer_over(map_region(physical_address, region, cached, flush, invalidate, ignore_iommu), None)

    @property
    def size(self) -> int:
        return self._size

    @property
    def offset(self) -> int:
        """Where the buffer starts within its fd, or its physical region."""
        return self._offset

    @property
    def address(self) -> int:
        """The virtual address of the first byte."""
        return self._open()[0].address + self._offset

    @property
    def fd(self) -> int | None:
        """The dma-buf, or None for physical memory. It is shared and stays ours: do not close it."""
        return self._open()[0].fd

    @property
    def physical_address(self) -> int | None:
        """The physical address of the first byte, where it is known."""
        base = self._open()[0].physical_address
        return None if base is None else base + self._offset

    @property
    def writable(self) -> bool:
        return self._open()[0].writable

    @property
    def below_4gib(self) -> bool:
        """Whether the memory is known to lie below 4 GiB, as some devices need."""
        return self._open()[0].below_4gib

    @property
    def attachments(self) -> dict[object, Any]:
        """A dict that all buffers over this dma-buf share, and that is dropped when the memory is unmapped.

        Keep another device's import here, under a key of your own. A value must not refer to a buffer or a view.
        """
        return self._open()[0].attachments

    @property
    def closed(self) -> bool:
        return self._held is None

    def view(self, dtype: DTypeLike = np.uint8, shape: int | Sequence[int] | None = None) -> Array:
        """An array over this memory, with no copy. Without a shape it is flat, and as long as fits."""
        try:
            item = np.dtype(dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"{dtype!r} is not a dtype") from error
        if item.hasobject or not item.itemsize:
            raise InputError(f"a buffer cannot hold {item} values")
        if shape is None:
            shape = self._size // item.itemsize
        dims = [whole_number("a dimension", dim, 0, 2**40) for dim in (shape if np.iterable(shape) else [shape])]
        needed = math.prod(dims) * item.itemsize
        if needed > self._size:
            raise InputError(f"{tuple(dims)} {item} takes {needed} bytes, and the buffer has {self._size}")
        try:
            return np.ndarray(dims, item, self._bytes())
        except ValueError as error:
            raise InputError(f"NumPy cannot make an array of shape {tuple(dims)}: {error}") from error

    def slice(self, offset: int, size: int) -> Buffer:
        """A buffer over a part of this one. It keeps the whole allocated until it is closed too."""
        mapping, lease = self._open()
        offset = whole_number("offset", offset, 0, self._size)
        size = whole_number("size", size, 0, self._size - offset)
        return Buffer._make(mapping, lease, self._offset + offset, size, self._kernel)

    @contextlib.contextmanager
    def cpu_access(self, *, read: bool = True, write: bool = True) -> Iterator[Array]:
        """Bracket the CPU's use of memory that another device shares, and yield its bytes.

        A session does this for its own tensors.
        """
        if not (read or write):
            raise InputError("cpu_access needs read, write or both")
        mapping, _ = self._open()
        kernel = None if mapping.fd is None else self._kernel or choose().kernel
        data = self._bytes()
        if not write:
            data.flags.writeable = False
        direction = (SYNC_READ if read else 0) | (SYNC_WRITE if write else 0)
        if mapping.packed or (kernel and self._is_synced_with_neighbours(mapping, kernel)):
            mapping.sync(kernel, FLUSH, self._offset, self._size)  # or the invalidation would drop what they wrote
        mapping.sync(kernel, SYNC_START | direction, self._offset, self._size)
        try:
            yield data
        finally:
            mapping.sync(kernel, SYNC_END | direction, self._offset, self._size)

    def close(self) -> None:
        if self._pins and self._held:
            raise StateError("this buffer is bound to a tensor. Unbind it or close the session first")
        self._held = None

    def __enter__(self) -> Buffer:
        self._open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        data = self._bytes()
        return data if dtype is None and not copy else data.astype(dtype or np.uint8, copy=bool(copy))

    def __buffer__(self, flags: int) -> memoryview:
        """The buffer protocol, from Python 3.12 on. Before that, use `memoryview(buffer.view())`."""
        return self._bytes().data

    def __reduce__(self) -> Any:
        raise InputError("a Buffer cannot be pickled or copied. Copy buffer.view(), or use memory.send_buffer")

    def __repr__(self) -> str:
        held = self._held
        if held is None:
            place = "closed"
        elif held[0].fd is None:
            place = f"physical={(held[0].physical_address or 0) + self._offset:#x}"
        else:
            place = f"fd={held[0].fd} offset={self._offset}"
        return f"<Buffer of {self._size} bytes, {place}>"

    def _open(self) -> tuple[Mapping, Lease]:
        held = self._held
        # The cycle collector runs finalizers first, so a `__del__` can reach a buffer whose memory has gone back.
        if held is None or not weakref.getweakrefcount(held[1]):
            raise StateError("this buffer is closed")
        return held

    def _is_synced_with_neighbours(self, mapping: Mapping, kernel: Kernel) -> bool:
        """Only of memory that we allocated: someone else's udmabuf may refuse a flush that comes first."""
        return self._size < mapping.allotted and mapping.cached and not mapping.syncs_ranges(kernel)

    def _bytes(self) -> Array:
        mapping, lease = self._open()
        return np.asarray(_Exported(lease, mapping.address + self._offset, self._size, mapping.writable))


class _Exported:
    """The base object of every view: it shows NumPy the memory, and holds the lease."""

    __slots__ = ("__array_interface__", "lease")

    def __init__(self, lease: Lease, address: int, size: int, writable: bool) -> None:
        self.lease = lease
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, not writable)}


def may_view_a_buffer(array: Array) -> bool:
    """False for arrays over NumPy's own memory, however many views lie between."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.base is not None


def buffer_over(mapping: Mapping, kernel: Kernel | None) -> Buffer:
    return Buffer._make(mapping, mapping.root_lease(), 0, mapping.size, kernel)


def mapping_of(buffer: Buffer) -> Mapping:
    return buffer._open()[0]


def lease_of(buffer: Buffer) -> Lease:
    return buffer._open()[1]


def kernel_of(buffer: Buffer) -> Kernel | None:
    return buffer._kernel


def owner_of(buffer: Buffer) -> object:
    return buffer._owner


def label_of(buffer: Buffer) -> Any:
    return buffer._label


def set_label(buffer: Buffer, label: object) -> None:
    buffer._label = label


def place_of(buffer: Buffer, tensor: object, is_its_own: bool) -> object:
    """Equal for binds that no check can tell apart, and None for a closed buffer. It holds no lease."""
    held = buffer._held
    if held is None or not weakref.getweakrefcount(held[1]):
        return None
    return held[0], buffer._offset, buffer._size, buffer._label, tensor, is_its_own


def move_binding(tensor: object, part: Buffer, old: Buffer | None, new: Buffer, size: int) -> None:
    """Unpin `old`, pin `new`, and make `part` a slice of the start of `new`. Its views stay where they are."""
    part._held, part._offset, part._size, part._kernel = new._held, new._offset, size, new._kernel
    if old is not None:
        old._pins.discard(tensor)
    new._pins.add(tensor)


def pin(buffer: Buffer, tensor: object) -> None:
    """`close` raises until every tensor has unpinned it."""
    buffer._pins.add(tensor)


def unpin(buffer: Buffer, tensor: object) -> None:
    buffer._pins.discard(tensor)


def is_pinned(buffer: Buffer) -> bool:
    return bool(buffer._pins)


def revoke(buffer: Buffer) -> None:
    """Close it even if it is pinned. Each tensor holds the memory through a slice of its own."""
    buffer._held = None


def set_extent(buffer: Buffer, size: int, lease: Lease) -> None:
    """Resize it in place. The caller vouches that `lease` covers that many bytes."""
    buffer._size, buffer._held = size, (mapping_of(buffer), lease)


def lend_part(block: Buffer, offset: int, size: int, on_return: Callable[[], object], owner: object = None) -> Buffer:
    """A part of `block`. `on_return` runs as a finalizer once the part and all its views and slices are gone."""
    mapping, parent = block._open()
    lease = Lease()
    when_collected(lease, _returned, on_return, parent)
    part = Buffer._make(mapping, lease, block._offset + offset, size, block._kernel)
    part._owner = owner
    return part


def _returned(on_return: Callable[[], object], parent: Lease) -> None:
    """`parent` is unused: the finalizer holds it, so that the whole block outlives its parts."""
    on_return()
