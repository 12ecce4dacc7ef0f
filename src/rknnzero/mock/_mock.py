"""The mock as a backend, and what tests can ask of it."""

from __future__ import annotations

import errno
import gc
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rknnzero_sys import constants as c

from .._backend import DeviceMemory, Kernel, Runtime
from .._base.arrays import Array
from .._base.checks import whole_number
from .._errors import InputError, StateError
from .._formats.description import describe
from .._formats.recording import Recording, fingerprint
from . import _devices, _leaks
from ._context import Context
from ._cores import MOST_CORES
from ._facts import complete
from ._faults import Fault
from ._kernel import REQUESTS, MockKernel
from ._library import MockLibrary
from ._model import choose_soc, graph_beside
from ._numbers import Evaluator, FunctionEvaluator, OnnxEvaluator
from ._replay import Replay, recording_beside
from ._socs import SOCS
from ._span import Place, place_of
from ._state import VERSIONS, State


class ContextReport(NamedTuple):
    """A live context, at the moment of asking."""

    handle: int
    path: str | None
    flags: int
    core_mask: int
    runs: int
    inputs: dict[str, Place]
    outputs: dict[str, Place]
    weights: Place | None
    internal: Place | None


class MockRuntime:
    """A backend that needs no NPU. It opens real .rknn files and computes from their ONNX graphs.

    With a `soc` such as "rk3588", it refuses other platforms' models as that board would. Without one, each model
    runs on the SoC that it was compiled for.

    `version` is the runtime that it poses as. `partial_sync`, `iommu` and `fences` say what its kernel has. By
    default it syncs only whole dma-bufs, like the common 6.1 kernels, except in its CMA heaps.
    `check_model_format=False` lets 1.4.0 load the models of newer toolkits, which the real one refuses.
    """

    def __init__(
        self,
        soc: str | None = None,
        *,
        version: str = "2.3.2",
        partial_sync: bool | None = None,
        iommu: bool | None = True,
        fences: bool = True,
        check_model_format: bool = True,
        job_time: float | Sequence[float] = 0.0,
        memory_limit: int | None = None,
    ) -> None:
        name = None if soc is None else str(soc).lower()
        if name is not None and name not in SOCS:
            raise InputError(f"The mock does not know the SoC {soc!r}. Choose one of: {', '.join(SOCS)}.")
        if version not in VERSIONS:
            raise InputError(f"The mock cannot pose as runtime {version!r}. Choose one of: {', '.join(VERSIONS)}.")
        partial_sync = None if partial_sync is None else bool(partial_sync)
        self._kernel = MockKernel(name, partial_sync=partial_sync, iommu=None if iommu is None else bool(iommu))
        self._state = State(SOCS[name] if name else None, self._kernel, version)
        self._state.has_fences, self._state.checks_model_format = bool(fences), bool(check_model_format)
        self._library = MockLibrary(self._state)
        self.job_time = job_time
        self.memory_limit = memory_limit

    @property
    def name(self) -> str:
        return "mock"

    @property
    def runtime(self) -> Runtime:
        return self._library

    @property
    def kernel(self) -> Kernel:
        return self._kernel

    def add_model(
        self,
        path: str | os.PathLike[str],
        *,
        onnx: str | os.PathLike[str] | None = None,
        function: Callable[..., Any] | None = None,
        recording: str | os.PathLike[str] | Recording | None = None,
        tensors: Mapping[str, Mapping[str, Any]] | None = None,
        on_cpu: Sequence[str] = (),
        weightless: bool = False,
    ) -> None:
        """Say where a model's numbers come from, however it is loaded later: by any path, or as bytes.

        `function` stands for the graph: it gets one array for each input, normalised and in the graph's layout, and
        returns an array, a sequence of them or a dict by name. `recording` replays a board's attributes and runs.
        Without any of them, it is NAME.rknnrec or else NAME.onnx beside the model.

        What a file may not tell applies to later loads. `tensors` gives the dtype, scale, zero_point, mean, std or
        layout of tensors by name. `on_cpu` names those whose layer runs on the CPU. `weightless` says that it was
        compiled with `remove_weight=True`, and so may use another model's weights.
        """
        if sum(given is not None for given in (onnx, function, recording)) > 1:
            raise InputError("A model has one source of numbers. Give either `onnx`, `function` or `recording`.")
        if function is not None and not callable(function):
            raise InputError(f"`function` must be callable, and {function!r} is not.")
        if not isinstance(path, (str, os.PathLike)) or not (onnx is None or isinstance(onnx, (str, os.PathLike))):
            raise InputError("add_model takes the paths of the .rknn file and of the graph, not their contents.")
        path = os.fsdecode(path)
        graph = graph_beside(path) if onnx is None else os.fsdecode(onnx)
        facts = complete(describe(path), tensors, on_cpu)
        facts = facts._replace(weightless=bool(weightless), graph=os.path.abspath(graph))
        description = facts.description
        key = fingerprint(path, 0, description.size)
        evaluator: Evaluator | Replay
        if onnx is None and function is None and recording is None:
            recording = recording_beside(path)
        if function is not None:
            evaluator = FunctionEvaluator(function, description)
        elif recording is not None:
            recording = recording if isinstance(recording, Recording) else Recording.load(recording)
            recording.check_model(path)
            evaluator = Replay(recording, facts, choose_soc(description, None))
        elif description.custom_ops:  # Its graph is loaded when they are registered.
            self._state.evaluators.pop(key, None)
            self._state.facts[key] = facts
            return
        else:
            evaluator = OnnxEvaluator(graph, description)
        self._state.evaluators[key], self._state.facts[key] = evaluator, facts

    @property
    def job_time(self) -> float | Sequence[float]:
        """The seconds for which a job holds its cores: one number, or one for each core."""
        times = self._state.cores.job_times[: self._core_count]
        return times[0] if len(set(times)) == 1 else times

    @job_time.setter
    def job_time(self, seconds: float | Sequence[float]) -> None:
        times = list(seconds) if isinstance(seconds, Sequence) else [seconds] * self._core_count
        if len(times) != self._core_count:
            raise InputError(f"job_time takes one number, or one for each of the {self._core_count} cores.")
        self._state.cores.job_times = tuple(_seconds("job_time", time) for time in times)

    @property
    def core_jobs(self) -> tuple[int, ...]:
        """How many jobs each core has begun."""
        return tuple(self._state.cores.jobs[: self._core_count])

    @property
    def _core_count(self) -> int:
        return self._state.soc.cores if self._state.soc else MOST_CORES

    @property
    def memory_limit(self) -> int | None:
        """The most that `memory_in_use` may reach before allocations and loads fail."""
        return self._kernel.memory_limit

    @memory_limit.setter
    def memory_limit(self, size: int | None) -> None:
        self._kernel.memory_limit = None if size is None else whole_number("memory_limit", size)

    @property
    def memory_in_use(self) -> int:
        """The bytes of this mock's open dma-bufs, and of its contexts' own weights and internal memory."""
        return self._kernel.bytes_in_use()

    def fail(
        self, call: str, code: int | None = None, *, times: int | None = None, after: int = 0, delay: float = 0.0
    ) -> Fault:
        """Make a C function or a kernel request fail, `times` times or until the fault is cancelled.

        The first `after` calls still work, and each failure takes `delay` seconds. `code` is what a C function returns
        (-1 by default; those that return a pointer give NULL), or a kernel request's errno (EIO by default).
        """
        if call in REQUESTS:
            code = whole_number("the errno of a kernel request", errno.EIO if code is None else code, 1, 4095)
        elif isinstance(call, str) and self._library.has(call):
            code = whole_number("the code of a C function", c.RKNN_ERR_FAIL if code is None else code, -(2**31), -1)
        else:
            raise InputError(
                f"{call!r} is neither a function of {self._library.path} nor one of: {', '.join(REQUESTS)}."
            )
        times = None if times is None else whole_number("times", times, 1)
        return self._kernel.faults.add(Fault(call, code, times, whole_number("after", after), _seconds("delay", delay)))

    def device_write(self, buffer: DeviceMemory | int, data: Any, offset: int = 0) -> None:
        """Store an array or bytes in a buffer or an fd as a camera would: behind the CPU's cache."""
        _devices.write(buffer, data, offset)

    def device_read(self, buffer: DeviceMemory | int) -> Array:
        """A copy of the bytes that a device would read from a buffer or an fd."""
        return _devices.read(buffer)

    def leaks(self) -> list[str]:
        """One line for each context, descriptor, output, fence and dma-buf that is still open."""
        if _leaks.find(self._state):
            gc.collect()  # What only a reference cycle holds is no leak.
        return _leaks.find(self._state)

    def check_leaks(self) -> None:
        """Raise `StateError` if anything is still open."""
        if leaks := self.leaks():
            listing = "".join(f"\n- {leak}" for leak in leaks)
            raise StateError(f"Close sessions, buffers and allocators, and drop views. Still open:{listing}")

    @property
    def contexts(self) -> list[ContextReport]:
        """The contexts that have not been destroyed, oldest first, with what each has bound."""
        with self._state.lock:
            return [_report(context) for context in list(self._state.contexts.values())]

    @property
    def descriptors(self) -> list[Place]:
        """The memory descriptors that have not been destroyed, oldest first."""
        with self._state.lock:
            return [place_of(mem) for mem in list(self._state.memory.descriptors.values())]

    def __repr__(self) -> str:
        return f"MockRuntime(soc={self._kernel.soc()!r}, version={self._state.version!r})"


def _seconds(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a number of seconds, not {value!r}.")
    return float(value)


def _report(context: Context) -> ContextReport:
    bound = [(tensor, port.binding.span.place) for tensor, port in context.ports() if port.binding]
    return ContextReport(
        handle=context.handle,
        path=context.model.path,
        flags=context.flags,
        core_mask=context.core_mask,
        runs=context.runs,
        inputs={tensor.name: place for tensor, place in bound if tensor.is_input},
        outputs={tensor.name: place for tensor, place in bound if not tensor.is_input},
        weights=context.weights.place if context.weights else None,
        internal=context.internal.place if context.internal else None,
    )
