"""The container of a recording: a header, a manifest and plain arrays. docs/recordings.md describes it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import os
import stat
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from .._base.arrays import Array
from .._errors import InputError, ModelError
from .recording_manifest import array_types, parse, stored_size

SUFFIX = ".rknnrec"
VERSION = 1
MAGIC = b"\x89RZR\r\n\x1a\n"
MAX_MANIFEST_BYTES = 16 << 20
MAX_DATA_BYTES = 4 << 30

_SIZES = struct.Struct("<8sIIQ")  # magic, version, manifest's length, data's length
_HEADER_SIZE = _SIZES.size + 64  # two SHA-256 digests follow


def checked_path(path: Any) -> str:
    if not isinstance(path, (str, os.PathLike)):
        raise InputError(f"a recording is given by its path, not by a {type(path).__name__}")
    return os.fsdecode(path)


def read(path: str) -> tuple[dict[str, Any], list[list[Array]]]:
    """The manifest, and each run's arrays: read-only views of the file's data."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            return _read(file, f"The recording {path!r}")
    except (OSError, ValueError) as error:
        raise ModelError(f"The recording {path!r} is unreadable: {error}. Check the path.") from None


def _read(file: BinaryIO, label: str) -> tuple[dict[str, Any], list[list[Array]]]:
    def damaged(why: str) -> ModelError:
        return ModelError(f"{label} is damaged: {why}. Copy it again in binary mode, or record it again.")

    status = os.fstat(file.fileno())
    header = file.read(_HEADER_SIZE) if stat.S_ISREG(status.st_mode) else b""
    if header.startswith(b"version https://git-lfs"):
        raise ModelError(f"{label} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    if not header.startswith(MAGIC[:4]):
        raise ModelError(f"{label} is not a recording: it starts with {header[:8]!r}. Make one with rknnzero.record.")
    if len(header) < _HEADER_SIZE or not header.startswith(MAGIC):
        raise damaged("its header is cut short or changed")
    _, version, manifest_size, data_size = _SIZES.unpack_from(header)
    if version > VERSION:
        raise ModelError(f"{label} has format version {version}, and this rknnzero reads {VERSION}. Update rknnzero.")
    if version < 1:
        raise damaged("its format version is 0")
    for part, size, limit in (("manifest", manifest_size, MAX_MANIFEST_BYTES), ("data", data_size, MAX_DATA_BYTES)):
        if size > limit:
            raise damaged(f"it claims {size} bytes of {part}, over the limit of {limit}")
    if status.st_size != (whole := _HEADER_SIZE + manifest_size + data_size):
        raise damaged(f"it has {status.st_size} bytes, and its header says {whole}")
    text = file.read(manifest_size)
    if hashlib.sha256(header[: _SIZES.size] + text).digest() != header[-64:-32]:
        raise damaged("its manifest fails its checksum")
    try:
        manifest = parse(text)
    except ValueError as error:
        raise damaged(f"its manifest is invalid ({error})") from None
    types = array_types(manifest)
    run_sizes = [sum(stored_size(*kind) for kind in kinds) for kinds in types]
    if sum(run_sizes[shape] for shape in manifest["runs"]) != data_size:
        raise damaged(f"the runs that it lists do not make its {data_size} bytes of data")
    data = file.read(data_size)
    if hashlib.sha256(data).digest() != header[-32:]:
        raise damaged("its data fails its checksum")
    runs: list[list[Array]] = []
    offset = 0
    for index in manifest["runs"]:
        runs.append([])
        for dtype, shape in types[index]:
            runs[-1].append(np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape))
            offset += stored_size(dtype, shape)
    return manifest, runs


def write(file: BinaryIO, manifest: dict[str, Any], runs: Sequence[Sequence[Array]]) -> None:
    text = json.dumps(manifest, separators=(",", ":")).encode()
    try:
        if len(text) > MAX_MANIFEST_BYTES:
            raise ValueError(f"its manifest would be over the limit of {MAX_MANIFEST_BYTES} bytes")
        parse(text)  # never write what cannot be read
    except ValueError as error:
        raise InputError(f"a recording cannot hold this: {error}. Record fewer runs or shapes") from None
    file.write(bytes(_HEADER_SIZE) + text)
    digest, data_size = hashlib.sha256(), 0
    for array in (array for run in runs for array in run):
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        data = data.ljust(stored_size(array.dtype, array.shape), b"\0")
        digest.update(data)
        data_size += file.write(data)
    sizes = _SIZES.pack(MAGIC, VERSION, len(text), data_size)
    file.seek(0)
    file.write(sizes + hashlib.sha256(sizes + text).digest() + digest.digest())


@contextlib.contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path!r}: {error}. Check the folder and the free space") from None


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block succeeds."""
    with writing(path):
        target = os.path.realpath(path)
        if os.path.exists(target) and not os.path.isfile(target):
            raise InputError(f"{path!r} is a folder or a device. Give the path of a file")
        partial = os.path.join(os.path.dirname(target), f".rknnzero-{os.urandom(8).hex()}.part")
        file = open(partial, "xb")  # noqa: SIM115  (a failure to close must not hide the first error)
    try:
        yield file
        with writing(path):
            file.flush()
            os.fsync(file.fileno())
            os.replace(partial, target)
    finally:
        with contextlib.suppress(OSError):
            file.close()
        with contextlib.suppress(OSError):
            os.unlink(partial)
