"""The real kernel's table: dma-heaps, cache syncs, and what it says of the NPU and the SoC."""

from __future__ import annotations

import array
import contextlib
import errno
import fcntl
import grp
import os
import re
import stat
import struct

_HEAP_ALLOCATE, _ALLOCATION = 0xC0184800, struct.Struct("=QIIQ")  # size, fd, fd flags, heap flags
_HEAP_LOCATE, _LOCATION = 0xC0104801, struct.Struct("=QI4x")  # physical address, fd; Rockchip's kernels only
_UDMABUF_CREATE, _UDMABUF = 0x40187542, struct.Struct("=IIQQ")  # memfd, flags, offset, size
_UDMABUF_CLOEXEC = 1
_SYNC, _SYNC_ARGUMENT = 0x40086200, struct.Struct("=Q")  # flags
_SYNC_RANGE, _RANGE = 0x40106202, struct.Struct("=QII")  # flags, offset, size; Rockchip's kernels only
_DRM_ACTION, _NON_DRM_ACTION, _ACTION = 0xC0086440, 0xC0087200, struct.Struct("=II")  # action, answer
_GET_DRIVER_VERSION, _GET_IOMMU = 1, 18
# Three version numbers, then a length and a pointer each for name, date and description: its size follows the word's.
_VERSION = struct.Struct("@3iNPNPNP")
_DRM_VERSION = 0xC0006400 | _VERSION.size << 16

_DRIVER = "rknpu"
_NON_DRM_NODE = "dev/rknpu"
_VERSION_FILES = ("sys/module/rknpu/version", "proc/rknpu/version", "sys/kernel/debug/rknpu/version")
_COMPATIBLE = ("proc/device-tree/compatible", "sys/firmware/devicetree/base/compatible")
# A letter after an RK number is only a package or a grade (rk3588s), but an RV chip with a "b" has another NPU.
_SOC = re.compile(rb"rockchip,(rk\d{4}|rv\d{4}b?)")
_CUT_DOWN = (b"rk3582", b"rk3583")  # RK3588s with cores fused off. Their device trees name the whole chip too
_NPU_INTERRUPT = re.compile(rb"\b[0-9a-f]+\.(?:rk)?npu\b.*")  # once in a line, which is one core's


def _pack(layout: struct.Struct, *fields: int) -> bytes:
    try:
        return layout.pack(*fields)
    except struct.error:
        raise OSError(errno.EINVAL, f"Out of range for a kernel request: {fields}") from None


def _request(fd: int, number: int, layout: struct.Struct, *fields: int) -> bytes:
    argument = _pack(layout, *fields)
    while True:
        try:
            return fcntl.ioctl(fd, number, argument)
        except (InterruptedError, BlockingIOError):
            continue


def _is_npu(fd: int) -> bool:
    """Whether a DRM node's driver is rknpu. Driver-specific requests mean something else to any other."""
    name = array.array("B", bytes(32))
    try:
        _request(fd, _DRM_VERSION, _VERSION, 0, 0, 0, len(name), name.buffer_info()[0], 0, 0, 0, 0)
    except OSError:
        return False
    return name.tobytes().rstrip(b"\0") == _DRIVER.encode()


def _explain_unopened(node: str, error: OSError) -> str:
    try:
        status = os.stat(node)
    except OSError:
        status = None
    if error.errno != errno.EACCES or status is None:
        return (
            f"{node} cannot be opened ({error.strerror}): in a container, start it with --device {node}, "
            "and otherwise look for rknpu errors in dmesg."
        )
    try:
        group = grp.getgrgid(status.st_gid).gr_name
    except KeyError:  # a container need not have a name for the host's group
        group = str(status.st_gid)
    if status.st_gid and status.st_mode & stat.S_IRGRP and status.st_mode & stat.S_IWGRP:
        fix = f"run `sudo usermod -aG {group} $USER` and log in again (in a container, --group-add {status.st_gid})"
    else:
        fix = "add a udev rule that gives it mode 0660 and a group that you are in"
    return f"Permission to open {node} (group {group}) is denied: {fix}."


class LinuxKernel:
    """The `Kernel` of a real board. Paths are looked up under `root`."""

    def __init__(self, root: str | os.PathLike[str] = "/") -> None:
        self._root = os.fspath(root)

    def heaps(self) -> list[str]:
        try:
            return sorted(os.listdir(self._path("dev/dma_heap")))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def allocate(self, heap: str, size: int) -> int:
        return self._ask_heap(heap, _HEAP_ALLOCATE, _ALLOCATION, size, 0, os.O_RDWR | os.O_CLOEXEC, 0)[1]

    def physical_address(self, heap: str, fd: int) -> int:
        address = self._ask_heap(heap, _HEAP_LOCATE, _LOCATION, 0, fd)[0]
        if not 0 < address < 2**48:  # a kernel that knows the request may still leave 0 or an errno in the answer
            raise OSError(errno.EINVAL, "The heap gave no physical address", heap)
        return address

    def udmabuf(self, memfd: int, size: int) -> int:
        # With a mutable argument, ioctl returns the request's own result, which here is the fd.
        argument = bytearray(_pack(_UDMABUF, memfd, _UDMABUF_CLOEXEC, 0, size))
        node = os.open(self._path("dev/udmabuf"), os.O_RDWR)
        try:
            return int(fcntl.ioctl(node, _UDMABUF_CREATE, argument))
        finally:
            os.close(node)

    def sync(self, fd: int, flags: int) -> None:
        _request(fd, _SYNC, _SYNC_ARGUMENT, flags)

    def sync_range(self, fd: int, flags: int, offset: int, size: int) -> None:
        _request(fd, _SYNC_RANGE, _RANGE, flags, offset, size)

    def iommu(self) -> bool | None:
        answer = self._ask_npu(_GET_IOMMU)
        return None if answer is None else bool(answer)

    def driver_version(self) -> str | None:
        if code := self._ask_npu(_GET_DRIVER_VERSION):
            return f"{code // 10000}.{code // 100 % 100}.{code % 100}"
        for path in _VERSION_FILES:
            with contextlib.suppress(OSError), open(self._path(path), "rb") as file:
                if found := re.search(rb"\d+\.\d+\.\d+", file.read()):
                    return found[0].decode()
        return None

    def live_cores(self) -> int | None:
        with contextlib.suppress(OSError), open(self._path("proc/interrupts"), "rb") as file:
            if count := len(_NPU_INTERRUPT.findall(file.read())):
                return count
        # A container may hide that file. This driver on this kernel is known to serve only core 0.
        return 1 if self.driver_version() == "0.9.3" and os.uname().release.startswith("6.1.") else None

    def soc(self) -> str | None:
        for path in _COMPATIBLE:
            try:
                with open(self._path(path), "rb") as file:
                    names = _SOC.findall(file.read())
            except OSError:
                continue
            if names:
                chip = names[-1]  # the list runs from the board to the chip
                return str(next((name for name in names if name in _CUT_DOWN), chip).decode())
        return None

    # The rest serves diagnoses, and is no part of `Kernel`.

    def npu_node(self) -> str | None:
        return self._find_npu()[0]

    def driver(self) -> str | None:
        if self.npu_node() or self._drives_a_device("RKNPU") or os.path.exists(self._path(_NON_DRM_NODE)):
            return _DRIVER
        return "rocket" if self._drives_a_device("rocket") else None

    def heap_access(self) -> dict[str, bool]:
        access = dict.fromkeys(sorted(self._list("dev/dma_heap")), False)
        for heap in access:
            with contextlib.suppress(OSError):
                os.close(os.open(self._path(f"dev/dma_heap/{heap}"), os.O_RDONLY))
                access[heap] = True
        return access

    def explain_missing_npu(self) -> str | None:
        """None if an rknpu device can be opened, otherwise one sentence of the form "cause: fix"."""
        node, unopened = self._find_npu()
        if node:
            return None
        if unopened:
            return unopened[0]
        if self._drives_a_device("rocket"):
            return (
                "The NPU is under the mainline `rocket` driver, which librknnrt cannot use: "
                "boot a kernel with Rockchip's rknpu driver, such as your distribution's vendor kernel."
            )
        if self._drives_a_device("RKNPU"):
            return (
                "The rknpu driver is running but its node is not in /dev: start the container with "
                "--device /dev/dri (or --device /dev/rknpu, if the host has that)."
            )
        return (
            "There is no rknpu device in /dev/dri or at /dev/rknpu: boot a kernel with Rockchip's rknpu driver "
            "and the NPU enabled in its device tree, or, in a container, start it with --device /dev/dri."
        )

    def _find_npu(self) -> tuple[str | None, list[str]]:
        """The node that opens, and why those before it did not."""
        non_drm_node = self._path(_NON_DRM_NODE)
        unopened: list[str] = []
        for node in [non_drm_node, *self._drm_candidates()]:
            try:
                with open(node, "r+b", buffering=0) as device:
                    if node == non_drm_node or _is_npu(device.fileno()):
                        return node, unopened
            except FileNotFoundError:
                continue
            except OSError as error:
                unopened.append(_explain_unopened(node, error))
        return None, unopened

    def _ask_npu(self, action: int) -> int | None:
        non_drm_node = self._path(_NON_DRM_NODE)
        for node in [non_drm_node, *self._drm_candidates()]:
            with contextlib.suppress(OSError), open(node, "r+b", buffering=0) as device:
                if node == non_drm_node or _is_npu(device.fileno()):
                    number = _NON_DRM_ACTION if node == non_drm_node else _DRM_ACTION
                    return int(_ACTION.unpack(_request(device.fileno(), number, _ACTION, action, 0))[1])
        return None

    def _ask_heap(self, heap: str, number: int, layout: struct.Struct, *fields: int) -> tuple[int, ...]:
        if heap in ("", ".", "..") or "/" in heap or "\0" in heap:
            raise OSError(errno.ENOENT, "No such dma-heap", heap)
        node = os.open(self._path(f"dev/dma_heap/{heap}"), os.O_RDONLY)
        try:
            return layout.unpack(_request(node, number, layout, *fields))
        finally:
            os.close(node)

    def _path(self, relative: str) -> str:
        return os.path.join(self._root, relative)

    def _list(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._path(folder))
        except OSError:
            return []

    def _drives_a_device(self, driver: str) -> bool:
        return any(name.endswith("npu") for name in self._list(f"sys/bus/platform/drivers/{driver}"))

    def _drm_candidates(self) -> list[str]:
        """The DRM nodes that sysfs does not rule out, render nodes first: opening a card can take over a display."""
        nodes = []
        for name in sorted(self._list("dev/dri"), reverse=True):
            try:
                driver = os.path.basename(os.readlink(self._path(f"sys/class/drm/{name}/device/driver")))
            except OSError:
                driver = _DRIVER
            if name.startswith(("renderD", "card")) and driver.lower() == _DRIVER:
                nodes.append(self._path(f"dev/dri/{name}"))
        return nodes
