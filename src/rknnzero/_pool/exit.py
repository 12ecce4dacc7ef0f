"""Pools finish what was submitted before their process ends."""

from __future__ import annotations

import atexit
import functools
import sys
import threading
import weakref
from typing import Protocol

from .._base.guard import members


class _Closable(Protocol):
    abandoned: bool

    def close(self, *, cancel: bool) -> None: ...


_open: weakref.WeakSet[_Closable] = weakref.WeakSet()


def finish_at_exit(pool: _Closable) -> None:
    _open.add(pool)
    _watch_exit()


@functools.cache
def _watch_exit() -> None:
    atexit.register(_finish_all)  # it runs before the sessions' own handler, which was registered first
    try:
        threading._register_atexit(_after_main_thread)  # type: ignore[attr-defined]  # noqa: SLF001
    except RuntimeError:  # the main thread has ended already
        _after_main_thread()


def _finish_all() -> None:
    for pool in members(_open):
        if not pool.abandoned:
            pool.close(cancel=False)


def _after_main_thread() -> None:
    """A child that `multiprocessing` forked runs no exit handlers. It only waits for threads that are not daemons."""
    processes = sys.modules.get("multiprocessing")
    if processes and processes.parent_process() and processes.get_start_method(allow_none=True) != "spawn":
        try:
            threading.Thread(target=_finish_last, name="rknnzero-exit", daemon=False).start()
        except RuntimeError:  # early releases of Python 3.12 start no thread this late
            _finish_all()


def _finish_last() -> None:
    """The program's other threads may still be using the pools."""
    ours = threading.current_thread(), threading.main_thread()
    while others := [t for t in threading.enumerate() if not t.daemon and t not in ours and t.is_alive()]:
        others[0].join()
    _finish_all()
