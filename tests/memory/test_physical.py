"""Memory that the runtime gets by physical address."""

import errno
import mmap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rknnzero as rz
from rknnzero import memory
from rknnzero._backend import FLUSH, INVALIDATE
from rknnzero.memory import _physical
from support import allocators, driver, models
from support.spy import Spy

NAME = "cpu_only_image_i8"
BASE = 0x2000_0000

# These addresses are made up, so no real NPU may be given them.
no_hardware = pytest.mark.parametrize(
    "backend", ["mock", pytest.param("rknn", marks=pytest.mark.emulated)], indirect=True
)


@pytest.fixture
def spy(backend):
    spy = Spy(backend)
    spy.replace["iommu"] = lambda real: False
    return spy


def physical(size=1 << 20, address=BASE, **options):
    return memory.Buffer.from_physical(address, mmap.mmap(-1, size), **{"cached": False, **options})


def assert_bound_physically(spy, session):
    for tensor in (*session.inputs, *session.outputs):
        bound, buffer = spy.bound[tensor.name], tensor.buffer
        assert buffer.fd is None
        assert (bound.fd, bound.address, bound.physical_address) == (-1, buffer.address, buffer.physical_address)


@no_hardware
@pytest.mark.parametrize("name", [NAME, "cpu_only_batch_i8"])
@pytest.mark.tried_runtime
def test_inputs_and_outputs_at_physical_addresses(spy, name):
    block = physical()
    with rz.Session(models.path(name), backend=spy) as session:
        inputs, expected = models.reference(name)
        session.inputs[0].bind(block.slice(4096, 4096))
        session.outputs[0].bind(block.slice(8192 + 64, 8192))
        session.inputs[0].write(inputs[0])
        models.assert_close(session.run({}), expected)
        assert_bound_physically(spy, session)
        assert [spy.bound[key].physical_address for key in ("image", "y")] == [BASE + 4096, BASE + 8192 + 64]


@no_hardware
def test_weights_scratch_and_tensors_of_two_models_in_a_physical_arena(spy):
    block = physical()
    with memory.Region(block) as region, memory.Arena(region, 1 << 19) as arena:
        sessions, places = {}, []
        for name in (NAME, "cpu_only_2d_fp16"):
            spy.bound.clear()
            sessions[name] = rz.Session(models.path(name), backend=spy, allocator=arena, external="all")
            assert_bound_physically(spy, sessions[name])
            assert len(spy.bound) == 4
            for bound in spy.bound.values():
                assert (bound.fd, bound.physical_address) == (-1, BASE + bound.address - block.address)
            places.append({key: bound.physical_address for key, bound in spy.bound.items()})
        assert places[0]["scratch"] == places[1]["scratch"]
        assert len({*places[0].values(), *places[1].values()}) == 7
        for name, session in 2 * list(sessions.items()):
            models.check(session, name)
        assert not {"rknn_create_mem_from_fd", "rknn_create_mem"} & set(spy.names())
        for session in sessions.values():
            session.close()


@no_hardware
def test_the_iommu_rule(spy):
    with rz.Session(models.path(NAME), backend=spy) as session, pytest.raises(rz.UnsupportedError, match="below 4 GiB"):
        session.inputs[0].bind(physical(address=2**32 - 4096))
    for state, words in [(True, "IOMMU is on"), (None, "unknown state")]:
        spy.replace["iommu"] = lambda real, state=state: state
        with pytest.raises(rz.UnsupportedError, match=words):
            rz.Session(models.path(NAME), backend=spy, allocator=memory.Region(physical()))
    assert "rknn_create_mem_from_phys" not in spy.names()
    for insisting in memory.Region(physical(ignore_iommu=True)), allocators.physical_heap(spy, ignore_iommu=True):
        with rz.Session(models.path(NAME), backend=spy, allocator=insisting) as session:
            models.check(session, NAME)
            assert_bound_physically(spy, session)


@no_hardware
def test_cached_memory_is_flushed_before_a_run_and_invalidated_after(spy):
    flush, invalidate = (lambda *where, name=name: spy.note(name, where) for name in ("flush", "invalidate"))
    block = physical(cached=True, flush=flush, invalidate=invalidate)
    with rz.Session(models.path("one_image_i8"), backend=spy, allocator=memory.Region(block)) as session:
        spy.calls.clear()
        session.invoke()
        assert spy.names() == ["flush", "rknn_run", "invalidate"]
        assert spy.arguments("flush") + spy.arguments("invalidate") == [(0, 576), (640, 4608)]
    for options, expected in [
        ({}, ["invalidate", "flush"]),
        ({"write": False}, ["invalidate"]),
        ({"read": False}, ["flush"]),
    ]:
        spy.calls.clear()
        with block.slice(100, 100).cpu_access(**options):
            pass
        assert spy.calls == [(name, (64, 192)) for name in expected]


def test_the_callers_mapping_stays_until_the_last_view_goes():
    region = mmap.mmap(-1, 8192)
    with memory.Buffer.from_physical(BASE, region, cached=False) as buffer:
        view = buffer.slice(4096, 16).view()
        assert repr(buffer) == "<Buffer of 8192 bytes, physical=0x20000000>"
    view[0] = 7
    assert region[4096] == 7
    with pytest.raises(BufferError):
        region.close()
    del view
    region.close()


def test_unsuitable_regions_are_refused_and_let_go_of():
    region, closed = mmap.mmap(-1, 8192), mmap.mmap(-1, 1)
    closed.close()
    taken, dma_buf = physical(), memory.SharedMemory().allocate(4096)
    for address, candidate, options, message in [
        (BASE, region, {"cached": True}, "needs flush"),
        (BASE, region, {"cached": True, "flush": print}, "needs flush"),
        (BASE, region, {"flush": print}, "cached=True"),
        (BASE, region, {"cached": None}, "cached must"),
        (BASE, region, {"ignore_iommu": "no"}, "ignore_iommu must"),
        (0, region, {}, "physical_address must"),
        (BASE + 64, region, {}, "equally far into a page"),
        (BASE, 0x7F00_0000, {}, "open mmap"),
        (BASE, closed, {}, "open mmap"),
        (BASE, b"", {}, "not empty"),
        (BASE, np.zeros(64)[::2], {}, "unbroken"),
        (BASE, np.array([None]), {}, "plain bytes"),
        (BASE + 4096, taken.view()[4096:], {}, "already covers"),
        (BASE, dma_buf.view(), {}, "already covers"),
    ]:
        with pytest.raises(rz.InputError, match=message):
            memory.Buffer.from_physical(address, candidate, **{"cached": False, **options})
    region.close()
    assert not memory.Buffer.from_physical(BASE, mmap.mmap(-1, 64, prot=mmap.PROT_READ), cached=False).writable


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3000), st.sampled_from([1, 3, 128, 1000, 4096])) | st.integers(0, 9)))
def test_a_region_shares_no_cache_line_and_loses_no_space(steps):
    region, live = memory.Region(physical(16384)), []
    for step in steps:
        if isinstance(step, int):
            if live:
                region.free(live.pop(step % len(live)))
            continue
        try:
            live.append(region.allocate(*step))
        except rz.AllocationError:
            assert live
            continue
        assert live[-1].address % step[1] == 0
        assert live[-1].offset + live[-1].size <= 16384
        lines = [line for b in live for line in range(b.offset // 128, (b.offset + max(b.size, 1) + 127) // 128)]
        assert len(lines) == len(set(lines))
    assert region.stats.live == sum(buffer.size for buffer in live)
    live.clear()
    assert region.allocate(16384).physical_address == BASE
    with pytest.raises(rz.AllocationError, match=r"16385 bytes.*0 of its 16384"):
        region.allocate(16385)


@no_hardware
@pytest.mark.tried_runtime
@pytest.mark.usefixtures("with_partial_sync")
def test_a_cma_heap_by_physical_address(spy):
    told = []
    spy.replace["physical_address"] = lambda real, *args: told.append(real(*args)) or told[-1]
    with rz.Session(models.path(NAME), backend=spy, allocator=memory.PhysicalHeap(backend=spy)) as session:
        assert [spy.bound[key].physical_address for key in ("image", "y")] == told[-2:]
        assert_bound_physically(spy, session)
        models.check(session, NAME)
    with rz.Session(models.path("one_image_i8"), backend=spy, allocator=memory.PhysicalHeap(backend=spy)) as session:
        spy.calls.clear()
        session.invoke()
        assert [args[1:] for args in spy.arguments("sync_range")] == [(FLUSH, 0, 576), (INVALIDATE, 0, 4608)]

    def no_partial_sync(real, *args):
        raise OSError(errno.ENOTTY, "no partial sync")

    spy.replace["sync_range"] = no_partial_sync
    with pytest.raises(rz.AllocationError, match=r"no partial syncs.*cached=False"):
        memory.PhysicalHeap(backend=spy)


@pytest.mark.emulated
@pytest.mark.parametrize("backend", ["rknn"], indirect=True)
@pytest.mark.parametrize(("source", "lowest"), [(memory.PhysicalHeap, 0x4000_0000), (memory.IkwzmDevice, 0x3000_0000)])
@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.usefixtures("with_partial_sync")
def test_a_whole_model_in_a_boards_physical_memory(spy, monkeypatch, source, lowest, cached):
    del spy.replace["iommu"]
    monkeypatch.setenv("NPU_NO_IOMMU", "1")
    with driver.trace() as events, source(cached=cached) as allocator:  # noqa: SIM117
        with rz.Session(models.path(NAME), backend=spy, allocator=allocator, external="all") as session:
            models.check(session, NAME)
            assert_bound_physically(spy, session)
    # The runtime syncs scratch in the middle of a run, which it cannot do by physical address.
    external = ["weights", "image", "y"] + ["scratch"] * (not cached)
    assert {key for key, bound in spy.bound.items() if bound.fd == -1} == set(external)
    addresses = [spy.bound[key].physical_address for key in external]
    assert not [event for event in events if event.kind == "import" or event.errno]
    if source is memory.PhysicalHeap:
        assert set(addresses) <= {event.address for event in events if event.kind == "heap_phys"}
        return
    assert min(addresses) == lowest
    assert [event.uncached for event in events if event.kind == "u_dma_buf_open"] == [not cached]
    syncs = {(event.to, event.offset, event.direction) for event in events if event.kind == "u_dma_buf_sync"}
    flushes = {("device", address - lowest, 1) for address in addresses}
    assert syncs >= flushes if cached else not syncs


@pytest.fixture
def device(tmp_path, monkeypatch):
    """The files of a u-dma-buf device."""
    monkeypatch.setattr(_physical, "_DEVICES", tmp_path / "dev")
    monkeypatch.setattr(_physical, "_ATTRIBUTES", tmp_path / "sys")
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/npu").write_bytes(bytes(65536))
    folder = tmp_path / "sys/npu"
    folder.mkdir(parents=True)
    values = {"phys_addr": f"{BASE:#018x}", "size": 65536, "sync_mode": 1, "dma_coherent": 0}
    for name, value in {**values, "sync_for_cpu": 0, "sync_for_device": 0}.items():
        (folder / name).write_text(f"{value}\n")
    return folder


def test_u_dma_buf_syncs_a_range_with_one_write(device):
    with memory.IkwzmDevice("npu") as source, source.allocate(4096), source.allocate(200) as buffer:
        assert (source.size, buffer.physical_address) == (65536, BASE + 4096)
        with buffer.cpu_access():
            assert (device / "sync_for_cpu").read_text() == "0x0000100000000109"
        assert (device / "sync_for_device").read_text() == "0x0000100000000105"


def test_u_dma_buf_has_one_user_at_a_time(device):
    with memory.IkwzmDevice("npu") as source:
        buffer = source.allocate(1)
    with pytest.raises(rz.AllocationError, match="in use"):
        memory.IkwzmDevice("npu")
    buffer.close()
    memory.IkwzmDevice("npu").close()


@pytest.mark.parametrize(
    ("attribute", "value", "cached", "message"),
    [
        ("phys_addr", "0xffff8000", True, "below 4 GiB"),
        ("phys_addr", "", True, "instead of a number"),
        ("dma_coherent", "1", True, "declared coherent"),
        ("sync_mode", "0", False, "mapped cached.*echo 2"),
        ("sync_mode", "1", False, "device memory.*echo 2"),
        ("sync_mode", "5", True, "device memory.*echo 2"),
    ],
)
def test_u_dma_buf_settings_that_would_go_wrong_are_refused(device, attribute, value, cached, message):
    (device / attribute).write_text(value)
    with pytest.raises(rz.AllocationError, match=message):
        memory.IkwzmDevice("npu", cached=cached)


def test_u_dma_buf_names(device):
    with pytest.raises(rz.AllocationError, match="modprobe u-dma-buf absent="):
        memory.IkwzmDevice("absent")
    with pytest.raises(rz.InputError, match="without /dev"):
        memory.IkwzmDevice("/dev/npu")
