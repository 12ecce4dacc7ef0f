"""A model that outlasts its file's name. RKNNLite reads it at `load_rknn`, so programs delete the file after that."""

from __future__ import annotations

import os
import weakref

import rknnzero as rz


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class ModelFile:
    """Holds the file open, and no copy of it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, (str, os.PathLike)):
            raise rz.InputError(f"load_rknn takes the path of a .rknn file, not {type(path).__name__}")
        rz.describe(path)
        self.path = os.path.realpath(path) if ".." in os.fsdecode(path) else os.path.abspath(path)
        self._fd = os.open(self.path, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._fd)
        self._identity = _identity(os.fstat(self._fd))

    def is_at_its_path(self) -> bool:
        try:
            return _identity(os.stat(self.path)) == self._identity
        except OSError:
            return False

    def path_or_bytes(self) -> str | bytes:
        """What to give a `Session`."""
        if self.is_at_its_path():
            return self.path
        if not self._close.alive or _identity(os.fstat(self._fd)) != self._identity:
            raise rz.ModelError(f"{self.path} has changed since load_rknn. Call load_rknn and init_runtime again")
        with open(self._fd, "rb", closefd=False) as file:
            file.seek(0)
            return file.read()

    def close(self) -> None:
        self._close()
