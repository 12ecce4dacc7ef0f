"""One run: the runtime's part on the CPU, and the NPU's job."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time

import numpy as np

from rknnzero_sys import constants as c

from .._base.arrays import Array
from ._context import INTERNAL, SCRATCH_OUTSIDE, WEIGHTS, Binding, Context, Port
from ._cores import Cores
from ._layout import JUNK
from ._misuse import bad_state
from ._modes import Fed

_run_numbers = itertools.count()


def run(context: Context, cores: Cores, *, blocking: bool, signal: int | None) -> None:
    """`signal` is an fd to write to and close when the job ends. It is closed whatever happens."""
    started = False
    try:
        _check_ready(context)
        outputs = [port.binding for port in context.outputs if port.binding]
        if not blocking:
            _check_can_overlap(outputs)
        if not context.flags & c.RKNN_FLAG_DISABLE_FLUSH_INPUT_MEM_CACHE:
            for port in context.inputs:
                if port.binding and port.binding.mode.zero_copy:
                    port.binding.span.runtime_flush(*port.binding.extent)
                    if not port.binding.by_npu:  # A CPU layer is about to read it.
                        port.binding.span.runtime_invalidate(*port.binding.extent)
        if blocking:
            _job(context, cores)
            _invalidate(context, outputs)
            return
        for binding in outputs:
            half_written = binding.span.npu_read(*binding.extent).copy()
            half_written[len(half_written) // 2 :] = JUNK
            binding.span.npu_write(half_written, binding.mode.tensor.label)
        _invalidate(context, outputs)  # The runtime does not wait for the job.
        context.idle.clear()
        threading.Thread(target=_background_job, args=(context, cores, signal), name="mock NPU", daemon=True).start()
        started = True
    finally:
        if not started:
            context.idle.set()
            _signal(signal)


def _background_job(context: Context, cores: Cores, signal: int | None) -> None:
    try:
        _job(context, cores)
    except Exception as error:
        context.job_error = error
    finally:
        context.idle.set()
        _signal(signal)


def _signal(fd: int | None) -> None:
    if fd is not None:
        with contextlib.suppress(BrokenPipeError):  # The caller has closed the fence.
            os.write(fd, b"\1")
        os.close(fd)


def _invalidate(context: Context, outputs: list[Binding]) -> None:
    if not context.flags & c.RKNN_FLAG_DISABLE_FLUSH_OUTPUT_MEM_CACHE:
        for binding in outputs:
            if binding.mode.zero_copy:
                if not binding.by_npu:
                    binding.span.runtime_flush(*binding.extent)
                binding.span.runtime_invalidate(*binding.extent)


def _job(context: Context, cores: Cores) -> None:
    model = context.model
    mask = context.core_mask or ((1 << context.batch_cores) - 1 if context.batch_cores > 1 else 0)
    start = time.perf_counter_ns()
    with cores.job(mask, model.soc.cores):
        _check_weights(context)
        mark = _mark_scratch(context)
        inputs = [_read_input(port) for port in context.inputs]
        results = model.compute(context.signature, inputs)
    for port, stored in zip(context.outputs, results):
        port.stored = stored
        if port.binding:
            _write_output(port.binding, stored)
    if context.internal and (context.internal.cpu_view(model.internal_size, INTERNAL) != mark).any():
        raise bad_state(
            "The internal memory changed during the run. Contexts that share it must take turns, "
            "and no tensor may overlap it."
        )
    _check_weights(context)
    context.runs += 1
    context.run_microseconds = max(1, (time.perf_counter_ns() - start) // 1000)


def _read_input(port: Port) -> Fed:
    if binding := port.binding:
        return binding.mode.read(binding.span.npu_read(*binding.extent) if binding.by_npu else binding.memory())
    assert port.fed is not None
    return port.fed


def _write_output(binding: Binding, stored: Array) -> None:
    if binding.by_npu:
        data = np.empty(binding.mode.layout.nbytes, np.uint8)
        binding.mode.write(data, stored)
        binding.span.npu_write(data, binding.mode.tensor.label)
    else:
        binding.mode.write(binding.memory(), stored)


def _mark_scratch(context: Context) -> int:
    """Overwrite it as a real run would, with a mark that shows who else writes there."""
    mark, size = 1 + next(_run_numbers) % 255, context.model.internal_size
    if span := context.internal:
        if span.made_by_runtime:
            span.runtime_flush(size, INTERNAL)
        ram = span.checked(size, INTERNAL)
        has_cpu_layer = any(tensor.on_cpu for tensor, _ in context.ports())
        if has_cpu_layer and ram.cached and not span.runtime_syncs:
            raise bad_state(
                "The runtime may not sync this internal memory between a CPU layer and the NPU. "
                "Use uncached memory, or the struct that rknn_create_mem returned."
            )
        if ram.is_dirty(span.start, size):
            raise bad_state(
                "The CPU wrote to the internal memory and did not flush it, so its cache can overwrite the NPU's "
                "work. Flush it before the run."
            )
        span.npu_write(np.full(size, mark, np.uint8), INTERNAL)
        ram.evict_clean_lines(span.start, size)
    return mark


def _check_weights(context: Context) -> None:
    if span := context.weights:
        size, mark = context.model.weight_size, context.weight_mark
        if (span.cpu_view(size, WEIGHTS) != mark).any():
            raise bad_state(
                "The weight memory has been overwritten, or invalidated before it was flushed. "
                "Nothing else may use it while the model lives."
            )
        if (span.npu_read(size, WEIGHTS) != mark).any():
            raise bad_state("The weights are still in the CPU's cache. Flush them after rknn_set_weight_mem.")


def _check_can_overlap(outputs: list[Binding]) -> None:
    for binding in outputs:
        if not binding.by_npu:
            raise bad_state(
                f"The CPU writes {binding.mode.tensor.label} inside rknn_run, before a non-blocking job has ended. "
                "Bind it in its native type and layout, or run blocking."
            )


def _check_ready(context: Context) -> None:
    if not context.has_shape:
        raise bad_state("This dynamic model has no shape yet. Call rknn_set_input_shapes first.")
    if context.weight_owner and context.weight_owner.destroyed:
        raise bad_state("The context that owns these shared weights has been destroyed. Destroy it last.")
    model, owner = context.model, context.weight_owner
    if owner and owner.model.fingerprint != model.fingerprint and not model.weightless:
        raise bad_state(
            "The shared weights are another model's. If this one was compiled from the same network with "
            "remove_weight=True, say so before loading it: add_model(path, weightless=True)."
        )
    model.evaluator()
    if context.flags & c.RKNN_FLAG_MEM_ALLOC_OUTSIDE:
        if context.model.description.batch_size > 1:
            raise bad_state("A batch model takes no external weights. Use RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE.")
        if not context.weights and not context.weight_owner:
            raise bad_state("The context has no weight memory. Call rknn_set_weight_mem first.")
    if context.flags & SCRATCH_OUTSIDE and not context.internal:
        raise bad_state("The context has no internal memory. Call rknn_set_internal_mem first.")
    for tensor, port in context.ports():
        if port.refused:
            raise bad_state(f"The last bind of {tensor.label} was refused, so no buffer is bound. Bind it again.")
        if tensor.is_input and not port.binding and port.fed is None:
            raise bad_state(
                f"The {tensor.label} has no data. Bind or set it, and do so again after rknn_set_internal_mem "
                "and rknn_set_input_shapes."
            )
