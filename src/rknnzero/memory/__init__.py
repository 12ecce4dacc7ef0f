"""The memory that the NPU reads and writes: buffers, and the allocators that supply them."""

from typing import TYPE_CHECKING

from .._base.exports import lazy_exports, publish
from ._allocator import Allocator, Stats
from ._buffer import Buffer
from ._heaps import DmaHeap, SharedMemory, default_source
from ._tracing import leak_report, set_tracing

if TYPE_CHECKING:
    from ._adaptors import AlignedAllocator, CallbackAllocator, LimitAllocator
    from ._arena_interfaces import NonPersistentAllocator, PersistentAllocator
    from ._arenas import Arena, NonPersistentArena, PersistentArena
    from ._buffer_pool import BufferPool
    from ._caching import CachingAllocator
    from ._physical import IkwzmDevice, PhysicalHeap
    from ._region import Region
    from ._registry import create_allocator, register_allocator
    from ._sharing import receive_buffer, send_buffer
    from ._udmabuf import Udmabuf

__all__ = [
    "AlignedAllocator",
    "Allocator",
    "Arena",
    "Buffer",
    "BufferPool",
    "CachingAllocator",
    "CallbackAllocator",
    "DmaHeap",
    "IkwzmDevice",
    "LimitAllocator",
    "NonPersistentAllocator",
    "NonPersistentArena",
    "PersistentAllocator",
    "PersistentArena",
    "PhysicalHeap",
    "Region",
    "SharedMemory",
    "Stats",
    "Udmabuf",
    "create_allocator",
    "default_source",
    "leak_report",
    "receive_buffer",
    "register_allocator",
    "send_buffer",
    "set_tracing",
]

publish(__name__, *map(globals().get, __all__))

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "_adaptors": ["AlignedAllocator", "CallbackAllocator", "LimitAllocator"],
            "_arena_interfaces": ["NonPersistentAllocator", "PersistentAllocator"],
            "_arenas": ["Arena", "NonPersistentArena", "PersistentArena"],
            "_buffer_pool": ["BufferPool"],
            "_caching": ["CachingAllocator"],
            "_physical": ["IkwzmDevice", "PhysicalHeap"],
            "_region": ["Region"],
            "_registry": ["create_allocator", "register_allocator"],
            "_sharing": ["receive_buffer", "send_buffer"],
            "_udmabuf": ["Udmabuf"],
        },
    )
