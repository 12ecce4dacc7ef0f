import copy
import os
import sys

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._backend import SYNC_END, SYNC_READ, SYNC_WRITE
from support import process


@pytest.fixture
def source(backend):
    with memory.default_source(backend) as source:
        yield source


def test_the_default_source_suits_the_backend(source, backend):
    assert repr(source) == {"mock": "SharedMemory()", "rknn": "DmaHeap('system')"}[backend.name]


def test_views_and_slices_share_the_memory(source):
    with source.allocate(1000) as buffer, buffer.slice(128, 256) as part:
        buffer.view()[:] = 0
        part.view(np.float32, (8, 8))[0, 1] = 1.5
        assert buffer.view(np.float32)[33] == 1.5
        assert (part.fd, part.offset, part.address, part.size) == (buffer.fd, 128, buffer.address + 128, 256)
        assert np.asarray(part).ctypes.data == part.address
        assert np.array(part).ctypes.data != part.address
        assert memoryview(part if sys.version_info >= (3, 12) else part.view()).nbytes == 256
        assert not os.get_inheritable(buffer.fd)


def test_memory_returns_with_the_last_view_or_slice(source):
    buffer = source.allocate(1000)
    view, part = buffer.view()[10:], buffer.slice(0, 8)
    view[:] = 7
    buffer.close()
    buffer.close()
    part.close()
    assert (source.stats.live, view.sum()) == (1000, 7 * 990)
    del view
    assert source.stats == memory.Stats(peak=1000, misses=1)
    for use in (buffer.view, lambda: buffer.fd, lambda: buffer.address, lambda: buffer.slice(0, 1)):
        with pytest.raises(rz.StateError, match="closed"):
            use()


def test_nothing_reaches_outside_a_buffer(source):
    buffer = source.allocate(100)
    for attempt in [
        lambda: buffer.view(np.float32, 26),
        lambda: buffer.view(np.uint8, (-1, -1)),
        lambda: buffer.view(np.uint8, (2**62, 4)),
        lambda: buffer.view(np.uint8, (0, 2**70)),
        lambda: buffer.view(object, 1),
        lambda: buffer.view("pixels"),
        lambda: buffer.slice(-1, 1),
        lambda: buffer.slice(50, 51),
        lambda: buffer.slice(0.5, 1),
        lambda: memory.Buffer.from_fd(buffer.fd, size=1 << 30),
        lambda: memory.Buffer.from_fd(buffer.fd, offset=1 << 30),
        lambda: copy.copy(buffer),
        memory.Buffer,
    ]:
        with pytest.raises(rz.InputError):
            attempt()


def test_what_is_no_dma_buf_is_named(tmp_path):
    reader, writer = os.pipe()
    os.close(writer)
    with open(tmp_path / "empty", "wb") as empty:
        for fd, message in [(reader, "not a dma-buf"), (empty.fileno(), "empty"), (10**6, "not open"), (-1, "fd must")]:
            with pytest.raises(rz.InputError, match=message):
                memory.Buffer.from_fd(fd)
    os.close(reader)


@pytest.mark.skipif(sys.platform != "linux", reason="counts fds in /proc")
def test_one_fd_per_dma_buf_however_often_it_is_imported(backend):
    fd = backend.kernel.allocate("system", 4096)
    before = len(process.dma_buf_fds())
    buffers = [memory.Buffer.from_fd(fd, 64, offset) for offset in (0, 64, 64)]
    assert len(process.dma_buf_fds()) == before + 1
    os.close(fd)
    buffers[1].view()[:] = 9
    assert buffers[2].view().tolist() == [9] * 64


def test_a_read_only_fd_gives_read_only_views_until_a_writable_one_comes(tmp_path):
    (tmp_path / "frame").write_bytes(b"\1" * 4096)
    with open(tmp_path / "frame", "rb") as read_only, open(tmp_path / "frame", "r+b") as writable:
        first = memory.Buffer.from_fd(read_only.fileno())
        view = first.view()
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True
        second = memory.Buffer.from_fd(writable.fileno())
    second.view()[0] = 5
    assert (second.address, view[:2].tolist()) == (first.address, [5, 1])


@pytest.mark.usefixtures("with_partial_sync")
def test_cpu_access_brackets_whole_cache_lines(spy):
    with memory.default_source(spy).allocate(4096) as buffer:
        for options, direction in [({}, SYNC_READ | SYNC_WRITE), ({"write": False}, SYNC_READ)]:
            with buffer.slice(100, 100).cpu_access(**options) as data:
                assert (data.size, data.flags.writeable) == (100, not options)
            assert spy.arguments("sync_range")[-2:] == [(buffer.fd, end | direction, 64, 192) for end in (0, SYNC_END)]
