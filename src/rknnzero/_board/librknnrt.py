"""The vendor's library as a backend's runtime. It is never given a model that only the mock can run."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from typing import Any

from rknnzero_sys import Library, ffi, version_floor

from .._errors import ModelError
from .._formats.model_file import DECLARED_START, open_model

# The line that the runtime logs when it starts. `strings librknnrt.so` shows it too.
_BANNER = re.compile(rb"librknnrt version: (\d+\.\d+[!-~]*)")


class RealRuntime:
    def __init__(self, library: Library) -> None:
        self._library = library
        self.path = library.path

    @functools.cached_property
    def version(self) -> str:
        return library_version(self._library)

    def has(self, function: str) -> bool:
        return self._library.has(function)

    def rknn_init(self, handle: Any, model: Any, size: int, flags: int, extend: Any) -> Any:
        if _start(model, size, extend) == DECLARED_START:
            raise ModelError(
                "this model was made by rknnzero.mock.declare and holds no compiled network, so only the mock can "
                "load it. Pass backend='mock', or give a model from rknn-toolkit2"
            )
        return self._library.rknn_init(handle, model, size, flags, extend)

    def __getattr__(self, function: str) -> Any:
        resolved = getattr(self._library, function)
        setattr(self, function, resolved)  # later calls find it without coming here
        return resolved


def library_version(runtime: Library) -> str:
    """The version when there is no context to ask: "1.5.2", or "2.1.0 or later" if only its functions tell."""
    with contextlib.suppress(OSError), open(runtime.path, "rb") as file:
        if found := _BANNER.search(file.read()):
            return found[1].decode()
    return ".".join(map(str, version_floor(runtime))) + " or later"


def _start(model: Any, size: int, extend: Any) -> bytes:
    count = len(DECLARED_START)
    if not model:
        return b""
    pointer = ffi.cast("char *", ffi.from_buffer(model) if isinstance(model, bytes) else model)
    if size:
        return bytes(ffi.buffer(pointer, min(size, count)))
    try:
        with open_model(os.fsdecode(ffi.string(pointer)), extend.real_model_offset if extend else 0, count) as window:
            return window.read(0, count)
    except ModelError:
        return b""  # the runtime has its own answer to a bad path
