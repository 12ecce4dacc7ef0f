"""Dma-heaps, udmabuf and the runtime's own memory."""

import errno
import os

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._backend import FLUSH, INVALIDATE, SYNC_START, SYNC_WRITE
from rknnzero.memory import _mapping, _udmabuf
from rknnzero_sys import constants as c
from rknnzero_sys import ffi
from support import driver, models
from support.spy import Spy

NAME = "cpu_only_2d_fp16"
(X,), EXPECTED = models.reference(NAME)

# Which heaps and modules a real board has is up to its kernel.
known_kernel = pytest.mark.parametrize(
    "backend", ["mock", pytest.param("rknn", marks=pytest.mark.emulated)], indirect=True
)


def fail(code):
    def request(real, *args):
        raise OSError(code, os.strerror(code))

    return request


def deny(spy, *heaps):
    spy.replace["allocate"] = lambda real, heap, size: fail(errno.EACCES)(real) if heap in heaps else real(heap, size)


@known_kernel
def test_the_plainest_heap_with_the_properties_is_taken(spy):
    for wanted, name in [
        ({}, "system"),
        ({"cached": False}, "system-uncached"),
        ({"below_4gib": True}, "system-dma32"),
        ({"contiguous": True}, "cma"),
        ({"contiguous": True, "below_4gib": True}, "cma"),
        ({"name": "system-uncached"}, "system-uncached"),
    ]:
        with memory.DmaHeap(**wanted, backend=spy) as heap, heap.allocate(5000) as buffer:
            assert (heap.name, spy.arguments("allocate")[-1][0]) == (name, name)
            assert (buffer.physical_address is not None) == (name == "cma")


@known_kernel
def test_a_demand_is_never_dropped(spy):
    spy.replace["heaps"] = lambda real: ["cma", "cma-secure-uncached", "system", "system-uncached", "vendor"]
    for wanted, message in [
        ({"cached": False, "contiguous": True}, "no dma-heap that is uncached and contiguous. This kernel has cma, "),
        ({"name": "system", "contiguous": True}, "not known to be cached and contiguous"),
        ({"name": "system", "below_4gib": True}, "not known to be cached and below 4 GiB"),
        ({"name": "system", "cached": False}, "not known to be uncached"),
        ({"name": "system-uncached", "cached": True}, "not known to be cached"),
        ({"name": "absent"}, "no dma-heap 'absent'"),
    ]:
        with pytest.raises(rz.AllocationError, match=message):
            memory.DmaHeap(**wanted, backend=spy)
    for wanted in [{"name": 3}, {"cached": "no"}, {"contiguous": None}, {"below_4gib": 4}]:
        with pytest.raises(rz.InputError):
            memory.DmaHeap(**wanted, backend=spy)


@known_kernel
def test_a_cma_heap_proves_each_buffer_to_be_below_4_gib(spy):
    spy.replace["physical_address"] = lambda real, heap, fd: 2**32 - 65536
    heap = memory.DmaHeap("cma", below_4gib=True, backend=spy)
    assert heap.allocate(65536).physical_address == 2**32 - 65536
    with pytest.raises(rz.AllocationError, match="0xffff0000, which is not below 4 GiB"):
        heap.allocate(65537)
    assert heap.stats.reserved == 0

    spy.replace["physical_address"] = fail(errno.ENOTTY)
    with pytest.raises(rz.AllocationError, match="does not tell its physical addresses"):
        memory.DmaHeap(contiguous=True, below_4gib=True, backend=spy)
    assert memory.DmaHeap(contiguous=True, backend=spy).allocate(1).physical_address is None


@known_kernel
def test_a_forbidden_heap_is_passed_over_unless_it_was_named(spy):
    deny(spy, "system")
    assert memory.DmaHeap(backend=spy).name == "system-dma32"
    with pytest.raises(rz.AllocationError, match="access to /dev/dma_heap/system,"):
        memory.DmaHeap("system", backend=spy).allocate(1)
    deny(spy, "system", "system-dma32", "cma")
    with pytest.raises(rz.AllocationError, match=r"udev rule.*No other heap") as caught:
        memory.DmaHeap(backend=spy)
    assert caught.value.code == errno.EACCES


@pytest.mark.emulated
@pytest.mark.parametrize(("switch", "fix"), [("hidden", "--device /dev/"), ("denied", "udev rule")])
@pytest.mark.parametrize("source", [memory.DmaHeap, memory.Udmabuf, memory.IkwzmDevice])
def test_missing_and_forbidden_devices_name_their_fixes(monkeypatch, no_leaks, source, switch, fix):
    monkeypatch.setenv("NPU_HEAPS", switch)
    with pytest.raises(rz.AllocationError, match=fix):
        source()


@known_kernel
def test_without_an_iommu_the_default_is_a_cma_heap(spy):
    spy.replace["iommu"] = lambda real: False
    with rz.Session(models.path(NAME), backend=spy) as session:
        models.check(session, NAME)
        assert {heap for heap, _ in spy.arguments("allocate")} == {"cma"}
        assert spy.bound["x"].fd == session.inputs[0].buffer.fd
    spy.replace["physical_address"] = lambda real, heap, fd: 2**33
    with pytest.raises(rz.AllocationError, match=r"IOMMU is off.*not below 4 GiB"):
        memory.default_source(spy)
    with rz.Session(models.path(NAME), backend=spy) as session:
        models.check(session, NAME)
        assert "rknn_create_mem" in spy.names()


@known_kernel
def test_udmabuf_gives_true_numbers_and_is_synced_whole(spy):
    source = memory.Udmabuf(backend=spy)
    with rz.Session(models.path(NAME), backend=spy, allocator=source, external="all") as session:
        models.check(session, NAME)
        fd = session.outputs[0].buffer.fd
        assert spy.bound["y"].fd == fd
        assert (fd, INVALIDATE) in spy.arguments("sync")
        assert (spy.bound["weights"].fd, FLUSH) in spy.arguments("sync")
        assert fd not in [args[0] for args in spy.arguments("sync_range")]
        assert "allocate" not in spy.names()
    spy.replace["iommu"] = lambda real: False
    with pytest.raises(rz.UnsupportedError, match="contiguous"):
        rz.Session(models.path(NAME), backend=spy, allocator=source)


@pytest.mark.emulated
def test_udmabuf_names_its_size_limit(no_leaks):
    with driver.trace() as events, pytest.raises(rz.AllocationError, match="size_limit_mb"):
        memory.Udmabuf().allocate(65 << 20)
    assert [(event.size, event.errno) for event in events if event.kind == "udmabuf"] == [
        (4096, 0),
        (65 << 20, errno.EINVAL),
    ]


@pytest.mark.parametrize(("exporter", "request_"), [("system", "sync_range"), ("videobuf2_dma_sg", "sync")])
def test_an_exporter_without_partial_syncs_is_synced_whole(monkeypatch, tmp_path, exporter, request_):
    spy = Spy(rz.mock.MockRuntime(partial_sync=True))
    monkeypatch.setattr(_mapping, "_FDINFO", tmp_path)
    with memory.default_source(spy).allocate(4096) as buffer:
        (tmp_path / str(buffer.fd)).write_text(f"pos:\t0\nsize:\t4096\nexp_name:\t{exporter}\nname:\tframe\n")
        with buffer.cpu_access():
            spy.calls.clear()
    assert spy.names() == [request_]


@pytest.mark.parametrize("iommu", [True, False])
def test_runtime_memory_needs_no_session_and_no_heap(spy, iommu):
    spy.replace["iommu"] = lambda real: iommu
    source = rz.RuntimeMemory(backend=spy)
    with rz.Session(models.path(NAME), backend=spy, allocator=source, external="all") as session:
        models.check(session, NAME)
        assert source.stats.buffers == spy.names().count("rknn_create_mem") == 4
        kept = session.outputs[0].array
    source.close()
    assert not {"allocate", "rknn_matmul_destroy"} & set(spy.names())
    models.assert_close([kept], EXPECTED)
    del kept
    assert spy.names()[-2:] == ["rknn_destroy_mem", "rknn_matmul_destroy"]


def test_one_sessions_runtime_memory_serves_others_after_it_has_closed(spy):
    with rz.Session(models.path(NAME), backend=spy) as owner:
        with rz.RuntimeMemory(owner) as source:
            buffer = source.allocate(4096)
        buffer.view(np.float32, X.shape)[...] = X
        owner.inputs[0].bind(buffer)
        models.assert_close(owner.run({}), EXPECTED)
    for _ in range(2):
        with rz.Session(models.path(NAME), backend=spy) as session:
            session.inputs[0].bind(buffer)
            models.assert_close(session.run({}), EXPECTED)
    assert memory.Buffer.from_fd(buffer.fd).address == buffer.address
    assert spy.names().count("rknn_destroy") == 2
    buffer.close()
    assert spy.names()[-2:] == ["rknn_destroy_mem", "rknn_destroy"]


def test_a_view_of_the_fallback_memory_outlives_its_session(spy):
    spy.replace["heaps"] = lambda real: []
    with rz.Session(models.path(NAME), backend=spy) as session:
        session.run(X)
        kept = session.outputs[0].array
    assert "rknn_destroy" not in spy.names()
    models.assert_close([kept], EXPECTED)
    del kept
    assert spy.names()[-2:] == ["rknn_destroy_mem", "rknn_destroy"]


def test_an_arena_over_runtime_memory_serves_two_models(spy):
    names = NAME, "cpu_only_image_i8"
    with rz.RuntimeMemory(backend=spy) as source, memory.Arena(source, 1 << 20) as arena:
        sessions = [rz.Session(models.path(name), backend=spy, allocator=arena, external="all") for name in names]
        for session, name in 2 * list(zip(sessions, names)):
            models.check(session, name)
        assert spy.names().count("rknn_create_mem") == 1
        assert {bound.fd for bound in spy.bound.values()} == {sessions[0].inputs[0].buffer.fd}
        assert spy.bound["image"].offset == sessions[1].inputs[0].buffer.offset > 0
        for session in sessions:
            session.close()


@pytest.mark.parametrize(
    ("options", "flag"),
    [({"cached": False}, c.RKNN_FLAG_MEMORY_NON_CACHEABLE), ({"sram": True}, c.RKNN_FLAG_MEMORY_TRY_ALLOC_SRAM)],
)
def test_uncached_memory_and_sram_need_the_second_allocation_call(spy, options, flag):
    if not spy.runtime.has("rknn_create_mem2"):
        with pytest.raises(rz.UnsupportedError, match=r"needs librknnrt [12]\."):
            rz.RuntimeMemory(**options, backend=spy)
        assert "rknn_matmul_create" not in spy.names()
        return
    source = rz.RuntimeMemory(**options, backend=spy)
    with rz.Session(models.path(NAME), backend=spy, allocator=source) as session:
        models.check(session, NAME)
        assert source.stats.buffers == (2 if "sram" in options else 0)  # uncached, it loses what the CPU writes
    assert {args[2] for args in spy.arguments("rknn_create_mem2")} == {flag}


def test_runtime_memory_refuses_what_it_cannot_do(spy):
    with rz.Session(models.path(NAME), backend=spy) as session:
        with pytest.raises(rz.InputError, match="another backend"):
            rz.RuntimeMemory(session, backend=rz.mock.MockRuntime())
        with rz.RuntimeMemory(session) as source:
            with pytest.raises(rz.AllocationError, match="less than 4 GiB"):
                source.allocate(2**32)
            spy.replace["rknn_create_mem"] = lambda real, *args: ffi.NULL
            with pytest.raises(rz.AllocationError, match="could not allocate"):
                source.allocate(1)
            assert source.stats == memory.Stats()
    with pytest.raises(rz.StateError, match="closed"):
        rz.RuntimeMemory(session)
    with pytest.raises(rz.InputError, match="takes a Session"):
        rz.RuntimeMemory("model.rknn")


def test_without_partial_syncs_a_plain_file_is_refused_before_any_run():
    def refuse(real, *args):
        raise OSError(errno.ENOTTY, os.strerror(errno.ENOTTY))

    spy = Spy(rz.mock.MockRuntime(partial_sync=False))
    with memory.SharedMemory(backend=spy).allocate(4096) as file, rz.Session(models.path(NAME), backend=spy) as session:
        spy.replace["sync"] = refuse
        with pytest.raises(rz.InputError, match="not a dma-buf"):
            session.inputs[0].bind(memory.Buffer.from_fd(file.fd, backend=spy))


def test_someone_elses_fresh_udmabuf_is_started_once_and_left_with_no_access_open():
    pytest.importorskip("onnxruntime")
    spy = Spy(rz.mock.MockRuntime(partial_sync=False))
    pages = _udmabuf._sealed_pages(4096)
    fd = spy.kernel.udmabuf(pages, 4096)
    buffer = memory.Buffer.from_fd(fd, backend=spy)
    os.close(pages)
    os.close(fd)
    with buffer, rz.Session(models.path(NAME), backend=spy) as session:
        session.inputs[0].bind(buffer)
        assert [flags for fd, flags in spy.arguments("sync") if fd == buffer.fd] == [
            FLUSH,
            SYNC_START | SYNC_WRITE,
            FLUSH,
        ]
        session.inputs[0].write(X)
        models.assert_close(session.run({}), EXPECTED)
