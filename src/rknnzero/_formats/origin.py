"""Telling whether two sessions were loaded from the same model, without keeping the model."""

from __future__ import annotations

import os
import zlib
from typing import NamedTuple

from .._errors import ModelError
from .model_file import read_chunks


class Origin(NamedTuple):
    size: int
    checksum: int | None = None  # of a model given as bytes. A file is read only if it comes to a comparison
    path: str = ""
    offset: int = 0
    stamp: tuple[int, ...] = ()

    @classmethod
    def of(cls, model: str | bytes | bytearray | memoryview, offset: int, size: int) -> Origin:
        if isinstance(model, str):
            return cls(size, None, os.path.abspath(model), offset, _stamp(model))
        return cls(size, zlib.crc32(memoryview(model).cast("B")[offset : offset + size]))

    def same_model(self, other: Origin) -> bool:
        if self.stamp and (self.stamp, self.offset) == (other.stamp, other.offset):
            return True
        return self.size == other.size and self._checksum() == other._checksum()

    def _checksum(self) -> int:
        if self.checksum is not None:
            return self.checksum
        if _stamp(self.path) != self.stamp:
            raise ModelError(f"{self.path} has changed since it was loaded, so its weights cannot be compared")
        checksum = 0
        for chunk in read_chunks(self.path, self.offset, self.size):
            checksum = zlib.crc32(chunk, checksum)
        return checksum


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
