"""/dev/rga, and the dma-bufs that it has imported. It stays open only while one of those is mapped."""

import contextlib
import errno
import fcntl
import mmap
import os
import re
import time
import weakref
from pathlib import Path
from typing import Any, NamedTuple, Optional

from rknnzero_sys.media import ffi

from ...memory import Buffer
from .limits import KINDS, RGA3, Refusal
from .task import Job, encode

_NODE = "/dev/rga"
_OLDEST_DRIVER = (1, 2, 20)
_FAILURES_BEFORE_REST, _REST_SECONDS = 3, 10.0  # a job that hangs takes the driver a second to give up
_DRIVER_VERSION, _CORE_VERSIONS, _IMPORT, _RELEASE, _RUN = (
    ffi.integer_const(f"RGA_{name}")
    for name in ("IOC_GET_DRVIER_VERSION", "IOC_GET_HW_VERSION", "IOC_IMPORT_BUFFER", "IOC_RELEASE_BUFFER", "BLIT_SYNC")
)
_ADVICE = {
    errno.ENOENT: f"there is no {_NODE}: it needs Rockchip's kernel, and in a container `--device {_NODE}`",
    errno.EACCES: f"this user may not open {_NODE}: join its group, usually video, or give it one with a udev rule",
    errno.EPERM: f"this process may not open {_NODE}: in a container, add `--device {_NODE}`",
}

_by_process: "weakref.WeakValueDictionary[int, Device]" = weakref.WeakValueDictionary()


class RgaFacts(NamedTuple):
    """Later versions may add fields: use them by name."""

    driver_version: Optional[str]
    cores: tuple[str, ...]
    """The kind of each core that `fit` knows: "RGA3" or "RGA2"."""
    needs_low_memory: bool
    """Whether RGA2 reaches only the first 4 GiB, on a board that may have memory above that."""
    problem: Optional[str]
    """Why `fit` cannot use RGA at all, as "cause: fix"."""


def rga_facts() -> RgaFacts:
    """Ask RGA's driver what this machine has. It runs no job."""
    try:
        device = open_device()
    except Refusal as refusal:
        return RgaFacts(None, (), False, str(refusal))
    limited = any(kind.needs_low_memory for kind in device.kinds) and not device.all_memory_is_low
    return RgaFacts(_dotted(device.driver) or None, tuple(kind.name for kind in device.cores), limited, device.problem)


def open_device() -> "Device":
    """A forked child gets its own, since the driver ties imports to the open file."""
    if os.environ.get("RKNNZERO_RGA") == "0":
        raise Refusal("RKNNZERO_RGA is 0: unset it to use RGA")
    pid = os.getpid()
    return _by_process.get(pid) or _by_process.setdefault(pid, Device())


class Device:
    def __init__(self) -> None:
        try:
            self.fd = os.open(_NODE, os.O_RDWR)
        except OSError as error:
            raise Refusal(_ADVICE.get(error.errno or 0, f"{_NODE} cannot be opened: {error.strerror}")) from None
        weakref.finalize(self, os.close, self.fd).atexit = False
        self.pid = os.getpid()
        self.driver, versions = self._versions()
        self.cores = [kind for version, kind in KINDS.items() for other in versions if other == version]
        self.kinds = tuple(dict.fromkeys(self.cores))
        self.all_memory_is_low = 0 < _end_of_memory() <= 2**32
        self.problem: Optional[str] = None
        if self.driver < _OLDEST_DRIVER:
            self.problem = f"RGA's driver is older than {_dotted(_OLDEST_DRIVER)}: update the kernel"
        elif not self.kinds:
            listed = ", ".join("{:x}.{:x}.{:05x}".format(*version) for version in versions)
            self.problem = f"the limits of RGA {listed} are not known: report this board"
        self._failures, self._failed_at, self._failure = 0, 0.0, ""

    def import_of(self, buffer: Buffer) -> "Import":
        """It is kept with the dma-buf's mapping, so it goes when the last buffer does, and keeps this device open."""
        attachments = buffer.attachments
        found: Import = attachments.get(self) or attachments.setdefault(self, Import(self))
        return found

    def check_health(self) -> None:
        if self.problem:
            raise Refusal(self.problem)
        if self._failures >= _FAILURES_BEFORE_REST and time.monotonic() < self._failed_at + _REST_SECONDS:
            raise Refusal(f"{self._failure}. It gets no job for {_REST_SECONDS:.0f} seconds")

    def run(self, job: Job, source: "Handle", target: "Handle") -> None:
        """Returns when the picture is drawn. Raises OSError."""
        fcntl.ioctl(self.fd, _RUN, encode(job, source.number, target.number, self.driver, RGA3 in self.kinds))
        self._failures = 0

    def failed(self, error: OSError) -> Refusal:
        self._failure = f"RGA failed a job ({error.strerror}), and dmesg may say why"
        self._failures, self._failed_at = self._failures + 1, time.monotonic()
        return Refusal(self._failure)

    def _versions(self) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
        driver, cores = ffi.new("struct rga_version_t *"), ffi.new("struct rga_hw_versions_t *")
        try:
            fcntl.ioctl(self.fd, _DRIVER_VERSION, ffi.buffer(driver))
            fcntl.ioctl(self.fd, _CORE_VERSIONS, ffi.buffer(cores))
        except OSError:  # the single-core driver of 4.19 kernels
            return (), []
        first, *rest = [(each.major, each.minor, each.revision) for each in [driver, *cores.version][: cores.size + 1]]
        return first, [*rest]


class Handle:
    """The driver's name for a dma-buf. It is released when nothing refers to it, so never during a job."""

    def __init__(self, device: Device, fd: int) -> None:
        self.number: int = _request(device, _IMPORT, memory=fd, size=os.fstat(fd).st_size).handle
        weakref.finalize(self, _release, device, self.number).atexit = False


class Import:
    """What is known of one dma-buf."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._handle: Optional[Handle] = None
        self._refusal: Optional[str] = None
        self.may_be_low = True  # until the driver refuses it for a core that needs that

    def handle(self, name: str, fd: int) -> Handle:
        if self._refusal:
            raise Refusal(self._refusal)
        if self._handle:
            return self._handle
        try:
            handle = Handle(self._device, fd)
        except OSError as error:
            refusal = f"RGA cannot import the {name}'s memory ({error.strerror})"
            self._refusal = None if error.errno == errno.ENOMEM else refusal
            raise Refusal(refusal) from None
        if not _is_filled_by_kernel(fd):
            self._handle = handle
        return handle


def _request(device: Device, request: int, **fields: int) -> Any:
    entry = ffi.new("struct rga_external_buffer *", fields)
    pool = ffi.new("struct rga_buffer_pool *", {"buffers": int(ffi.cast("uintptr_t", entry)), "size": 1})
    fcntl.ioctl(device.fd, request, ffi.buffer(pool))
    return entry


def _release(device: Device, number: int) -> None:
    if device.pid == os.getpid():  # a forked child would release its parent's
        with contextlib.suppress(OSError):  # closing the device releases it too
            _request(device, _RELEASE, handle=number)


def _is_filled_by_kernel(fd: int) -> bool:
    """A USB camera's driver copies frames in with the CPU, and only a new import flushes them from the cache."""
    return "videobuf2_vmalloc" in _proc(f"self/fdinfo/{fd}")


def _end_of_memory() -> int:
    """The highest physical address in use, or 0. The amount of RAM does not tell: some may be moved above 4 GiB."""
    zones = re.findall(r"spanned +(\d+)(?:(?!spanned).)*start_pfn: +(\d+)", _proc("zoneinfo"), re.DOTALL)
    return max((int(pages) + int(start) for pages, start in zones), default=0) * mmap.PAGESIZE


def _proc(name: str) -> str:
    try:
        return Path("/proc", name).read_text(errors="replace")
    except OSError:
        return ""


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
