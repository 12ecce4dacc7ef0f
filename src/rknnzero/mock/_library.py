"""The table of C functions: the one door through which every call enters the mock."""

from contextlib import nullcontext
from functools import partial
from typing import Any

from rknnzero_sys import SINCE, SymbolError, ffi, parse_version
from rknnzero_sys import constants as c

from .._errors import Error
from . import (  # noqa: F401  (they fill FUNCTIONS)
    _calls_context,
    _calls_copying,
    _calls_matmul,
    _calls_memory,
    _calls_operators,
    _calls_query,
    _calls_running,
)
from ._misuse import Refused
from ._state import FUNCTIONS, State


class MockLibrary:
    """Stands where a `rknnzero_sys.Library` would."""

    def __init__(self, state: State) -> None:
        self._state = state

    @property
    def path(self) -> str:
        return f"the mock of librknnrt {self._state.version}"

    @property
    def version(self) -> str:
        return self._state.version

    def has(self, function: str) -> bool:
        if function == "rknn_matmul_create_dyn_shape":  # The next version renamed it.
            return self._state.version == SINCE[function]
        return function in FUNCTIONS and parse_version(SINCE[function]) <= parse_version(self._state.version)

    def __getattr__(self, function: str) -> Any:
        if not function.startswith("rknn_") or function not in SINCE:
            raise AttributeError(f"{function} is not a function of the RKNN C API")
        if not self.has(function):
            raise SymbolError(function, self.path)
        bound = partial(_call, self._state, function)
        setattr(self, function, bound)  # Later calls find it without coming here.
        return bound


def _call(state: State, name: str, *arguments: Any) -> Any:
    function = FUNCTIONS[name]
    if len(arguments) != len(function.parameters):
        raise TypeError(f"{name} expects {len(function.parameters)} arguments, got {len(arguments)}")
    converted = [_convert(ctype, value) for ctype, value in zip(function.parameters, arguments)]
    try:
        if code := state.kernel.faults.code_for(name):
            raise Refused(code)
        with state.lock if function.locked else nullcontext():
            result = function.body(state, *converted)
    except Refused as refusal:
        return ffi.NULL if function.returns_pointer else refusal.code
    except Error as error:
        error.call = error.call or name
        raise
    return result if function.returns_pointer else c.RKNN_SUCC


def _convert(ctype: str, value: Any) -> Any:
    """Check and convert an argument as cffi does for a real call."""
    if ctype in ("void *", "char *") and isinstance(value, bytes):
        return ffi.from_buffer(value)
    if ctype.endswith("*") and isinstance(value, (list, tuple)):
        return ffi.new(f"{ctype[:-1]}[]", value)
    cell = ffi.new(f"{ctype} *")
    cell[0] = value
    return cell[0]
