import inspect

import pytest

import rknnzero as rz
from rknnzero import memory
from support import allocators, models


@pytest.fixture(autouse=True)
def _tracing_ends():
    yield
    memory.set_tracing(False)


def test_a_leak_is_reported_with_the_line_that_allocated():
    arena = memory.Arena(memory.SharedMemory(), 4096)
    untraced = arena.allocate(100)
    memory.set_tracing(True)
    view, line = arena.allocate_temp(200).view(), inspect.currentframe().f_lineno
    (report,) = memory.leak_report().splitlines()
    assert f"Arena: fd {untraced.fd} offset 0: 200 bytes, temporary, freed, but views" in report
    assert f"{__file__}:{line} " in report
    del view
    assert memory.leak_report() == ""


@pytest.mark.tried_runtime
def test_the_map_shows_who_holds_what(backend):
    source = allocators.divisible_source(backend)
    arena = memory.Arena(source, 1 << 20)
    assert "1048576 bytes, for Arena" in source.memory_map()
    with rz.Session(models.path("cpu_only_i8"), backend=backend, allocator=arena, external="scratch") as session:
        title, scratch, output, _ = arena.memory_map().splitlines()
        assert f"{arena.stats.live} bytes live" in title
        assert "scratch of 1 session" in scratch
        assert f"offset {session.outputs[0].buffer.offset}:" in output
        assert "bound to a tensor" in output
    assert len(arena.memory_map().splitlines()) == 1
