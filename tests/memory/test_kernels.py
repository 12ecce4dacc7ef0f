"""Memory on the kernels and SoCs that boards really have."""

import errno
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._backend import FLUSH
from rknnzero._runtime import pause
from support import models
from support.spy import Spy

ROCKCHIP_HEAPS = ["cma", "system", "system-dma32", "system-uncached"]


def board(soc, heaps):
    spy = Spy(rz.mock.MockRuntime())
    spy.replace.update(soc=lambda real: soc, heaps=lambda real: heaps)
    return spy


def test_the_mock_syncs_only_whole_buffers_by_default():
    mock = rz.mock.MockRuntime()
    with memory.default_source(mock).allocate(4096) as buffer, pytest.raises(OSError, match="ioctl") as caught:
        mock.kernel.sync_range(buffer.fd, FLUSH, 0, 64)
    assert caught.value.errno == errno.ENOTTY


def test_cpu_access_to_a_part_drops_nothing_that_its_neighbour_wrote(mock_npu):
    with memory.Arena(memory.default_source(), 4096) as arena, arena.allocate(64) as mine, arena.allocate(64) as other:
        other.view()[:] = 7
        mock_npu.device_write(mine, bytes([9]) * 64)
        with mine.cpu_access(write=False):
            assert (set(mine.view()), set(other.view())) == ({9}, {7})


@pytest.mark.parametrize(("pose", "options"), [({"iommu": False}, {}), ({}, {"cached": True, "ignore_iommu": True})])
def test_a_cached_physical_heap_still_works_on_the_default_mock(pose, options):
    pytest.importorskip("onnxruntime")
    mock = rz.mock.MockRuntime(**pose)
    heap = memory.PhysicalHeap(**options, backend=mock)
    with rz.Session(models.path("cpu_only_image_i8"), backend=mock, allocator=heap) as session:
        models.check(session, "cpu_only_image_i8")
        assert session.inputs[0].buffer.fd is None
    with pytest.raises(rz.AllocationError, match="no partial syncs"):
        memory.PhysicalHeap(**options, backend=rz.mock.MockRuntime(**pose, partial_sync=False))


@pytest.mark.parametrize(
    ("soc", "heaps", "name"),
    [
        ("rk3566", ROCKCHIP_HEAPS, "system-dma32"),
        ("rk3568", ROCKCHIP_HEAPS, "system-dma32"),
        ("rk3568", ["cma", "system"], "cma"),
        (None, ROCKCHIP_HEAPS, "system-dma32"),
        (None, ["cma", "system"], "system"),
        ("rk3588", ROCKCHIP_HEAPS, "system"),
        ("rk3576", ROCKCHIP_HEAPS, "system"),
    ],
)
def test_the_default_heap_is_one_that_the_npu_reaches(soc, heaps, name):
    assert memory.default_source(board(soc, heaps)).name == name


def test_with_no_low_heap_an_rk3566_takes_the_runtimes_memory(caplog):
    spy = board("rk3566", ["system"])
    with rz.Session(models.path("classifier_i8_rk3566"), backend=spy):
        assert "allocate" not in spy.names()
    assert "rk3566 may not reach above 4 GiB" in caplog.text


def test_memory_without_a_session_is_neither_made_nor_freed_during_a_run(spy, monkeypatch):
    monkeypatch.setattr(pause, "_PATIENCE", 60)
    running, may_end, during_a_run = threading.Event(), threading.Event(), []

    def run(real, *args):
        running.set()
        may_end.wait(60)
        time.sleep(0.05)
        running.clear()
        return real(*args)

    def note(real, *args):
        during_a_run.append(running.is_set())
        return real(*args)

    with rz.RuntimeMemory(backend=spy) as source, rz.Session(models.path("cpu_only_i8"), backend=spy) as session:
        first = source.allocate(4096)
        spy.calls.clear()
        spy.replace.update(rknn_run=run, rknn_create_mem=note, rknn_destroy_mem=note)
        with ThreadPoolExecutor(1) as thread:
            thread.submit(session.invoke)
            assert running.wait(60)
            first.close()
            may_end.set()
            source.allocate(4096).close()
    assert [name for name in spy.names() if name.endswith("_mem")][:2] == ["rknn_destroy_mem", "rknn_create_mem"]
    assert not any(during_a_run)


def test_two_loads_from_such_memory_do_not_wait_for_each_other(backend, monkeypatch):
    monkeypatch.setattr(pause, "_PATIENCE", 90)
    source, both_loading = rz.RuntimeMemory(backend=backend), threading.Barrier(2)

    def load(_):
        meetings = [both_loading]

        def allocate(size, alignment, flags):
            if meetings:
                meetings.pop().wait(60)
            return source.allocate(size, alignment)

        allocator = memory.CallbackAllocator(allocate, source.free)
        with rz.Session(models.path("cpu_only_i8"), backend=backend, allocator=allocator) as session:
            models.check(session, "cpu_only_i8")

    with source, ThreadPoolExecutor(2) as threads:
        list(threads.map(load, range(2), timeout=60))
