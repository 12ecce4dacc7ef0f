"""A session's options, checked, and what they mean to the runtime."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Callable, NamedTuple, Optional, Union

import numpy as np

from rknnzero_sys import constants as c

from .._backend import Runtime
from .._base.arrays import DTypeLike
from .._base.checks import one_of
from .._errors import InputError
from .._runtime.calls import knows, require
from .._runtime.choice import BackendChoice
from .._runtime.context import ContextOwner
from .._runtime.cores import Cores
from ..memory import Allocator

InputDtypes = Union[DTypeLike, Sequence[Optional[DTypeLike]], Mapping[Any, DTypeLike], None]
Operator = Union[Callable[..., Any], str, os.PathLike[str]]

_PRIORITIES = {"high": c.RKNN_FLAG_PRIOR_HIGH, "medium": c.RKNN_FLAG_PRIOR_MEDIUM, "low": c.RKNN_FLAG_PRIOR_LOW}


class Options(NamedTuple):
    """The keyword arguments of `Session`, which documents them."""

    allocator: Optional[Allocator] = None
    external: str = "io"
    input_dtypes: InputDtypes = None
    cores: Cores = None
    backend: BackendChoice = None
    float_outputs: bool = False
    batch_cores: Optional[int] = None
    priority: str = "high"
    weights_from: Optional[ContextOwner] = None
    weightless: bool = False
    sram: Union[bool, str] = False
    flush_inputs: bool = True
    flush_outputs: bool = True
    gpu_fallback: bool = False
    profile: bool = False
    offset: int = 0
    size: Optional[int] = None
    copying: Optional[bool] = None
    state: Optional[Mapping[str, str]] = None
    operators: Optional[Mapping[str, Operator]] = None

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        if unknown := sorted(keywords.keys() - set(cls._fields)):
            raise InputError(f"there is no session option {unknown[0]!r}. The options are {', '.join(cls._fields)}")
        return cls(**keywords)

    def checked(self) -> "Options":
        """With what the environment says. `copying` stays None only if the library may choose."""
        self._check()
        copying = self.copying
        if copying is None:
            setting = os.environ.get("RKNNZERO_COPYING") or "0"
            one_of("RKNNZERO_COPYING", setting, ("0", "1"))
            # The flags that switch the runtime's syncs off would spoil its copying calls.
            copying = True if setting == "1" else None if self.flush_inputs and self.flush_outputs else False
        return (
            self._replace(copying=True, flush_inputs=True, flush_outputs=True)
            if copying
            else self._replace(copying=copying)
        )

    def _check(self) -> None:
        one_of("external", self.external, ("io", "scratch", "all"))
        one_of("priority", self.priority, tuple(_PRIORITIES))
        for name, default in self._field_defaults.items():
            if isinstance(default, bool) and name != "sram" and not isinstance(getattr(self, name), (bool, np.bool_)):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}")
        one_of("copying", self.copying, (True, False, None))
        one_of("sram", self.sram, (False, True, "shared"))
        if not _maps_names(self.state, lambda value: isinstance(value, str)):
            raise InputError(f"state maps inputs' names to outputs' names, as in {{'h': 'new_h'}}, not {self.state!r}")
        if not _maps_names(self.operators, lambda value: callable(value) or isinstance(value, (str, os.PathLike))):
            raise InputError(f"operators maps names to functions or to paths of plugins, not {self.operators!r}")
        if self.weights_from is not None and self.external == "all":
            raise InputError("weights_from leaves no weights to allocate: use external='scratch'")

    def init_flags(self, runtime: Runtime) -> int:
        flags = _PRIORITIES[self.priority]
        for wanted, option, flag in (
            (self.external == "scratch", "external='scratch'", "RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE"),
            (self.external == "all", "external='all'", "RKNN_FLAG_MEM_ALLOC_OUTSIDE"),
            (self.weights_from is not None, "weights_from", "RKNN_FLAG_SHARE_WEIGHT_MEM"),
            (self.sram, "sram", "RKNN_FLAG_ENABLE_SRAM"),
            (not self.flush_inputs, "flush_inputs=False", "RKNN_FLAG_DISABLE_FLUSH_INPUT_MEM_CACHE"),
            (not self.flush_outputs, "flush_outputs=False", "RKNN_FLAG_DISABLE_FLUSH_OUTPUT_MEM_CACHE"),
            (self.gpu_fallback, "gpu_fallback", "RKNN_FLAG_EXECUTE_FALLBACK_PRIOR_DEVICE_GPU"),
            (self.profile, "profile", "RKNN_FLAG_COLLECT_PERF_MASK"),
        ):
            if wanted:
                require(runtime, flag, option)
                flags |= getattr(c, flag)
        if knows(runtime, "RKNN_FLAG_DISABLE_PROC_HIGH_PRIORITY"):  # or loading sets the process's nice value to -19
            flags |= c.RKNN_FLAG_DISABLE_PROC_HIGH_PRIORITY
        return flags


def _maps_names(given: object, suits: Callable[[object], bool]) -> bool:
    if not isinstance(given, Mapping):
        return given is None
    return all(isinstance(name, str) and suits(value) for name, value in given.items())
