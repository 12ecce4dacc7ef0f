"""The driver's stand-in accepts, refuses and reports what other tests rely on."""

import contextlib
import errno
import fcntl
import mmap
import os
import socket
import struct
import subprocess
import sys

import pytest

from support import driver

pytestmark = [pytest.mark.npu, pytest.mark.emulated, pytest.mark.skipif(not driver.EMULATED, reason="no stand-in")]

HEAP = "/dev/dma_heap/system"
HEAP_ALLOC, SYNC, SYNC_PARTIAL = 0xC0184800, 0x40086200, 0x40106202
IMPORT, EXPORT, GEM_CLOSE, ACTION, SUBMIT = 0xC00C642E, 0xC00C642D, 0x40086409, 0xC0086440, 0xC0686441
GET_PHYS, UDMABUF_CREATE = 0xC0104801, 0x40187542
GET_IOMMU_EN = 18
READ, END = 1, 4


def request(fd, number, layout, *fields):
    return struct.unpack(layout, fcntl.ioctl(fd, number, struct.pack(layout, *fields)))


@contextlib.contextmanager
def fails_with(code):
    with pytest.raises(OSError, match=rf"\[Errno {code}\]"):
        yield


@pytest.fixture
def keep():
    """Close an fd after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda fd: (stack.callback(os.close, fd), fd)[1]


@pytest.fixture
def npu(keep):
    return keep(os.open("/dev/dri/renderD129", os.O_RDWR))


@pytest.fixture
def allocate(keep):
    def allocate(size=4096, flags=os.O_RDWR | os.O_CLOEXEC, heap=HEAP):
        return keep(request(keep(os.open(heap, os.O_RDONLY)), HEAP_ALLOC, "QIIQ", size, 0, flags, 0)[1])

    return allocate


def test_heap_allocation_is_traced_and_rounded_to_pages(allocate):
    with driver.trace() as events:
        fd = allocate(5000, heap="/dev/dma_heap/cma")
    assert events == [("heap_alloc", {"heap": "cma", "size": 5000, "fd": fd, "errno": 0})]
    assert os.lseek(fd, 0, os.SEEK_END) == 8192


def test_heap_honours_the_fd_flags(allocate):
    assert not os.get_inheritable(allocate(flags=os.O_RDWR | os.O_CLOEXEC))
    assert os.get_inheritable(allocate(flags=os.O_RDWR))
    with fails_with(errno.EACCES):
        mmap.mmap(allocate(flags=os.O_RDONLY), 4096)


@pytest.mark.parametrize("bad", [{"size": 0}, {"flags": os.O_RDWR | os.O_APPEND}])
def test_heap_refuses_bad_requests(allocate, bad):
    with fails_with(errno.EINVAL):
        allocate(**bad)


def test_a_cma_heap_locates_only_its_own_buffers(allocate, keep, monkeypatch):
    path = "/dev/dma_heap/cma"
    heap, first, second = keep(os.open(path, os.O_RDONLY)), allocate(5000, heap=path), allocate(heap=path)
    low, high = (request(heap, GET_PHYS, "QI4x", 0, fd)[0] for fd in (first, second))
    assert (high - low, low >> 30) == (8192, 1)
    for foreign in allocate(), allocate(heap=f"{path}-uncached"):
        with fails_with(errno.EINVAL):
            request(heap, GET_PHYS, "QI4x", 0, foreign)
    monkeypatch.setenv("NPU_CMA_BASE", "0x140000000")
    assert request(heap, GET_PHYS, "QI4x", 0, first)[0] == low + 2**32
    monkeypatch.setenv("NPU_CMA_BASE", "0")
    with fails_with(errno.EINVAL):
        request(heap, GET_PHYS, "QI4x", 0, first)


def test_udmabuf_needs_a_seal_and_a_first_start(keep):
    node, memfd = keep(os.open("/dev/udmabuf", os.O_RDWR)), keep(os.memfd_create("pages", os.MFD_ALLOW_SEALING))
    os.write(memfd, b"npu".ljust(4096))
    argument = bytearray(struct.pack("IIQQ", memfd, 1, 0, 4096))
    with fails_with(errno.EINVAL):
        fcntl.ioctl(node, UDMABUF_CREATE, argument)
    fcntl.fcntl(memfd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    fd = keep(fcntl.ioctl(node, UDMABUF_CREATE, argument))
    with mmap.mmap(fd, 4096) as pages:
        assert (pages[:3], os.get_inheritable(fd)) == (b"npu", False)
    with fails_with(errno.EINVAL):
        request(fd, SYNC, "Q", READ | END)
    request(fd, SYNC, "Q", READ)
    request(fd, SYNC, "Q", READ | END)


def test_u_dma_buf_checks_the_range_of_a_sync(keep):
    attribute = keep(os.open("/sys/class/u-dma-buf/udmabuf0/sync_for_cpu", os.O_WRONLY))
    with driver.trace() as events:
        os.pwrite(attribute, b"0x0000100000000109", 0)
    assert events == [("u_dma_buf_sync", {"to": "cpu", "offset": 4096, "size": 256, "direction": 2, "errno": 0})]
    with fails_with(errno.EINVAL):
        os.pwrite(attribute, b"0x0080000000000109", 0)


def test_handles_and_requests_are_counted(npu, allocate):
    fd = allocate()
    handles, requests = driver.live_handles(), driver.requests()
    with driver.trace() as events:
        handle = request(npu, IMPORT, "IIi", 0, 0, fd)[0]
        assert request(npu, IMPORT, "IIi", 0, 0, fd)[0] == handle
        assert driver.live_handles() == handles + 1
        request(npu, GEM_CLOSE, "II", handle, 0)
        with fails_with(errno.EINVAL):
            request(npu, GEM_CLOSE, "II", handle, 0)
    assert (driver.live_handles(), driver.requests()) == (handles, requests + 4)
    assert [(event.kind, event.handle, event.errno) for event in events] == [
        ("import", handle, 0),
        ("import", handle, 0),
        ("destroy", handle, 0),
        ("destroy", handle, errno.EINVAL),
    ]


def test_export_honours_cloexec(npu, allocate, keep):
    handle = request(npu, IMPORT, "IIi", 0, 0, allocate())[0]
    fds = [keep(request(npu, EXPORT, "IIi", handle, flags, -1)[2]) for flags in (0, os.O_CLOEXEC)]
    request(npu, GEM_CLOSE, "II", handle, 0)
    assert [os.get_inheritable(fd) for fd in fds] == [True, False]


@pytest.mark.parametrize("kind", ["memfd", "file"])
def test_only_dma_bufs_import_and_sync(kind, npu, keep, tmp_path):
    fd = keep(os.memfd_create("dmabuf") if kind == "memfd" else os.open(tmp_path / "file", os.O_RDWR | os.O_CREAT))
    os.ftruncate(fd, 4096)
    with fails_with(errno.EINVAL):
        request(npu, IMPORT, "IIi", 0, 0, fd)
    with fails_with(errno.ENOTTY):
        request(fd, SYNC, "Q", READ)
    with fails_with(errno.ENOTTY):
        request(fd, SYNC_PARTIAL, "QII", READ, 0, 64)


def test_another_process_recognises_a_dma_buf(allocate):
    child = f"""
import fcntl, os, socket, struct
(fd,) = socket.recv_fds(socket.socket(fileno=0), 1, 1)[1]
fcntl.ioctl(fd, {SYNC}, struct.pack("Q", {READ}))
fcntl.ioctl(os.open("/dev/dri/renderD129", os.O_RDWR), {IMPORT}, struct.pack("IIi", 0, 0, fd))
"""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        socket.send_fds(ours, [b"x"], [allocate()])
        with driver.trace() as events:
            subprocess.run([sys.executable, "-c", child], stdin=theirs, check=True)
    assert [(event.kind, event.errno) for event in events] == [("dma_buf_sync", 0), ("import", 0)]


def test_partial_sync_can_be_switched_off(allocate, monkeypatch):
    fd = allocate()
    with driver.trace() as events:
        request(fd, SYNC_PARTIAL, "QII", READ | END, 128, 64)
    assert events == [("dma_buf_sync", {"fd": fd, "flags": 5, "partial": 1, "offset": 128, "size": 64, "errno": 0})]
    monkeypatch.setenv("NPU_NO_PARTIAL_SYNC", "1")
    with fails_with(errno.ENOTTY):
        request(fd, SYNC_PARTIAL, "QII", READ, 0, 64)
    request(fd, SYNC, "Q", READ)
    with fails_with(errno.EINVAL):
        request(fd, SYNC, "Q", END)


def test_iommu_can_be_switched_off(npu, monkeypatch):
    assert request(npu, ACTION, "II", GET_IOMMU_EN, 0)[1] == 1
    monkeypatch.setenv("NPU_NO_IOMMU", "1")
    assert request(npu, ACTION, "II", GET_IOMMU_EN, 0)[1] == 0


def test_jobs_can_be_made_to_fail(npu, monkeypatch):
    request(npu, SUBMIT, "104x")
    monkeypatch.setenv("NPU_JOB_ERRNO", str(errno.ETIMEDOUT))
    with fails_with(errno.ETIMEDOUT):
        request(npu, SUBMIT, "104x")


def test_heaps_can_be_hidden(monkeypatch):
    monkeypatch.setenv("NPU_HEAPS", "hidden")
    assert not os.path.exists(HEAP)
    assert not os.access(HEAP, os.F_OK)
    with fails_with(errno.ENOENT):
        os.listdir("/dev/dma_heap")
    with fails_with(errno.ENOENT):
        os.open(HEAP, os.O_RDONLY)


def test_heaps_can_be_denied(monkeypatch):
    assert os.access(HEAP, os.R_OK)
    monkeypatch.setenv("NPU_HEAPS", "denied")
    assert "system" in os.listdir("/dev/dma_heap")
    assert os.path.exists(HEAP)
    assert not os.access(HEAP, os.R_OK)
    with fails_with(errno.EACCES):
        os.open(HEAP, os.O_RDONLY)


def test_traces_nest(allocate):
    with driver.trace() as outer:
        allocate(1)
        with driver.trace() as inner:
            allocate(2)
        allocate(3)
    assert [event.size for event in inner] == [2]
    assert [event.size for event in outer] == [1, 2, 3]
