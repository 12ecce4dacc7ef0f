"""A context that is driven by hand, to ask the runtime what a session would assume. Nothing is freed but by exit."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
from typing import Any

import rknnzero as rz
import rknnzero_sys
from rknnzero import memory
from rknnzero_sys import constants as c
from rknnzero_sys import ffi

BUFFER_SIZE = 1 << 16  # more than any tensor of the built-in models, however it is padded


class Raw:
    def __init__(self) -> None:
        self.runtime = rknnzero_sys.load()
        self.handle = ffi.new("rknn_context *")
        self.run_function = "rknn_run"
        self._buffers: list[memory.Buffer] = []

    @classmethod
    def of(cls, model: str, flags: int = 0) -> Raw:
        raw = cls()
        if code := raw.init(model, flags):
            raise rz.DeviceError(f"rknn_init returned {code}")
        return raw

    def init(self, model: str, flags: int = 0) -> int:
        return int(self.runtime.rknn_init(self.handle, ffi.new("char[]", os.fsencode(model)), 0, flags, ffi.NULL))

    def call(self, function: str, *args: Any) -> None:
        if code := getattr(self.runtime, function)(self.handle[0], *args):
            raise rz.DeviceError(f"{function} returned {code}")

    def run(self) -> None:
        self.call(self.run_function, *[ffi.NULL] * (self.run_function == "rknn_run"))

    def query(self, name: str, struct: str = "rknn_tensor_attr", **changes: Any) -> Any:
        answer = ffi.new(f"{struct} *")
        self.call("rknn_query", getattr(c, f"RKNN_QUERY_{name}"), answer, ffi.sizeof(struct))
        for field, value in changes.items():
            setattr(answer, field, value)
        return answer

    def foreign(self, size: int = BUFFER_SIZE, offset: int = 0) -> tuple[Any, memory.Buffer]:
        """The descriptor of a new dma-buf, with an fd that is the caller's to close."""
        buffer = memory.default_source("rknn").allocate(max(BUFFER_SIZE, offset + size))
        self._buffers.append(buffer)
        assert buffer.fd is not None
        return self.wrap(os.dup(buffer.fd), ffi.cast("void *", buffer.address), size, offset), buffer

    def wrap(self, fd: int, address: Any, size: int, offset: int = 0) -> Any:
        return _checked(self.runtime.rknn_create_mem_from_fd(self.handle[0], fd, address, size, offset))

    def own(self) -> Any:
        return _checked(self.runtime.rknn_create_mem(self.handle[0], BUFFER_SIZE))

    def bind(self, attr: Any, size: int = BUFFER_SIZE, offset: int = 0) -> tuple[Any, memory.Buffer]:
        descriptor, buffer = self.foreign(size, offset)
        self.call("rknn_set_io_mem", descriptor, attr)
        return descriptor, buffer

    def bind_pixels(self) -> tuple[Any, memory.Buffer]:
        return self.bind(self.query("INPUT_ATTR", type=c.RKNN_TENSOR_UINT8))

    def syncs(self, descriptor: Any) -> bool:
        """Whether a run makes a request on the descriptor's fd. With the fd closed, one leaves EBADF in errno."""
        self.run()
        spare = os.dup(descriptor.fd)
        os.close(descriptor.fd)
        try:
            ffi.errno = 0
            self.run()
            return bool(ffi.errno == errno.EBADF)
        finally:
            os.dup2(spare, descriptor.fd)


def protect(buffer: memory.Buffer, *, start: int = 0, access: int = 0) -> None:
    """With no `access`, the process dies when its CPU touches the buffer from that page on. A device still can."""
    address, size = ctypes.c_void_p(buffer.address + start), ctypes.c_size_t(buffer.size - start)
    if start % mmap.PAGESIZE or ctypes.CDLL(None).mprotect(address, size, access):
        raise rz.DeviceError("mprotect failed")


def _checked(descriptor: Any) -> Any:
    if descriptor == ffi.NULL:
        raise rz.AllocationError("the runtime made no descriptor")
    return descriptor
