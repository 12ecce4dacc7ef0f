"""Which backend a call gets. Each is imported only when it is chosen."""

from __future__ import annotations

import functools
import os
import warnings
from types import SimpleNamespace
from typing import TYPE_CHECKING, Union

import rknnzero_sys

from .._backend import Backend, automatic_backend
from .._errors import DeviceError, InputError, users_frame

if TYPE_CHECKING:
    from ..mock import MockRuntime

BackendChoice = Union[str, "MockRuntime", Backend, None]

# The last entry is the default while it is there. The pytest fixture pushes onto it.
overrides: list[Backend] = []


def choose(backend: BackendChoice = None) -> Backend:
    where = "backend"
    if backend is None:
        if overrides:
            return overrides[-1]
        where, backend = "RKNNZERO_BACKEND", os.environ.get("RKNNZERO_BACKEND") or _automatic()
    if backend == "rknn":
        return _real_backend(os.environ.get("RKNNZERO_LIBRARY"))
    if backend == "mock":
        return overrides[-1] if overrides else _shared_mock()
    if isinstance(backend, (str, type)) or not (hasattr(backend, "runtime") and hasattr(backend, "kernel")):
        raise InputError(f"{where} must be 'rknn', 'mock' or a MockRuntime, not {backend!r}")
    return backend


def _automatic() -> str:
    if (name := automatic_backend()) == "mock":
        _warn_of_mock()
    return name


@functools.cache
def _warn_of_mock() -> None:
    warnings.warn(
        "this machine cannot have a Rockchip NPU, so rknnzero uses its mock. "
        "Pass backend='mock' or set RKNNZERO_BACKEND=mock to say that you expect it",
        RuntimeWarning,
        stacklevel=users_frame()[1],
    )


@functools.cache
def _shared_mock() -> Backend:
    from ..mock import MockRuntime

    return MockRuntime()


@functools.cache
def _real_backend(library_path: str | None) -> Backend:
    try:
        library = rknnzero_sys.load(library_path or None)
    except rknnzero_sys.LibraryError as error:
        raise DeviceError(str(error)) from None
    from .._board.librknnrt import RealRuntime
    from .._board.linux import LinuxKernel

    kernel = LinuxKernel()
    if problem := kernel.explain_missing_npu():
        raise DeviceError(problem)
    return SimpleNamespace(name="rknn", runtime=RealRuntime(library), kernel=kernel)
