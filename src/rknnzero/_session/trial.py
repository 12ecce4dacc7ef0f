"""Loading a model in a fork first, where its file cannot tell whether the runtime would crash on it."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import resource
import signal
import warnings
from typing import Any, Callable

from rknnzero_sys import ffi

from .._backend import Runtime
from .._errors import DeviceError, UnsupportedError
from .._formats.origin import Origin

_PATIENCE = 120  # seconds

_survivors: set[tuple[str, Origin]] = set()  # so that a pool's workers need no trial each


def try_loading(runtime: Runtime, origin: Origin, init: Callable[[Any], object]) -> None:
    """`init` fills in a pointer to a handle, or raises."""

    def load_and_unload() -> None:
        init(handle := ffi.new("rknn_context *"))
        runtime.rknn_destroy(handle[0])  # the fork shares the driver's open file, so its exit would free nothing

    if (runtime.path, origin) not in _survivors:
        if not _survives(load_and_unload):
            raise UnsupportedError(
                f"runtime {runtime.version} crashes on loading this model, which was tried in a process apart. Update "
                "librknnrt, or compile the model without the cause. Known ones are custom operators with dynamic "
                "shapes, constant inputs or attributes beyond 32 bits, and dynamic shapes with a Reshape on the CPU"
            )
        _survivors.add((runtime.path, origin))


def _survives(work: Callable[[], object]) -> bool:
    """Whether `work` returns or raises in a copy of this process, as opposed to crashing or hanging."""
    reader, writer = os.pipe()  # the exit status is lost to a program that ignores SIGCHLD or reaps every child
    try:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # of threads, which the library's hooks allow for
                child = os.fork()
        except OSError as error:
            raise DeviceError(f"cannot start a process in which to try the model: {error}", call="fork") from None
        if child == 0:
            _try(work, writer)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)
        os.write(writer, b"0")  # so that the read cannot block
        return os.read(reader, 1) == b"1"
    finally:
        os.close(reader)
        os.close(writer)


def _try(work: Callable[[], object], writer: int) -> None:
    try:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_PATIENCE)
        warnings.simplefilter("ignore")  # the true load gives them
        work()
    finally:
        os.write(writer, b"1")
        os._exit(0)
