"""The dma-bufs that frames came in lately, so that each buffer of a ring is imported once."""

from __future__ import annotations

import os
import time

from .. import InputError
from ..memory import Buffer

LIMIT = 64
IDLE_SECONDS = 10.0  # a kept buffer holds its memory, even after its producer has gone

# By device and inode, the least recently used first. It has no lock, which a fork or a finalizer could find held:
# each step is atomic, and a race costs at most a second import.
_buffers: dict[tuple[int, int], tuple[Buffer, float]] = {}


def buffer_for(fd: int) -> Buffer:
    try:
        status = os.fstat(fd)
    except OSError as error:
        raise InputError(f"fd {fd} is not open", call="fstat", code=error.errno) from error
    key, now = (status.st_dev, status.st_ino), time.monotonic()
    kept = _buffers.pop(key, None)
    buffer = kept[0] if kept else Buffer.from_fd(fd)
    _buffers[key] = buffer, now
    for other, (_, used) in _buffers.copy().items():
        if len(_buffers) <= LIMIT and now - used <= IDLE_SECONDS:
            break
        _buffers.pop(other, None)
    return buffer
