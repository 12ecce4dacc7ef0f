"""Putting off Ctrl-C while resources change hands.

KeyboardInterrupt can be raised between any two steps, such as getting an fd and recording it, and no `try` closes
every such gap. Only Python's default handler is put off: a program's own is never touched.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in conversions that cost more than the calls
import _thread
import ctypes
import functools
import threading
from typing import Any, Callable, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_Action = ctypes.c_uint64 * 32  # room for any system's struct sigaction


class _Hold:
    """Stands in for the default handler. A second Ctrl-C gets through, in case the work is stuck."""

    def __init__(self) -> None:
        self.interrupted = False
        self._action = _Action()
        _sigaction()(_signal.SIGINT, None, self._action)

    def __call__(self, number: int, frame: object) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True

    def install(self, handler: object) -> None:
        try:
            _signal.signal(_signal.SIGINT, handler)
        except ValueError:  # a subinterpreter, which gets no signals
            pass
        finally:  # a C library, such as ROS, may have put its own handler in front of Python's
            _sigaction()(_signal.SIGINT, self._action, None)


def uninterrupted(function: Function) -> Function:
    """Ctrl-C during the function is raised when it has ended."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        default = _signal.default_int_handler
        if _signal.getsignal(_signal.SIGINT) is not default or _thread.get_ident() != threading.main_thread().ident:
            return function(*args, **kwargs)
        hold = _Hold()
        try:
            hold.install(hold)
            return function(*args, **kwargs)
        finally:
            if _signal.getsignal(_signal.SIGINT) is hold:
                hold.install(default)
            if hold.interrupted:
                raise KeyboardInterrupt

    return cast(Function, wrapper)


def end_hold() -> None:
    """Put the default handler back in a forked child, which lacks the thread that would have done so."""
    if isinstance(hold := _signal.getsignal(_signal.SIGINT), _Hold):
        hold.install(_signal.default_int_handler)


class LateInterrupt:
    """Ctrl-C comes again when this is dropped. A finalizer cannot raise it: Python would print it and carry on."""

    __del__ = staticmethod(_thread.interrupt_main)  # a Python method would be interrupted itself


@functools.cache
def _sigaction() -> Any:
    return ctypes.PyDLL(None).sigaction
