"""The container of a .rknn file: finds its plain-text parts, or says what the file is instead.

A model is a header, a body and a JSON block. The runtime trusts the lengths in it and aborts when they are wrong.
"""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Union

from .._errors import AllocationError, ModelError

PathOrBytes = Union[str, "os.PathLike[str]", bytes, bytearray, memoryview]

# Real descriptions are a few kB; a flat input of a million elements, with a mean for each, makes 6 MB.
MAX_TEXT_BYTES = 32 << 20
_PEEK = 4096
_FLAT_FORMATS = 0x100  # Formats from here up (RV1106) have a body that is no FlatBuffer.
_SEARCH_BYTES = 1 << 20
_CHUNK = 1 << 20

DECLARED_FORMAT = 0xFFFF  # Marks a model from `mock.declare`. No toolkit writes it.
DECLARED_START = b"RKNN\0\0\0\0" + DECLARED_FORMAT.to_bytes(8, "little")

COPY_AGAIN = "Copy or export the model again."
_CONVERT = "Convert it to .rknn with rknn-toolkit2 first."
_SIGNATURES = (
    (0, b"CYPTRKNN", "an encrypted model, which cannot be checked before loading. Use the unencrypted export."),
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model. Fetch the model with `git lfs pull`."),
    (4, b"TFL3", f"a TFLite model. {_CONVERT}"),
    (0, b"PK\x03\x04", "a zip archive or a PyTorch checkpoint. Unpack it, or convert it with rknn-toolkit2."),
    (0, b"\x80\x02\x8a\x0a", f"a PyTorch checkpoint. {_CONVERT}"),
    (0, b"\x1f\x8b", "a gzip archive. Unpack it first."),
    (0, b"RKNN\x20\x20\x20\x20", f"a model damaged by a text editor or a text-mode transfer. {COPY_AGAIN}"),
)


class Window(NamedTuple):
    """A range of a file, or of the caller's bytes."""

    label: str
    size: int
    read: Callable[[int, int], bytes]

    def error(self, what: str) -> ModelError:
        return ModelError(f"{self.label} is {what}")

    def damaged(self, why: str) -> ModelError:
        return self.error(f"damaged: {why}. {COPY_AGAIN}")


class Container(NamedTuple):
    format: int
    body_start: int
    body_size: int
    block: bytes
    size: int


@contextmanager
def open_model(model: PathOrBytes, offset: int, size: int | None) -> Iterator[Window]:
    with _open_file(model) if isinstance(model, (str, os.PathLike)) else _open_bytes(model) as whole:
        try:
            yield _narrowed(whole, offset, size)
        except MemoryError:
            raise AllocationError(f"{whole.label} cannot be read, because memory ran out. Free some.") from None


def read_chunks(model: PathOrBytes, offset: int, size: int) -> Iterator[bytes]:
    with open_model(model, offset, size) as window:
        for done in range(0, size, _CHUNK):
            yield window.read(done, min(_CHUNK, size - done))


@contextmanager
def _open_bytes(model: bytes | bytearray | memoryview) -> Iterator[Window]:
    try:
        view = memoryview(model).cast("B") if memoryview(model).nbytes else memoryview(b"")
    except (TypeError, ValueError):
        raise ModelError(
            f"A model is a path or contiguous bytes, and this {type(model).__name__} is neither."
        ) from None
    with view:  # Released at once, so that a kept traceback does not pin the caller's buffer.
        yield Window("The model", len(view), lambda at, count: bytes(view[at : at + count]))


@contextmanager
def _open_file(path: str | os.PathLike[str]) -> Iterator[Window]:
    label = f"The model {os.fsdecode(path)!r}"
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A FIFO must not block us.
    except (FileNotFoundError, NotADirectoryError):
        raise ModelError(f"{label} is missing: no such file. Check the path and the working folder.") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"{label} is unreadable: {error}. Check the path and its permissions.") from None
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            what = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise ModelError(f"{label} is {what}. Give the path of a .rknn file, or its bytes.")

        def read(at: int, count: int) -> bytes:
            data = os.pread(fd, count, at)
            if len(data) != count:
                raise ModelError(f"{label} was truncated while being read. Load it again when it is complete.")
            return data

        yield Window(label, status.st_size, read)
    except OSError as error:
        raise ModelError(f"{label} is unreadable: {error}. Check the disk.") from None
    finally:
        os.close(fd)


def _narrowed(whole: Window, offset: int, size: int | None) -> Window:
    if not hasattr(offset, "__index__") or not (size is None or hasattr(size, "__index__")):
        raise ModelError(f"A model's offset and size are integers, not {offset!r} and {size!r}.")
    start = int(offset)
    length = whole.size - start if size is None else int(size)
    if start < 0 or length < 0 or start + length > whole.size:
        raise whole.error(f"{whole.size} bytes long, so it has no part at offset {offset} with size {size}.")
    label = f"{whole.label} at offset {start}" if start else whole.label
    return Window(label, length, lambda at, count: whole.read(start + at, count))


def read_container(window: Window) -> Container:
    head = window.read(0, min(window.size, _PEEK))
    if not head or not b"RKNN\0\0\0\0".startswith(head[:8]):
        raise window.error(_identify(head))
    if len(head) < 24:
        raise _cut_short(window, 24)
    file_format, body_size = struct.unpack_from("<QQ", head, 8)
    if not 0 < file_format <= 0xFFFF or not body_size:
        raise _cut_short(window, 0)
    body_start = 24 if file_format & 0xFF <= 1 else 64
    block_start = body_start + body_size + 8
    if block_start > window.size:
        raise _cut_short(window, block_start)
    (block_size,) = struct.unpack("<Q", window.read(block_start - 8, 8))
    size = block_start + block_size
    if block_size > MAX_TEXT_BYTES and size <= window.size:
        raise window.damaged(f"its description claims {block_size} bytes, over the limit of {MAX_TEXT_BYTES}")
    if not 0 < block_size <= MAX_TEXT_BYTES:
        raise _cut_short(window, 0)
    if size > window.size:
        raise _cut_short(window, size)
    block = window.read(block_start, block_size)
    if not block.lstrip().startswith(b"{"):
        raise _cut_short(window, 0)
    return Container(file_format, body_start, body_size, block, size)


def _identify(head: bytes) -> str:
    if not head:
        return f"empty. {COPY_AGAIN}"
    for at, signature, what in _SIGNATURES:
        if head.startswith(signature, at):
            return what
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype html", b"<html")):
        return "an HTML page, not the model. Download the raw file, not the page that shows it."
    # ONNX has no signature: it starts with a small ir_version, then another field of its top message.
    if len(head) > 2 and head[0] == 0x08 and 0 < head[1] < 32 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42":
        return f"an ONNX model. {_CONVERT}"
    if not head.strip(b"\0"):
        return f"zeroed where its header should be. {COPY_AGAIN}"
    return f"not a .rknn file: it starts with {head[:8]!r}. Export one with rknn-toolkit2."


def _cut_short(window: Window, needed: int) -> ModelError:
    """Why the lengths do not lead to the JSON block. `needed` is 0 when they make no sense at all."""
    count = min(window.size, _PEEK)
    tail = window.read(window.size - count, count)
    if b'"target_platform"' in tail and tail.rstrip().endswith(b"}"):
        return window.error(
            "damaged: its end is intact but its lengths do not fit, as after a text-mode transfer. "
            "Copy it again in binary mode (for Git, put `*.rknn binary` in .gitattributes)."
        )
    if needed:
        return window.error(f"truncated: it has {window.size} bytes and needs at least {needed}. {COPY_AGAIN}")
    return window.damaged("its description is zeroed or not where its header says")


def read_body_strings(window: Window, container: Container, slots: Iterable[int]) -> dict[int, bytes]:
    """The strings in these slots of the body's root table. Absent ones are left out."""

    def read(at: int, count: int) -> bytes:
        if at < 0 or at + count > container.body_size:
            raise window.damaged("its body points outside itself")
        return window.read(container.body_start + at, count)

    def number(at: int, size: int, signed: bool = False) -> int:
        return int.from_bytes(read(at, size), "little", signed=signed)

    if read(4, 4) != b"RKNN":
        raise window.damaged("its body is zeroed" if read(0, 8) == bytes(8) else "its body has been overwritten")
    table = number(0, 4)
    fields = table - number(table, 4, signed=True)
    fields_size = number(fields, 2)
    strings, total = {}, 0
    for slot in slots:
        entry = 4 + 2 * slot
        field = number(fields + entry, 2) if entry < fields_size else 0
        if not field:
            continue
        start = table + field + number(table + field, 4)
        length = number(start, 4)
        total += length
        if total > MAX_TEXT_BYTES:
            raise window.damaged(f"the texts in its body claim {total} bytes, over the limit of {MAX_TEXT_BYTES}")
        text = read(start + 4, length + 1)
        if text.find(b"\0") != length:
            raise window.damaged("a text in its body is zeroed or overwritten")
        strings[slot] = text[:-1]
    return strings


def has_root_table(container: Container) -> bool:
    return container.format < _FLAT_FORMATS


def search_body(window: Window, container: Container, start: bytes) -> bytes:
    """The text that begins with `start` near the front of a body with no root table; empty if there is none."""
    front = window.read(container.body_start, min(container.body_size, _SEARCH_BYTES))
    if not front.strip(b"\0"):
        raise window.damaged("its body is zeroed")
    at = front.find(start)
    return front[at:].partition(b"\0")[0] if at >= 0 else b""
