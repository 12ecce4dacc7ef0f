"""The arenas. Several cases are faults of the design's first implementation, in TensorFlow Lite Micro."""

import pytest

import rknnzero as rz
from rknnzero import memory
from support import allocators, models


@pytest.fixture(params=[memory.Arena, memory.NonPersistentArena])
def arena(request):
    return request.param(memory.SharedMemory(), 1000)


@pytest.mark.parametrize("kind", [memory.Arena, memory.PersistentArena])
def test_persistent_buffers_go_down_from_the_end_and_return_at_a_reset(kind):
    arena = kind(memory.SharedMemory(), 1024)
    first, second = arena.allocate_persistent(10, 1), arena.allocate_persistent(100, 16)
    assert (first.offset, second.offset, arena.persistent_used_bytes) == (1014, 912, 112)
    arena.free(first)
    with pytest.raises(MemoryError, match=r"913 bytes.*112 of its 1024"):
        arena.allocate_persistent(913, 1)
    assert arena.allocate_persistent(912, 1).offset == 0
    view = second.view()
    arena.free(second)
    with pytest.raises(rz.StateError, match="views or sessions still use"):
        arena.reset()
    del view
    arena.reset()
    assert arena.allocate(1024).offset == 0


@pytest.mark.parametrize("kind", [memory.Arena, memory.PersistentArena, memory.NonPersistentArena])
def test_an_empty_arena_serves_only_empty_requests(kind):
    arena = kind(memory.SharedMemory(), 0)
    assert arena.allocate(0).size == 0
    with pytest.raises(rz.AllocationError):
        arena.allocate(1, 1)


def test_a_persistent_buffer_never_lands_on_a_temporary():
    arena = memory.Arena(memory.SharedMemory(), 1024)
    with arena.allocate_temp(800, 1), pytest.raises(rz.AllocationError):
        arena.allocate_persistent(500, 1)


def test_free_space_does_not_wrap_around(arena):
    arena.allocate_temp(999, 1)
    with pytest.raises(rz.AllocationError):
        arena.allocate_temp(500, 64)
    assert (arena.available(64), arena.available(1)) == (0, 1)


def test_freeing_one_temporary_four_times_does_not_free_four(arena):
    temps = [arena.allocate_temp(16, 16) for _ in range(4)]
    arena.deallocate_temp(temps[0])
    for _ in range(3):
        with pytest.raises(rz.StateError, match="already freed"):
            arena.deallocate_temp(temps[0])
    assert not arena.all_temps_deallocated
    with pytest.raises(rz.StateError, match="3 of the temporaries"):
        arena.reset_temps()
    assert arena.non_persistent_used_bytes == arena.stats.live + 16 == 64


def test_there_is_one_resizable_buffer_and_it_keeps_its_place_and_contents(arena):
    buffer = arena.allocate_resizable(100)
    buffer.view()[:] = 5
    with pytest.raises(rz.StateError, match="one resizable"):
        arena.allocate_resizable(10)
    assert arena.resize(buffer, 1000) is buffer
    assert (buffer.offset, buffer.size, arena.stats.live) == (0, 1000, 1000)
    view = buffer.view()
    for shrink in (lambda: arena.resize(buffer, 50), lambda: arena.reserve_overlay(50)):
        with pytest.raises(rz.StateError, match="views or sessions still use"):
            shrink()
    assert buffer.size == arena.non_persistent_used_bytes == 1000
    del view
    arena.resize(buffer, 50)
    assert buffer.view().tolist() == [5] * 50


def test_freed_temporaries_block_a_resize_until_the_reset(arena):
    buffer = arena.allocate_resizable(100)
    arena.deallocate_temp(arena.allocate_temp(10))
    for blocked in (lambda: arena.resize(buffer, 200), lambda: arena.deallocate_resizable(buffer)):
        with pytest.raises(rz.StateError, match="reset_temps"):
            blocked()
    arena.reset_temps()
    assert arena.resize(buffer, 200).size == 200


def test_with_a_misaligned_start_the_resizable_buffer_is_the_overlay_and_can_be_deallocated(arena):
    start = arena.overlay.address
    alignment = next(n for n in range(3, 500) if start % n)
    buffer = arena.allocate_resizable(100, alignment)
    assert start < buffer.address == arena.overlay.address
    assert buffer.address % alignment == 0
    with pytest.raises(rz.InputError, match="never moves"):
        arena.resize(buffer, 100, buffer.address + 1)
    arena.deallocate_resizable(buffer)
    assert arena.non_persistent_used_bytes == 0


def test_each_call_takes_only_its_own_kind_and_a_positive_alignment(arena):
    resizable, temp = arena.allocate_resizable(8), arena.allocate_temp(8)
    wrong = [
        lambda: arena.deallocate_temp(resizable),
        lambda: arena.deallocate_resizable(temp),
        lambda: arena.resize(temp, 4),
        lambda: arena.resize(resizable, 4, 0),
        lambda: arena.allocate_temp(4, 0),
        lambda: arena.allocate_resizable(4, 0),
        lambda: arena.reserve_overlay(4, 0),
        lambda: arena.available(0),
    ]
    for call in wrong:
        with pytest.raises(rz.InputError):
            call()
    assert (arena.stats.live, arena.non_persistent_used_bytes) == (16, 136)


def test_scratch_grows_in_place_and_never_shrinks_under_a_session(arena):
    small, lock = arena._shared_scratch(128)
    large, same_lock = arena._shared_scratch(512)
    assert (small.address, lock) == (large.address, same_lock)
    del large
    assert arena.non_persistent_used_bytes == arena.stats.live == 512
    for refused in (lambda: arena.reserve_overlay(256), lambda: arena.allocate_resizable(8), arena.reset):
        with pytest.raises(rz.StateError, match="sessions still use"):
            refused()
    del small
    with arena.allocate_resizable(1000), pytest.raises(rz.StateError, match="resizable buffer"):
        arena._shared_scratch(128)


def test_persistent_buffers_and_the_largest_scratch_fit_exactly():
    arena = memory.Arena(memory.SharedMemory(), 384 + 128 + 640)
    held = [arena.allocate(384), arena._shared_scratch(256), arena.allocate(128), arena._shared_scratch(640)]
    assert (arena.available(1), arena.stats.live, len(held)) == (0, arena.size, 4)
    with pytest.raises(rz.AllocationError, match="scratch"):
        arena._shared_scratch(768)


def test_a_session_in_a_non_persistent_arena_holds_its_temporaries(backend):
    name = "cpu_only_i8"
    arena = memory.NonPersistentArena(allocators.divisible_source(backend), 1 << 20)
    with pytest.raises(rz.StateError, match="reserve_overlay"):  # the weights come before the scratch
        rz.Session(models.path(name), backend=backend, allocator=arena, external="all")
    arena.reset_temps()
    with rz.Session(models.path(name), backend=backend, allocator=arena, external="scratch") as session:
        with pytest.raises(rz.StateError, match="sessions still use"):
            arena.reset_temps()
        models.check(session, name)
    arena.reset_temps()
    assert arena.non_persistent_used_bytes == 0


def test_a_reserved_overlay_outlasts_sessions_and_cannot_be_taken_from_a_view(arena):
    arena.reserve_overlay(300)
    assert arena._shared_scratch(512)[0].offset == 0
    view = arena.overlay.view()
    assert view.size == arena.non_persistent_used_bytes == 300
    for refused in (lambda: arena.reserve_overlay(299), lambda: arena.allocate_resizable(300)):
        with pytest.raises(rz.StateError, match="views or sessions still use"):
            refused()
    with pytest.raises(rz.AllocationError):
        arena.reserve_overlay(1001)
    del view
    arena.reserve_overlay(100)
    assert arena.allocate_temp(8, 1).offset == 100
