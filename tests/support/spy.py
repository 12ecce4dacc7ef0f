"""A backend that records what the library asks of another, and can answer in its place."""

from typing import NamedTuple

from rknnzero._runtime.choice import choose
from rknnzero_sys import ffi


class Bind(NamedTuple):
    """What the runtime was told of a piece of memory."""

    fd: int
    offset: int
    size: int
    address: int
    physical_address: int


class _Table:
    def __init__(self, spy, table):
        self._spy, self._table = spy, table

    def __getattr__(self, name):
        real = getattr(self._table, name)
        if not callable(real) or name == "has":
            return real

        def recorded(*args):
            self._spy.note(name, args)
            replacement = self._spy.replace.get(name)
            return replacement(real, *args) if replacement else real(*args)

        return recorded


class Spy:
    """`replace[name] = lambda real, *args: ...` takes over one C function or kernel request."""

    def __init__(self, backend):
        self.backend = backend = choose(backend)
        self.name = backend.name
        self.runtime, self.kernel = _Table(self, backend.runtime), _Table(self, backend.kernel)
        self.calls = []
        self.replace = {}
        self.bound = {}  # by tensor name, "weights" or "scratch"

    def note(self, name, args):
        self.calls.append((name, args))
        what = {"rknn_set_weight_mem": "weights", "rknn_set_internal_mem": "scratch"}.get(name)
        if name == "rknn_set_io_mem":
            what = ffi.string(args[2].name).decode()
        if what:
            mem = args[1]
            self.bound[what] = Bind(
                mem.fd, mem.offset, mem.size, int(ffi.cast("uintptr_t", mem.virt_addr)), mem.phys_addr
            )

    def names(self):
        return [name for name, _ in self.calls]

    def arguments(self, name):
        return [args for called, args in self.calls if called == name]
