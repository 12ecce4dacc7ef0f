"""The simulated caches, by raw calls."""

import mmap
import os
import tempfile

import numpy as np
import pytest

from rknnzero._backend import FLUSH, INVALIDATE, SYNC_WRITE
from rknnzero._errors import InputError
from rknnzero.mock import MockRuntime
from rknnzero_sys import constants as c
from rknnzero_sys import ffi

MODEL = "cpu_only_2d_fp16"
NO_FLUSH, NO_INVALIDATE = c.RKNN_FLAG_DISABLE_FLUSH_INPUT_MEM_CACHE, c.RKNN_FLAG_DISABLE_FLUSH_OUTPUT_MEM_CACHE


@pytest.fixture
def raw(make_raw):
    return make_raw(heap="system")


def test_a_sync_moves_whole_lines_and_no_others(raw):
    (fd, cpu), kernel = raw.buffer(4096), MockRuntime(partial_sync=True).kernel  # Any mock's kernel serves.
    assert cpu.all()
    junk = cpu[0]
    cpu[:] = 1
    assert (raw.mock.device_read(fd) == junk).all()
    kernel.sync_range(fd, FLUSH, 70, 1)
    assert np.flatnonzero(raw.mock.device_read(fd) == 1).tolist() == list(range(64, 128))
    kernel.sync(fd, INVALIDATE)  # It drops the dirty lines.
    assert np.flatnonzero(cpu == 1).tolist() == list(range(64, 128))


def test_a_devices_data_needs_an_invalidation_and_loses_to_a_dirty_line(raw):
    fd, cpu = raw.buffer(4096)
    cpu[130] = 9
    raw.mock.device_write(fd, np.full(256, 2, np.uint8))
    assert not (cpu[:256].reshape(4, 64) == 2).all(axis=1).any()
    raw.mock.kernel.sync(fd, INVALIDATE)
    assert (cpu[:256].reshape(4, 64) == 2).all(axis=1).tolist() == [True, True, False, True]


def test_writing_the_old_data_again_after_a_device_counts(raw):
    fd, cpu = raw.buffer(4096)
    for _ in range(2):
        cpu[:] = 1
        raw.mock.kernel.sync(fd, FLUSH)
        assert (raw.mock.device_read(fd) == 1).all()
        raw.mock.device_write(fd, bytes(4096))


def test_uncached_heaps_and_plain_files_are_coherent(make_raw):
    raw = make_raw(heap="cma-uncached")
    with tempfile.TemporaryFile() as file:
        file.truncate(4096)
        with mmap.mmap(file.fileno(), 0) as plain:
            for fd, cpu in (raw.buffer(4096), (file.fileno(), plain)):
                cpu[0] = 3
                raw.mock.kernel.sync(fd, INVALIDATE)
                assert (cpu[0], raw.mock.device_read(fd)[0]) == (3, 3)


def test_udmabuf(raw):
    with tempfile.TemporaryFile() as file:
        file.write(b"\1" * mmap.PAGESIZE)
        file.flush()
        with pytest.raises(OSError, match="Invalid"):
            raw.mock.kernel.udmabuf(file.fileno(), 100)
        fd = raw.mock.kernel.udmabuf(file.fileno(), mmap.PAGESIZE)
    raw.fds.append(fd)
    os.pwrite(fd, b"\2", 0)
    with pytest.raises(OSError, match="Invalid"):
        raw.mock.kernel.sync(fd, FLUSH)
    assert raw.mock.device_read(fd)[0] == 1
    for flags in (SYNC_WRITE, FLUSH):
        raw.mock.kernel.sync(fd, flags)
    assert raw.mock.device_read(fd)[0] == 2


@pytest.mark.parametrize(
    ("pose", "own", "flags", "flushed", "invalidated"),
    [
        ({"version": "1.5.2", "partial_sync": True}, False, 0, True, True),
        ({"version": "1.5.2"}, False, 0, False, False),
        ({"version": "1.5.2", "partial_sync": False}, False, 0, False, False),
        ({"version": "1.5.2", "partial_sync": False}, True, 0, True, True),
        ({}, False, 0, False, False),
        ({}, True, 0, True, True),
        ({}, True, NO_FLUSH, False, True),
        ({}, True, NO_INVALIDATE, True, False),
    ],
)
def test_what_the_runtime_syncs(make_raw, pose, own, flags, flushed, invalidated):
    raw, seen = make_raw(heap="system", **pose), []
    context = raw.with_function(MODEL, lambda x: seen.append(x) or np.full((1, 20), 5), flags)
    views = []
    for attr in (raw.attr(context, "NATIVE_INPUT", pass_through=1), raw.attr(context, "NATIVE_OUTPUT")):
        mem = raw.lib.rknn_create_mem(context, 40) if own else raw.memory(context, 40)[0]
        assert raw.lib.rknn_set_io_mem(context, mem, attr) == 0
        views.append(np.frombuffer(ffi.buffer(mem.virt_addr, 40), "f2"))
    views[0][:] = 3
    raw.run(context)
    assert ((seen[0] == 3).all(), (views[1] == 5).all()) == (flushed, invalidated)


def test_without_an_invalidation_an_output_is_the_previous_frames(raw):
    context = raw.with_function(MODEL, lambda x: x)
    source = raw.bind(context, raw.attr(context, "INPUT"), 40).view("f2")  # Converted, so read by the CPU.
    result = raw.bind(context, raw.attr(context, "NATIVE_OUTPUT"), 40).view("f2")
    source[:] = 1
    raw.run(context)
    raw.mock.kernel.sync(raw.fds[-1], INVALIDATE)
    source[:] = 2
    raw.run(context)
    assert (result == 1).all()
    raw.mock.kernel.sync(raw.fds[-1], INVALIDATE)
    assert (result == 2).all()


def test_physical_memory_is_found_by_its_address_and_never_synced(make_raw):
    raw = make_raw(heap="cma", version="1.5.2", iommu=False)
    context = raw.with_function(MODEL, lambda x: x)
    (fd, cpu), (other_fd, other) = raw.buffer(4096), raw.buffer(4096)
    address, other_address = (raw.mock.kernel.physical_address("cma", each) for each in (fd, other_fd))
    assert abs(address - other_address) >= 4096
    assert max(address, other_address) < 1 << 32
    mem = raw.lib.rknn_create_mem_from_phys(context, address + 64, ffi.from_buffer(other), 40)
    assert raw.lib.rknn_set_io_mem(context, mem, raw.attr(context, "NATIVE_OUTPUT")) == 0
    raw.bind(context, raw.attr(context, "INPUT"), 40).view("f2")[:] = 4
    raw.run(context)
    assert np.ptp(cpu) == 0
    raw.mock.kernel.sync(fd, INVALIDATE)
    assert (cpu[64:104].view("f2") == 4).all()
    assert np.ptp(raw.mock.device_read(other_fd)) == 0


def test_bad_device_access(raw):
    fd, cpu = raw.buffer(4096)
    for arguments in [(fd, bytes(len(cpu) + 1)), (fd, b"x", -1), (fd, "text"), (None, b"x"), (1 << 20, b"x")]:
        with pytest.raises(InputError):
            raw.mock.device_write(*arguments)
