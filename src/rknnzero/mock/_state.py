"""Everything that one mock runtime holds, and the register of its C functions."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from rknnzero_sys import SINCE, ffi, parse_version
from rknnzero_sys import constants as c

from ._context import Context
from ._cores import Cores
from ._facts import Facts
from ._kernel import MockKernel
from ._memory import Memory
from ._misuse import Refused, bad_state
from ._numbers import Evaluator
from ._quirks import QUIRKS, Quirks
from ._replay import Replay
from ._socs import Soc

VERSIONS = tuple(QUIRKS)


class State:
    def __init__(self, soc: Soc | None, kernel: MockKernel, version: str = VERSIONS[-1]) -> None:
        self.soc = soc
        self.version = version
        self.kernel = kernel
        self.has_fences = True
        self.checks_model_format = True
        self.memory = Memory(kernel, lambda: self.quirks.syncs_what_it_is_given)
        self.cores = Cores()
        self.fences: dict[int, int] = {}  # Inodes by fd.
        self.stillborn: set[int] = set()  # The contexts that a failed rknn_init left behind.
        self.evaluators: dict[bytes, Evaluator | Replay] = {}
        self.facts: dict[bytes, Facts] = {}
        self.warned: set[tuple[bytes, str]] = set()
        self.contexts: dict[int, Context] = {}
        self.output_buffers: dict[int, Any] = {}  # From rknn_outputs_get, by address, until released.
        self.lock = threading.RLock()  # Re-entrant because a finalizer can call in at any moment.

    def context(self, handle: int) -> Context:
        if handle == 0:
            raise Refused(c.RKNN_ERR_CTX_INVALID)
        if handle not in self.contexts:
            raise bad_state(f"Context {handle:#x} has been destroyed, or never existed. Use one from rknn_init.")
        context = self.contexts[handle]
        if context.pid != os.getpid():
            raise bad_state("This context belongs to the process that forked this one. Load the model after the fork.")
        return context

    def idle_context(self, handle: int) -> Context:
        context = self.context(handle)
        context.check_not_running()
        return context

    @property
    def quirks(self) -> Quirks:
        return QUIRKS[self.version]

    def knows(self, name: str) -> bool:
        return parse_version(SINCE[name]) <= parse_version(self.version)

    def known_values(self, prefix: str) -> list[int]:
        return [getattr(c, name) for name in SINCE if name.startswith(prefix) and self.knows(name)]

    def is_open_fence(self, fd: int) -> bool:
        try:
            return self.fences.get(fd) == os.fstat(fd).st_ino
        except OSError:
            return False


def required(pointer: Any) -> Any:
    if pointer == ffi.NULL:
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    return pointer


class CFunction(NamedTuple):
    body: Callable[..., Any]
    parameters: tuple[str, ...]
    returns_pointer: bool
    locked: bool


FUNCTIONS: dict[str, CFunction] = {}
_Body = TypeVar("_Body", bound=Callable[..., Any])


def c_function(*parameters: str, returns_pointer: bool = False, locked: bool = True) -> Callable[[_Body], _Body]:
    """Register the body of a C function under its own name.

    It takes the `State`, then arguments of these C types. It returns the pointer if there is one, otherwise nothing
    for success, and raises `Refused` for an error code.
    """

    def register(body: _Body) -> _Body:
        FUNCTIONS[body.__name__] = CFunction(body, parameters, returns_pointer, locked)
        return body

    return register
