"""Reading and writing arrays, and making a file without harming one that is there."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz


def holds_arrays(data: bytes) -> bool:
    return data.startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"))


def read_arrays(data: bytes, name: str) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """The array of a .npy file, or those of a .npz file by name."""
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else {key: loaded[key] for key in loaded.files}
    except Exception as error:  # NumPy lets through the errors of zipfile, zlib and the tokenizer
        if "allow_pickle" in str(error):
            raise rz.InputError(f"{name} holds pickled objects, which could run code. Save plain arrays") from None
        raise rz.InputError(f"{name} is damaged, or not from np.save or np.savez: {error}") from None


def write_array(archive: zipfile.ZipFile, name: str, array: NDArray[Any]) -> None:
    """As np.savez, but one array at a time, and under any name."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.save(member, array, allow_pickle=False)


@contextlib.contextmanager
def new_file(path: Path, force: bool, read_files: Iterable[str | Path | None]) -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` if the block succeeds. Even `force` spares the `read_files`."""

    def check() -> None:
        if path.exists() and not path.is_file():
            raise rz.InputError(f"{path} is a folder or a device. Give the name of a file to write")
        if path.exists() and any(os.path.exists(file) and path.samefile(file) for file in read):
            raise rz.InputError(f"{path} is one of the files that this command reads. Choose another name")
        if os.path.lexists(path) and not force:
            raise rz.InputError(f"{path} exists. Choose another name, or replace it with --force")

    read = [file for file in read_files if file]
    check()
    try:
        folder = tempfile.TemporaryDirectory(prefix=".rknnzero-", dir=path.parent)
    except OSError as error:
        raise rz.InputError(f"{path} cannot be written in {path.parent.absolute()}: {error.strerror}") from None
    with folder:
        draft = Path(folder.name, path.name)
        yield draft
        check()  # the work may have taken a while
        os.replace(draft, path)
