"""Dma-bufs made of ordinary pages by the mainline kernel's /dev/udmabuf."""

import errno
import fcntl
import mmap
import os
import sys
import tempfile

from .._backend import FLUSH, SYNC_START, SYNC_WRITE
from .._errors import AllocationError
from .._runtime.choice import BackendChoice, choose
from ._heaps import Source, advice_for, map_and_close
from ._mapping import Mapping

_ADVICE = {
    errno.ENOENT: "Load the module (`modprobe udmabuf`), or in a container add `--device /dev/udmabuf`",
    errno.EINVAL: "A buffer may be 64 MiB at most, unless /sys/module/udmabuf/parameters/size_limit_mb is raised",
}


class Udmabuf(Source):
    """Cached, scattered dma-bufs for a kernel without dma-heaps. The NPU needs its IOMMU to use them.

    The out-of-tree module u-dma-buf is something else: see `IkwzmDevice`.
    """

    def __init__(self, *, backend: BackendChoice = None) -> None:
        super().__init__(choose(backend).kernel)
        self._map(mmap.PAGESIZE)  # only a request shows whether this user may have one

    def _map(self, size: int) -> Mapping:
        try:
            pages = _sealed_pages(size)
            try:
                fd = self._kernel.udmabuf(pages, size)
            finally:
                os.close(pages)
        except OSError as error:
            otherwise = _ADVICE.get(error.errno or 0, "Close buffers or sessions that are no longer needed")
            message = f"udmabuf refused {size} bytes: {error.strerror}. {advice_for('/dev/udmabuf', error, otherwise)}"
            raise AllocationError(message, call="UDMABUF_CREATE", code=error.errno) from error
        mapping = map_and_close(fd)
        mapping.whole_syncs_only = True
        for flags in (SYNC_START | SYNC_WRITE, FLUSH):  # it refuses every flush until it has seen a START
            mapping.sync(self._kernel, flags, 0, size)
        return mapping

    def __repr__(self) -> str:
        return "Udmabuf()"


def _sealed_pages(size: int) -> int:
    sealable = sys.platform == "linux" and hasattr(os, "memfd_create")
    if sealable:
        fd = os.memfd_create("rknnzero-udmabuf", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    else:  # enough for the mock
        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    try:
        os.ftruncate(fd, size)
        if sealable:
            fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    except BaseException:
        os.close(fd)
        raise
    return fd
