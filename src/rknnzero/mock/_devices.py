"""Other devices, such as a camera or RGA, which use memory without the CPU's cache."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import DeviceMemory
from .._base.arrays import Array
from .._base.checks import whole_number
from .._errors import InputError
from ._memory import find_physical
from ._ram import Ram, block_of


def write(buffer: DeviceMemory | int, data: Any, offset: int) -> None:
    ram, start, size = _locate(buffer)
    try:
        flat = np.frombuffer(data.tobytes() if isinstance(data, np.ndarray) else memoryview(data).tobytes(), np.uint8)
    except TypeError:
        raise InputError(f"A device writes an array or bytes, not {type(data).__name__}.") from None
    offset = whole_number("offset", offset, 0, size)
    if offset + len(flat) > size:
        raise InputError(f"{len(flat)} bytes at offset {offset} do not fit a buffer of {size}.")
    if not ram.cpu.flags.writeable:
        raise InputError("This buffer is read-only. Give the device a writable fd.")
    if ram.block and ram.block.heap is None:
        ram.start_caching()
    ram.device_write(start + offset, flat, spoil=True)


def read(buffer: DeviceMemory | int) -> Array:
    ram, start, size = _locate(buffer)
    return ram.device[start : start + size].copy()


def _locate(buffer: DeviceMemory | int) -> tuple[Ram, int, int]:
    if not isinstance(buffer, DeviceMemory):
        ram = _map(whole_number("a buffer or its fd", buffer, 0, 2**31 - 1))
        return ram, 0, len(ram.cpu)
    if buffer.fd is not None:
        return _map(buffer.fd), buffer.offset, buffer.size
    return *(find_physical(buffer.physical_address or 0) or (Ram(None, buffer.view()), 0)), buffer.size


def _map(fd: int) -> Ram:
    try:
        return block_of(fd).map(fd)
    except (OSError, ValueError) as error:
        raise InputError(f"fd {fd} is not an open buffer: {error}.") from None
