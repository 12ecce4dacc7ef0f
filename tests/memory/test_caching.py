import random
import threading

import pytest

import rknnzero as rz
from rknnzero import memory


def cache_holding(*sizes, upstream=None, **options):
    cache = memory.CachingAllocator(upstream or memory.SharedMemory(), **options)
    for buffer in [cache.allocate(size) for size in sizes]:
        cache.free(buffer)
    return cache


@pytest.mark.parametrize(
    ("options", "block", "size", "hits"),
    [
        ({}, 1000, 1000, 1),
        ({}, 1000, 501, 1),
        ({}, 1000, 500, 0),  # by default less than half is ever wasted
        ({}, 1000, 1001, 0),
        ({}, 0, 0, 1),
        ({"shift_factor": 0}, 1000, 1000, 1),
        ({"shift_factor": 0}, 1000, 999, 0),
        ({"shift_factor": 6, "thread_safe": False}, 1000, 16, 1),
    ],
)
def test_the_window(options, block, size, hits):
    cache = cache_holding(block, **options)
    assert (cache.allocate(size).size, cache.stats.hits) == (size, hits)


def test_the_smallest_block_serves_and_clear_spares_it():
    cache = cache_holding(900, 700, 800)
    buffer = cache.allocate(600)
    buffer.view()[:] = 3
    cache.clear()
    assert cache.total_size == 700
    assert (buffer.view() == 3).all()


def test_the_cap_drops_the_oldest_and_an_oversized_block_alone():
    assert cache_holding(100, 200, 300, 501, max_cached=500).total_size == 500


def test_max_request_is_inclusive():
    cache = cache_holding(1000, max_request=1000)
    with pytest.raises(MemoryError, match=r"1001 bytes.*1000"):
        cache.allocate(1001)


def test_it_flushes_and_retries_when_upstream_runs_out():
    cache = cache_holding(300, 300, upstream=memory.LimitAllocator(memory.SharedMemory(), 1000))
    with cache.allocate(900), pytest.raises(rz.AllocationError, match=r"101 bytes, with 900 in use.*limit of 1000"):
        cache.allocate(101)
    assert cache.total_size == 900


def test_it_keeps_blocks_that_an_arena_could_not_use_again():
    cache = cache_holding(512, upstream=memory.Arena(memory.SharedMemory(), 1024))
    with pytest.raises(rz.AllocationError):
        cache.allocate(1000)
    assert cache.total_size == 512


def test_a_buffer_freed_while_another_thread_had_the_lock_counts_as_back():
    cache = memory.CachingAllocator(memory.SharedMemory())
    buffer = cache.allocate(100)
    with cache._guard.lock:  # released without a drain: the moment just before its holder does that
        thread = threading.Thread(target=buffer.close)
        thread.start()
        thread.join()
    cache.allocate(100)
    assert cache.stats.hits == 1


def test_the_smallest_block_that_fits_is_found_among_a_thousand():
    rng = random.Random(0)
    cache = memory.CachingAllocator(memory.Arena(memory.SharedMemory(), 4 << 20), shift_factor=12)
    buffers = [cache.allocate(size) for size in rng.sample(range(3, 3003, 3), 1000)]
    idle = {buffer.size: buffer.address for buffer in buffers}
    for buffer in buffers:
        buffer.close()
    while idle:
        wanted = rng.randint(1, max(idle))
        buffers.append(cache.allocate(wanted))
        assert buffers[-1].address == idle.pop(min(size for size in idle if size >= wanted))


def test_of_equal_blocks_the_cap_spares_the_newest():
    cache = memory.CachingAllocator(memory.SharedMemory(), max_cached=100)
    older, newer = cache.allocate(100), cache.allocate(100)
    address = newer.address
    cache.free(older)
    cache.free(newer)
    assert (cache.allocate(100).address, cache.stats.hits) == (address, 1)


def test_a_cache_keeps_its_blocks_when_an_adaptor_hides_the_arena():
    arena = memory.Arena(memory.SharedMemory(), 4096)
    cache = memory.CachingAllocator(memory.LimitAllocator(arena, 1 << 20))
    cache.allocate(4096).close()
    with pytest.raises(rz.AllocationError):
        cache.allocate(128)
    assert cache.allocate(4096).size == 4096
