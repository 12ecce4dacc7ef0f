"""The library's exceptions, and the user's line that a report points to."""

from __future__ import annotations

import os
import sys
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


class Error(Exception):
    """Base of every error that rknnzero raises.

    `call` and `code` are the C function or system call that failed and its result, where there is one.
    """

    def __init__(self, message: str, *, call: str | None = None, code: int | None = None) -> None:
        super().__init__(message)
        self.call = call
        self.code = code


class ModelError(Error):
    """The model is missing, damaged, or not one that this machine can run."""


class InputError(Error, ValueError):
    """An array or another argument is not what the call takes."""


class AllocationError(Error, MemoryError):
    """Memory ran out, or there is none of the kind asked for."""


class DeviceError(Error):
    """The runtime, the driver or the NPU is missing or failed."""


class UnsupportedError(Error):
    """This runtime, SoC or model cannot do what was asked."""


class StateError(Error):
    """The object is closed, still in use, or belongs to the process that forked this one."""


class QueueFullError(Error, TimeoutError):
    """A pool had no room for a request within its timeout. The request was not taken."""


def users_frame() -> tuple[FrameType | None, int]:
    """The nearest frame outside the library, and its `stacklevel` for a warning from this function's caller."""
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
    level = 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return frame, level
