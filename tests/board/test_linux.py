"""The real kernel's table, on made-up trees and on a board."""

import ctypes
import errno
import mmap
import os
import struct
from types import SimpleNamespace

import pytest

from rknnzero._backend import FLUSH, INVALIDATE
from rknnzero._board import linux
from rknnzero._board.linux import LinuxKernel

DRM_VERSION = 0xC0406400 if ctypes.sizeof(ctypes.c_void_p) == 8 else 0xC0246400


class Tree:
    """A made-up root. Each node is a file that holds its driver's name."""

    def __init__(self, root):
        self.root, self.kernel = root, LinuxKernel(root)
        self.requests, self.failures, self.iommu, self.address = [], [], 1, 0

    def add(self, path, content=b""):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def add_to_sysfs(self, node, driver):
        device = self.root / "sys/class/drm" / node / "device"
        device.mkdir(parents=True)
        (device / "driver").symlink_to(f"../../bus/platform/drivers/{driver}")

    def ioctl(self, fd, number, argument):
        self.requests.append((fd, number, argument))
        if self.failures:
            raise OSError(self.failures.pop(), "made up")
        if number == DRM_VERSION:
            size, address = struct.unpack_from("@3iNP", argument)[3:]
            name = os.pread(fd, size, 0)
            ctypes.memmove(address, name, len(name))
        elif number in (0xC0086440, 0xC0087200):
            assert os.pread(fd, 32, 0) == (b"rknpu" if number == 0xC0086440 else b"not DRM")
            assert argument == struct.pack("=II", 18, 0)
            return struct.pack("=II", 18, self.iommu)
        elif number == 0xC0184800:
            return argument[:8] + struct.pack("=I", 77) + argument[12:]
        elif number == 0xC0104801:
            return struct.pack("=Q", self.address) + argument[8:]
        elif number == 0x40187542:
            return 78 if isinstance(argument, bytearray) else argument  # as fcntl.ioctl does
        return argument


@pytest.fixture
def tree(tmp_path, monkeypatch):
    tree = Tree(tmp_path)
    monkeypatch.setattr(linux, "fcntl", SimpleNamespace(ioctl=tree.ioctl))
    return tree


@pytest.fixture
def refuse(monkeypatch):
    """Make a node fail to open, which its mode cannot do when the tests run as root."""

    def refuse(node, code):
        def guarded_open(path, *arguments, **options):
            if path == str(node):
                raise OSError(code, os.strerror(code))
            return open(path, *arguments, **options)

        monkeypatch.setattr(linux, "open", guarded_open, raising=False)

    return refuse


def test_an_empty_tree(tree):
    assert (tree.kernel.heaps(), tree.kernel.iommu(), tree.kernel.soc()) == ([], None, None)
    assert "no rknpu device" in tree.kernel.explain_missing_npu()


def test_allocation_asks_the_heap_and_closes_it(tree):
    tree.add("dev/dma_heap/system")
    tree.add("dev/dma_heap/linux,cma")
    assert tree.kernel.heaps() == ["linux,cma", "system"]
    assert tree.kernel.allocate("system", 5000) == 77
    ((heap, *request),) = tree.requests
    assert request == [0xC0184800, struct.pack("=QIIQ", 5000, 0, os.O_RDWR | os.O_CLOEXEC, 0)]
    with pytest.raises(OSError, match="Bad file"):
        os.fstat(heap)


def test_a_failed_allocation_keeps_the_errno_and_closes_the_heap(tree):
    tree.add("dev/dma_heap/cma")
    tree.failures = [errno.ENOMEM]
    with pytest.raises(OSError, match=f"Errno {errno.ENOMEM}"):
        tree.kernel.allocate("cma", 1)
    with pytest.raises(OSError, match="Bad file"):
        os.fstat(tree.requests[0][0])


def test_only_a_plausible_physical_address_is_passed_on(tree):
    tree.add("dev/dma_heap/cma")
    tree.address = 0x1_2345_6000
    assert tree.kernel.physical_address("cma", 9) == 0x1_2345_6000
    assert tree.requests[0][1:] == (0xC0104801, struct.pack("=QII", 0, 9, 0))
    for tree.address in (0, 2**64 - errno.EINVAL):
        with pytest.raises(OSError, match="no physical address"):
            tree.kernel.physical_address("cma", 9)


def test_a_udmabuf_is_the_requests_result(tree):
    with pytest.raises(FileNotFoundError):
        tree.kernel.udmabuf(9, 8192)
    tree.add("dev/udmabuf")
    assert tree.kernel.udmabuf(9, 8192) == 78
    ((node, *request),) = tree.requests
    assert request == [0x40187542, struct.pack("=IIQQ", 9, 1, 0, 8192)]
    with pytest.raises(OSError, match="Bad file"):
        os.fstat(node)


@pytest.mark.parametrize("heap", ["absent", "", "..", "../dma_heap/system", "a\0"])
def test_names_that_are_no_heap(tree, heap):
    tree.add("dev/dma_heap/system")
    with pytest.raises(FileNotFoundError):
        tree.kernel.allocate(heap, 1)


def test_syncs_retry_only_when_interrupted(tree):
    tree.failures = [errno.EINTR, errno.EAGAIN]
    tree.kernel.sync(9, FLUSH)
    tree.failures = [errno.ENOTTY, errno.EINTR]
    with pytest.raises(OSError, match=f"Errno {errno.ENOTTY}"):
        tree.kernel.sync_range(9, INVALIDATE, 128, 256)
    whole, part = (9, 0x40086200, struct.pack("=Q", 6)), (9, 0x40106202, struct.pack("=QII", 1, 128, 256))
    assert tree.requests == [whole] * 3 + [part] * 2


@pytest.mark.parametrize(("offset", "size"), [(-1, 1), (0, 1 << 32)])
def test_ranges_are_never_cut_to_fit(tree, offset, size):
    with pytest.raises(OSError, match=f"Errno {errno.EINVAL}"):
        tree.kernel.sync_range(9, FLUSH, offset, size)
    assert not tree.requests


@pytest.mark.parametrize("state", [0, 1])
@pytest.mark.parametrize(("node", "driver"), [("dev/dri/renderD128", b"rknpu"), ("dev/rknpu", b"not DRM")])
def test_only_the_npu_is_asked_about_the_iommu(tree, node, driver, state):
    tree.add("dev/dri/renderD129", b"panthor")
    assert tree.kernel.iommu() is None
    assert "no rknpu device" in tree.kernel.explain_missing_npu()
    tree.add(node, driver)
    tree.iommu = state
    assert tree.kernel.iommu() is bool(state)
    assert tree.kernel.explain_missing_npu() is None


def test_a_driver_that_does_not_know_the_question(tree):
    tree.add("dev/rknpu")
    tree.failures = [errno.EINVAL]
    assert tree.kernel.iommu() is None


@pytest.mark.parametrize("path", ["proc/device-tree", "sys/firmware/devicetree/base"])
@pytest.mark.parametrize(
    ("compatible", "soc"),
    [
        (b"rockchip,rk3588-evb\0rockchip,rk3588\0", "rk3588"),
        (b"xunlong,orangepi-5\0rockchip,rk3588s\0", "rk3588"),
        (b"rockchip,rk3568-evb\0rockchip,rk3566\0", "rk3566"),
        (b"radxa,rock3a\0rockchip,rk3568\0", "rk3568"),
        (b"rockchip,rv1126b\0", "rv1126b"),
        (b"raspberrypi,5-model-b\0brcm,bcm2712\0", None),
    ],
)
def test_soc(tree, path, compatible, soc):
    tree.add(f"{path}/compatible", compatible)
    assert tree.kernel.soc() == soc


@pytest.mark.parametrize(("driver", "words"), [("rocket", "mainline `rocket`"), ("RKNPU", "not in /dev")])
def test_the_driver_that_holds_the_npu_is_named(tree, driver, words):
    tree.add(f"sys/bus/platform/drivers/{driver}/bind")
    assert "no rknpu device" in tree.kernel.explain_missing_npu()
    tree.add(f"sys/bus/platform/drivers/{driver}/fdab0000.npu")
    assert words in tree.kernel.explain_missing_npu()


@pytest.mark.parametrize(
    ("mode", "code", "words"),
    [
        (0o660, errno.EACCES, "(group render) is denied: run `sudo usermod -aG render"),
        (0o600, errno.EACCES, "(group render) is denied: add a udev rule"),
        (0o666, errno.EPERM, "--device"),
    ],
)
@pytest.mark.parametrize("path", ["dev/dri/renderD129", "dev/rknpu"])
def test_a_node_that_cannot_be_opened(tree, refuse, monkeypatch, path, mode, code, words):
    node = tree.add(path, b"rknpu")
    node.chmod(mode)
    if not node.stat().st_gid:
        os.chown(node, -1, 44)
    tree.add_to_sysfs("renderD129", "RKNPU")
    monkeypatch.setattr(linux, "grp", SimpleNamespace(getgrgid=lambda _: SimpleNamespace(gr_name="render")))
    refuse(node, code)
    explanation = tree.kernel.explain_missing_npu()
    assert str(node) in explanation
    assert words in explanation
    assert tree.kernel.iommu() is None


def test_a_forbidden_gpu_is_not_taken_for_the_npu(tree, refuse):
    refuse(tree.add("dev/dri/renderD128", b"panthor"), errno.EACCES)
    tree.add_to_sysfs("renderD128", "panthor")
    assert "no rknpu device" in tree.kernel.explain_missing_npu()


@pytest.mark.npu
def test_a_board_describes_itself():
    kernel = LinuxKernel()
    assert kernel.explain_missing_npu() is None
    assert kernel.soc().startswith(("rk", "rv"))
    assert isinstance(kernel.iommu(), bool)


@pytest.mark.npu
def test_a_board_allocates_and_syncs():
    kernel = LinuxKernel()
    if "system" not in kernel.heaps() or not os.access("/dev/dma_heap/system", os.R_OK):
        pytest.skip("this board has no system heap that this user may open")
    fd = kernel.allocate("system", mmap.PAGESIZE + 1)
    try:
        assert os.lseek(fd, 0, os.SEEK_END) == 2 * mmap.PAGESIZE
        assert not os.get_inheritable(fd)
        with mmap.mmap(fd, mmap.PAGESIZE) as writer, mmap.mmap(fd, mmap.PAGESIZE) as reader:
            writer[:3] = b"npu"
            kernel.sync(fd, FLUSH)
            kernel.sync(fd, INVALIDATE)
            assert reader[:4] == b"npu\0"
    finally:
        os.close(fd)
