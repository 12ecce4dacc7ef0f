"""What every allocator promises."""

import gc
import threading

import pytest

import rknnzero as rz
from rknnzero import memory
from support import allocators, models


@pytest.fixture(params=allocators.CASES)
def allocator(request, no_leaks):
    kind, build = request.param
    with build() as allocator:
        assert type(allocator) is kind
        yield allocator


def test_every_exported_allocator_is_covered():
    exported = [getattr(package, name) for package in (rz, memory) for name in package.__all__]
    classes = {item for item in exported if isinstance(item, type) and issubclass(item, memory.Allocator)}
    concrete = {kind for kind in classes if not kind.__abstractmethods__}
    assert concrete == {case.values[0][0] for case in allocators.CASES}


def test_buffers_are_aligned_apart_and_counted(allocator):
    requests = [(1000, 128), (0, 128), (1, 1), (4097, 64), (333, 8), (128, 128)]
    buffers = [allocator.allocate(*request) for request in requests]
    for mark, (buffer, (size, alignment)) in enumerate(zip(buffers, requests)):
        assert (buffer.size, buffer.address % alignment) == (size, 0)
        buffer.view()[:] = mark
    assert all((buffer.view() == mark).all() for mark, buffer in enumerate(buffers))
    total, stats = sum(size for size, _ in requests), allocator.stats
    assert (stats.live, stats.peak, stats.buffers, stats.hits + stats.misses) == (total, total, 6, 6)
    assert stats.reserved >= total
    for buffer in buffers:
        allocator.free(buffer)
    assert allocator.stats._replace(reserved=0) == stats._replace(live=0, buffers=0, reserved=0)


def test_bad_input_changes_nothing(allocator):
    kept, freed = allocator.allocate(256), allocator.allocate(256)
    allocator.free(freed)
    before = allocator.stats
    for request in [(-1,), (1.5,), ("1",), (None,), (8, 0), (8, -128), (8, 2.0)]:
        with pytest.raises(rz.InputError):
            allocator.allocate(*request)
    for size in (2**41, 2**64 - 1, 2**70):
        with pytest.raises(rz.AllocationError):
            allocator.allocate(size)
    with pytest.raises(rz.StateError, match="already freed"):
        allocator.free(freed)
    foreign = memory.SharedMemory().allocate(256)
    for wrong in (None, kept.address, foreign, kept.slice(0, 256)):
        with pytest.raises(rz.InputError, match="did not come from"):
            allocator.free(wrong)
    assert (kept.closed, foreign.closed) == (False, False)
    assert allocator.stats._replace(reserved=0) == before._replace(reserved=0)  # a cache may have been flushed


@pytest.mark.parametrize("hold", [lambda buffer: buffer.view(), lambda buffer: buffer.slice(0, 512)])
def test_memory_that_is_still_seen_goes_to_nobody_else(allocator, hold):
    buffer = allocator.allocate(512)
    address, held = buffer.address, hold(buffer)
    allocator.free(buffer)
    with allocator.allocate(512) as other:
        assert abs(other.address - address) >= 512
    assert allocator.stats.live == 512
    assert "views or slices remain" in allocator.memory_map()
    del held
    assert allocator.stats.live == 0


def test_a_dropped_buffer_comes_back(allocator):
    allocator.allocate(512)
    assert (allocator.stats.live, allocator.stats.peak) == (0, 512)


def test_closing_leaves_lent_buffers_valid_and_then_holds_nothing(allocator):
    lent = allocator.allocate(512)
    allocator.free(allocator.allocate(512))
    lent.view()[:] = 7
    allocator.close()
    allocator.close()
    with pytest.raises(rz.StateError, match="closed"):
        allocator.allocate(512)
    assert (lent.view() == 7).all()
    allocator.free(lent)
    assert (allocator.stats.live, allocator.stats.reserved) == (0, 0)


def test_threads_never_get_the_same_memory(allocator):
    intact = []

    def work(mark):
        for _ in range(10):
            with allocator.allocate(256) as buffer:
                buffer.view()[:] = mark
                threading.Event().wait(0.0001)
                intact.append((buffer.view() == mark).all())

    threads = [threading.Thread(target=work, args=(mark,)) for mark in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert intact == [True] * 30
    assert allocator.stats.live == 0


@pytest.mark.parametrize("make", allocators.STRATEGIES)
@pytest.mark.parametrize("external", ["io", "all"])
@pytest.mark.tried_runtime
def test_true_numbers_come_through_every_strategy(spy, make, external):
    name = "cpu_only_image_i8"
    source = allocators.divisible_source(spy)
    # Behind a neighbour in one dma-buf, so that a lost offset cannot go unseen.
    block = source.allocate(4 << 20)
    upstream = memory.Region(block.slice(4096, block.size - 4096))
    allocator = make(upstream)
    if isinstance(allocator, memory.NonPersistentArena) and external == "all":
        allocator.reserve_overlay(allocators.BUFFER_SIZE)
    for _ in range(2):  # the second on memory that a pool or a cache has kept
        with rz.Session(models.path(name), backend=spy, allocator=allocator, external=external) as session:
            models.check(session, name)
            for tensor in (session.inputs[0], session.outputs[0]):
                assert spy.bound[tensor.name].offset == tensor.buffer.address - block.address
            binds = sorted(spy.bound.values(), key=lambda bind: bind.offset)
            assert len(binds) == allocator.stats.buffers == (4 if external == "all" else 2)
            assert all(bind.fd == block.fd and bind.offset >= 4096 and not bind.offset % 128 for bind in binds)
            assert all(low.offset + low.size <= high.offset for low, high in zip(binds, binds[1:]))
            with pytest.raises(rz.StateError, match="bound"):
                allocator.close()
            models.check(session, name)
    allocator.close()
    assert upstream.stats.live == 0


def test_a_bound_buffer_stops_a_close_but_never_hides_an_error(backend):
    pool = memory.BufferPool(memory.default_source(backend), 1 << 16)
    with rz.Session(models.path("cpu_only_i8"), backend=backend) as session:
        buffer = pool.acquire()
        session.outputs[0].bind(buffer)
        for refused in (pool.close, lambda: pool.reclaim(buffer)):
            with pytest.raises(rz.StateError, match="bound"):
                refused()
        with pytest.raises(KeyError), pool:
            raise KeyError
        assert not buffer.closed


@pytest.mark.parametrize("make", allocators.STRATEGIES)
def test_a_dropped_strategy_returns_everything_upstream(make):
    source = memory.SharedMemory()
    allocator = make(source)
    allocator.free(allocator.allocate(100))
    view = allocator.allocate(200).view()
    del allocator
    gc.collect()
    assert source.stats.live >= view.size
    del view
    gc.collect()
    assert source.stats.live == 0
