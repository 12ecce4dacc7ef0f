"""A context, and what is bound to it."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from rknnzero_sys import constants as c

from .._base.arrays import Array
from .._errors import UnsupportedError
from ._misuse import bad_state
from ._model import Model
from ._modes import Fed, Mode
from ._span import Span
from ._tensor import Signature, Tensor

SCRATCH_OUTSIDE = c.RKNN_FLAG_MEM_ALLOC_OUTSIDE | c.RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE
WEIGHTS, INTERNAL = "weight memory", "internal memory"
_handles = itertools.count(0x1000, 0x1000)  # Never reused, so that a use after destroy is always seen.


def new_handle() -> int:
    return next(_handles)


class Binding(NamedTuple):
    mode: Mode
    span: Span

    @property
    def extent(self) -> tuple[int, str]:
        """Its size and purpose, as a span takes them."""
        return self.mode.layout.nbytes, self.mode.tensor.label

    @property
    def by_npu(self) -> bool:
        """False where the CPU converts it, or a CPU layer works in it, as one does in all plain integers."""
        return self.mode.zero_copy and self.mode.tensor.holds_reals and not self.mode.tensor.on_cpu

    def memory(self) -> Array:
        """As the CPU sees it."""
        return self.span.cpu_view(*self.extent)


class Port:
    """The state of one input or output."""

    def __init__(self) -> None:
        self.binding: Binding | None = None
        self.fed: Fed | None = None  # What rknn_inputs_set gave.
        self.stored: Array | None = None  # What the last run computed, as `Mode.write` takes it.
        self.first_mode: Mode | None = None
        self.refused = False  # Whether the runtime refused the last bind.


class Context:
    def __init__(self, model: Model, flags: int) -> None:
        self.handle = new_handle()
        self.pid = os.getpid()
        self.model = model
        self.flags = flags
        self.signature: Signature = model.signatures[0]
        self.has_shape = not model.description.dynamic
        self.fused_shapes: set[int] = set()  # Of signatures that had a zero-copy uint8 input, by position.
        self.inputs = [Port() for _ in self.signature.inputs]
        self.outputs = [Port() for _ in self.signature.outputs]
        self.weights: Span | None = None
        self.internal: Span | None = None
        self.weight_owner: Context | None = None
        self.is_duplicate = False
        self.model_bytes: tuple[Any, bytes] | None = None  # The caller's pointer, and how the model there began.
        self.core_mask = c.RKNN_NPU_CORE_AUTO
        self.batch_cores = 1
        self.sram = 0
        self.used_inputs_set = False
        self.destroyed = False
        self.runs = 0
        self.run_microseconds = 0
        self.perf_text: Any = None
        self.running = threading.Lock()  # Held during rknn_run.
        self.idle = threading.Event()  # Clear until the job of a non-blocking run ends.
        self.idle.set()
        self.job_error: Exception | None = None

    @property
    def allocated(self) -> int:
        """The bytes that the runtime allocates for it."""
        if self.flags & (c.RKNN_FLAG_MEM_ALLOC_OUTSIDE | c.RKNN_FLAG_COLLECT_MODEL_INFO_ONLY):
            return 0
        weights = 0 if self.is_duplicate or self.weight_owner else self.model.weight_size
        return weights + (0 if self.flags & SCRATCH_OUTSIDE else self.model.internal_size - self.sram)

    @property
    def weight_mark(self) -> int:
        return self.model.fingerprint[0] | 2  # Neither zero nor junk.

    def duplicate(self) -> Context:
        if self.model.description.dynamic:
            raise UnsupportedError("A dynamic model's context cannot be duplicated. Load the model again.")
        if self.model.description.batch_size > 1:
            raise bad_state("A batch model's context cannot be duplicated. Load the model again.")
        if self.model.description.custom_ops or self.model.operators:
            raise bad_state("A context with custom operators gives zeros once it is duplicated. Load the model again.")
        twin = Context(self.model, self.flags)
        twin.weights, twin.weight_owner, twin.is_duplicate = self.weights, self.weight_owner, True
        for port, parent in zip(twin.inputs, self.inputs):
            port.first_mode = parent.first_mode
        return twin

    def ports(self) -> list[tuple[Tensor, Port]]:
        return list(zip(self.signature.inputs + self.signature.outputs, self.inputs + self.outputs))

    def clear_ports(self) -> None:
        for port in self.inputs + self.outputs:
            port.binding = port.fed = port.stored = None
            port.refused = False

    def run(self, work: Callable[[], None]) -> None:
        if not self.running.acquire(blocking=False):
            raise bad_state("Two threads are running one context. Give each its own, or hold a lock.")
        try:
            self.finish_job()
            work()
        finally:
            self.running.release()

    def check_not_running(self) -> None:
        if self.running.locked():
            raise bad_state("The context is running on another thread. Give each thread its own, or hold a lock.")
        if not self.idle.is_set():
            raise bad_state("The job of a non-blocking run is still using this context. Wait for its fence first.")

    def finish_job(self) -> None:
        self.idle.wait()
        error, self.job_error = self.job_error, None
        if error:
            raise error

    def set_weights(self, span: Span) -> None:
        if self.model.description.dynamic:
            raise bad_state("A dynamic model takes no external weights. Use RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE.")
        if self.is_duplicate and self.weights:
            raise bad_state("A duplicate inherits its parent's external weights. Do not set them again.")
        span.cpu_view(self.model.weight_size, WEIGHTS)[:] = self.weight_mark
        if span.made_by_runtime:
            span.runtime_flush(self.model.weight_size, WEIGHTS)
        self.weights = span

    def set_internal(self, span: Span) -> None:
        span.checked(self.model.internal_size, INTERNAL)
        self.internal = span
        self.clear_ports()
