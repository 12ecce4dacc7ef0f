"""No other thread may be inside the runtime when the process ends and the runtime's own destructors run."""

from __future__ import annotations

import atexit
import functools
import threading
import weakref
from typing import Protocol

from .._errors import StateError
from .guard import members, wait_for_runtime_calls


class _Closable(Protocol):
    def close(self) -> None: ...


_open: weakref.WeakSet[_Closable] = weakref.WeakSet()
_exiting_thread: int | None = None


def close_at_exit(owner: _Closable) -> None:
    _open.add(owner)
    check_not_exiting()


def check_not_exiting() -> None:
    """Only the thread that runs the exit handlers may still load models, for the program's own handlers."""
    _watch_exit()
    if _exiting_thread not in (None, threading.get_ident()):
        raise StateError("the interpreter is exiting, so this thread can load nothing more. Join it before the end")


@functools.cache
def _watch_exit() -> None:
    atexit.register(_close_all)


def _close_all() -> None:
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    for owner in members(_open):
        owner.close()
    wait_for_runtime_calls()
