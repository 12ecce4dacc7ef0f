"""Loading a model in a fork first, where its file cannot tell whether the runtime would crash on it."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import resource
import signal
import warnings
from typing import Callable

from .._errors import DeviceError

_PATIENCE = 120  # seconds


def survives(work: Callable[[], object]) -> bool:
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
