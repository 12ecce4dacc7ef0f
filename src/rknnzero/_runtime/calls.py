"""The gate between the runtime's status codes and the library's errors."""

from __future__ import annotations

from rknnzero_sys import SINCE, SymbolError, parse_version, version_floor
from rknnzero_sys import constants as c

from .._backend import Runtime
from .._errors import AllocationError, DeviceError, Error, ModelError, UnsupportedError

_SEE_STDERR = "The runtime's own message, if it has one, is on stderr"
_DRIVER = "Look for rknpu errors in dmesg"
_CLOSE_SOME = "All processes share the NPU's 4 GiB of address space: close sessions that are no longer needed"
_RECOMPILE = "Compile the model for this SoC with a toolkit no newer than the runtime, or update librknnrt"

_FAILURES: dict[int, tuple[type[Error], str, str]] = {
    c.RKNN_ERR_FAIL: (DeviceError, "it failed", f"{_SEE_STDERR}. {_DRIVER}"),
    c.RKNN_ERR_TIMEOUT: (DeviceError, "the NPU timed out", _DRIVER),
    c.RKNN_ERR_DEVICE_UNAVAILABLE: (DeviceError, "the NPU is unavailable", _DRIVER),
    c.RKNN_ERR_MALLOC_FAIL: (AllocationError, "memory ran out", _CLOSE_SOME),
    c.RKNN_ERR_PARAM_INVALID: (DeviceError, "it refused an argument", _SEE_STDERR),
    c.RKNN_ERR_MODEL_INVALID: (ModelError, "it refused the model", _RECOMPILE),
    c.RKNN_ERR_CTX_INVALID: (DeviceError, "the context is invalid", "Load the model again"),
    c.RKNN_ERR_INPUT_INVALID: (DeviceError, "it refused an input", _SEE_STDERR),
    c.RKNN_ERR_OUTPUT_INVALID: (DeviceError, "it refused an output", _SEE_STDERR),
    c.RKNN_ERR_DEVICE_UNMATCH: (DeviceError, "the driver does not suit the runtime", "Update the rknpu driver"),
    c.RKNN_ERR_INCOMPATILE_PRE_COMPILE_MODEL: (ModelError, "the model does not suit the driver", _RECOMPILE),
    c.RKNN_ERR_INCOMPATILE_OPTIMIZATION_LEVEL_VERSION: (ModelError, "the model does not suit the driver", _RECOMPILE),
    c.RKNN_ERR_TARGET_PLATFORM_UNMATCH: (ModelError, "the model is for another SoC", _RECOMPILE),
}


def failure(call: str, code: int, doing: str = "") -> Error:
    kind, what, advice = _FAILURES.get(code, (DeviceError, "it failed", _SEE_STDERR))
    return kind(f"{call} returned {code}{' ' if doing else ''}{doing}: {what}. {advice}", call=call, code=code)


def call(runtime: Runtime, function: str, *args: object, doing: str = "") -> None:
    """Call a C function that returns a status, and raise unless it is success."""
    try:
        code = getattr(runtime, function)(*args)
    except SymbolError as error:
        raise UnsupportedError(str(error), call=function) from None
    if code != c.RKNN_SUCC:
        raise failure(function, code, doing)


def knows(runtime: Runtime, name: str) -> bool:
    """Whether the runtime is surely new enough for a flag or an enumerator. It can be asked without a context."""
    return version_floor(runtime) >= parse_version(SINCE[name])


def require(runtime: Runtime, name: str, feature: str) -> None:
    """What a runtime does with a flag that it does not know is undocumented, so none is sent."""
    if not knows(runtime, name):
        raise UnsupportedError(f"{feature} needs librknnrt {SINCE[name]} or later, and {runtime.path} is older")
