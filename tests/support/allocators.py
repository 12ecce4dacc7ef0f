"""Every allocator that the contract suite covers. A test fails if an exported one is missing here."""

import pytest

import rknnzero as rz
from rknnzero import memory
from support import driver

BUFFER_SIZE = 1 << 17  # more than any part of a `cpu_only_*` model
ARENA_SIZE = 1 << 20


def divisible_source(backend):
    """One whose buffers a session can use in parts."""
    return memory.DmaHeap(cached=driver.has_partial_sync(), backend=backend)


def physical_heap(backend, **options):
    return memory.PhysicalHeap(cached=driver.has_partial_sync(), **options, backend=backend)


class Misaligned(memory.Allocator):
    """A user's allocator that ignores alignment."""

    def __init__(self, source=None):
        self.source, self.requests, self.out = source or memory.SharedMemory(), [], set()

    def allocate(self, size, alignment=128):
        self.requests.append(size)
        buffer = self.source.allocate(size + 1).slice(1, size)
        self.out.add(buffer)
        return buffer

    def free(self, buffer):
        self.out.remove(buffer)
        buffer.close()


def _callbacks(upstream):
    return memory.CallbackAllocator(lambda size, alignment, flags: upstream.allocate(size, alignment), upstream.free)


def _stack(upstream):
    return memory.LimitAllocator(memory.AlignedAllocator(memory.CachingAllocator(_callbacks(upstream))), ARENA_SIZE)


# By name: the class, and a function from an upstream allocator to one of that class.
_STRATEGIES = {
    "arena": (memory.Arena, lambda upstream: memory.Arena(upstream, ARENA_SIZE)),
    "persistent": (memory.PersistentArena, lambda upstream: memory.PersistentArena(upstream, ARENA_SIZE)),
    "non-persistent": (memory.NonPersistentArena, lambda upstream: memory.NonPersistentArena(upstream, ARENA_SIZE)),
    "pool": (memory.BufferPool, lambda upstream: memory.BufferPool(upstream, BUFFER_SIZE, 8)),
    "caching": (memory.CachingAllocator, memory.CachingAllocator),
    "aligned": (memory.AlignedAllocator, memory.AlignedAllocator),
    "callback": (memory.CallbackAllocator, _callbacks),
    "limit": (memory.LimitAllocator, lambda upstream: memory.LimitAllocator(upstream, ARENA_SIZE)),
    "stack": (memory.LimitAllocator, _stack),
}

# By name: the class, and a function from a backend to one of that class.
_SOURCES = {
    "heap": (memory.DmaHeap, lambda backend: memory.DmaHeap("system", backend=backend)),
    "heap-uncached": (memory.DmaHeap, lambda backend: memory.DmaHeap(cached=False, backend=backend)),
    "heap-cma": (memory.DmaHeap, lambda backend: memory.DmaHeap(contiguous=True, below_4gib=True, backend=backend)),
    "udmabuf": (memory.Udmabuf, lambda backend: memory.Udmabuf(backend=backend)),
    "physical": (memory.PhysicalHeap, physical_heap),
    "region": (memory.Region, lambda backend: memory.Region(memory.default_source(backend).allocate(ARENA_SIZE))),
    "runtime": (rz.RuntimeMemory, lambda backend: rz.RuntimeMemory(backend=backend)),
}

STRATEGIES = [pytest.param(make, id=name) for name, (_, make) in _STRATEGIES.items()]


def _case(name, kind, build, *marks):
    return pytest.param((kind, build), id=name, marks=marks)


# Each is a class, and a function of no arguments that builds one.
CASES = [
    *(_case(name, kind, lambda m=make: m(memory.SharedMemory())) for name, (kind, make) in _STRATEGIES.items()),
    *(_case(f"{name}-mock", kind, lambda m=make: m("mock")) for name, (kind, make) in _SOURCES.items()),
    *(
        _case(f"{name}-rknn", kind, lambda m=make: m("rknn"), pytest.mark.emulated)
        for name, (kind, make) in _SOURCES.items()
    ),
    _case("shared", memory.SharedMemory, memory.SharedMemory),
    _case("u-dma-buf", memory.IkwzmDevice, memory.IkwzmDevice, pytest.mark.emulated),
]
