"""A backend that counts every C call and system call of the library, and lets a test step in at one of them."""

import ctypes
import errno
import itertools
import os
import threading

from rknnzero._board import linux
from rknnzero.memory import _mapping
from rknnzero_sys import ffi


class _Table:
    def __init__(self, tripwire, table, watches):
        self._tripwire, self._table, self._watches = tripwire, table, watches

    def __getattr__(self, name):
        real = getattr(self._table, name)
        return self._tripwire.watch(name, real) if self._watches(name) else real


class Tripwire:
    def __init__(self, backend, monkeypatch, action):
        """`action(name, real, *args)` takes the place of the call that `arm` chooses."""
        self.name = backend.name
        self.hides_heaps = False
        self._action = action
        self.runtime = _Table(self, backend.runtime, lambda name: name.startswith("rknn_"))
        self.kernel = _Table(self, backend.kernel, {"heaps", "allocate", "sync", "sync_range"}.__contains__)
        libc = _Table(self, _mapping._libc(), "mmap".__eq__)
        monkeypatch.setattr(_mapping, "_libc", lambda: libc)
        for module in (_mapping, linux):
            monkeypatch.setattr(module, "os", _Table(self, os, {"fstat", "dup2", "open", "listdir"}.__contains__))
            monkeypatch.setattr(module, "fcntl", _Table(self, module.fcntl, {"fcntl", "ioctl"}.__contains__))
        monkeypatch.setattr(threading.Thread, "start", self.watch("start", threading.Thread.start))
        self.arm(None)

    def arm(self, number):
        self._count, self._number, self.calls = itertools.count(), number, []

    def watch(self, name, real):
        def watched(*args):
            if name == "heaps" and self.hides_heaps:
                return []
            self.calls.append(name)
            return self._action(name, real, *args) if next(self._count) == self._number else real(*args)

        return watched


def fail(name, real, *args):
    """As that call fails."""
    if "destroy" in name:  # nobody can free what the runtime refuses to, so only the answer is changed
        real(*args)
    if name.startswith("rknn_"):
        return ffi.NULL if name.startswith("rknn_create_mem") else -1
    if name == "start":
        raise RuntimeError("can't start new thread")
    if name == "mmap":
        ctypes.set_errno(errno.ENOMEM)
        return ctypes.c_void_p(-1).value
    raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
