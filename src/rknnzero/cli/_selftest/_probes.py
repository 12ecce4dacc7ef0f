"""A probe for each trait of a runtime. None needs the NPU's numbers, so they also answer under emulation.

A probe yields its answer so far, and the last one counts. So a crash can be the answer.
"""

from __future__ import annotations

import json
import math
import mmap
import os
import signal
import time
import traceback
from collections.abc import Iterator
from typing import Any, Callable

import numpy as np

import rknnzero as rz
from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from ._network import BATCH, CHANNELS, SHAPES, Bench, WrongNumbersError
from ._raw import BUFFER_SIZE, Raw, protect

Answers = Iterator[object]
CANNOT_TELL = "cannot tell"
_SECONDS_EACH = 60


def syncs_foreign_tensors(bench: Bench) -> Answers:
    raw = Raw.of(bench.model())
    bound = raw.bind_pixels(), raw.bind(raw.query("NATIVE_OUTPUT_ATTR"))
    yield all(raw.syncs(descriptor) for descriptor, _ in bound)


def syncs_foreign_scratch(bench: Bench) -> Answers:
    raw = Raw.of(bench.model(), c.RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE)
    scratch, _ = raw.foreign(max(BUFFER_SIZE, raw.query("MEM_SIZE", "rknn_mem_size").total_internal_size))
    raw.call("rknn_set_internal_mem", scratch)
    raw.bind(raw.query("INPUT_ATTR", type=c.RKNN_TENSOR_FLOAT32))  # the CPU converts it into the scratch
    raw.bind(raw.query("NATIVE_OUTPUT_ATTR"))
    yield raw.syncs(scratch)


def knows_own_memory(bench: Bench) -> Answers:
    """Then it needs no import, and so no valid fd."""
    raw = Raw.of(bench.model())
    own, attr = raw.own(), raw.query("INPUT_ATTR", type=c.RKNN_TENSOR_UINT8)
    again = raw.wrap(os.dup(own.fd), own.virt_addr, BUFFER_SIZE)
    os.close(again.fd)
    yield raw.runtime.rknn_set_io_mem(raw.handle[0], again, attr) == 0


def reads_pixels_in_place(bench: Bench) -> Answers:
    raw = Raw.of(bench.model())
    _, buffer = raw.bind_pixels()
    raw.run()
    protect(buffer)
    yield False
    raw.run()
    yield True


def strides_converted_inputs(bench: Bench) -> Answers:
    """Packed rows would end just before a page that the CPU may not touch."""
    raw = Raw.of(bench.model())
    attr = raw.query("INPUT_ATTR", type=c.RKNN_TENSOR_FLOAT32)
    offset = (mmap.PAGESIZE - 4 * attr.n_elems - 16) // 64 * 64
    _, buffer = raw.bind(attr, offset=offset)
    raw.run()
    protect(buffer, start=mmap.PAGESIZE)
    yield True
    raw.run()
    yield False


def repacks_on_cpu(bench: Bench) -> Answers:
    raw = Raw.of(bench.model())
    raw.bind_pixels()
    _, buffer = raw.bind(raw.query("OUTPUT_ATTR"))
    raw.run()
    protect(buffer)
    yield True
    raw.run()
    yield False


def packs_native_rows(bench: Bench) -> Answers:
    raw, ((height, width),) = Raw.of(bench.model("odd")), SHAPES["odd"]
    attr = raw.query("NATIVE_OUTPUT_ATTR")
    block = attr.dims[4]
    raw.bind_pixels()
    _, buffer = raw.bind(attr)
    raw.run()
    with buffer.cpu_access() as stored:
        stored[:] = bench.random.integers(0, 256, len(stored))
    planes = stored[: math.prod(attr.dims[0:5])].reshape(-1, height, width, block).transpose(0, 3, 1, 2)
    yield np.array_equal(_outputs_get(raw, CHANNELS * height * width), planes.reshape(-1)[: CHANNELS * height * width])


def binds_padded_stacks(bench: Bench) -> Answers:
    raw = Raw.of(bench.model("stack"))
    yield False
    raw.bind_pixels()
    yield True


def syncs_matrices(bench: Bench) -> Answers:
    """If the bind does not read A, it keeps no copy that a new bind would have to refresh."""
    raw, attrs = Raw(), ffi.new("rknn_matmul_io_attr *")
    info = ffi.new("rknn_matmul_info *", {"M": 4, "K": 32, "N": 32, "type": c.RKNN_INT8_MM_INT8_TO_INT32})
    if code := raw.runtime.rknn_matmul_create(raw.handle, info, attrs):
        raise rz.DeviceError(f"rknn_matmul_create returned {code}")
    raw.run_function = "rknn_matmul_run"
    matrices = {name: raw.foreign(getattr(attrs, name).size) for name in "ABC"}
    protect(matrices["A"][1])
    yield False
    for name, (descriptor, _) in matrices.items():
        raw.call("rknn_matmul_set_io_mem", descriptor, ffi.addressof(attrs, name))
    protect(matrices["A"][1], access=mmap.PROT_READ | mmap.PROT_WRITE)
    yield all(raw.syncs(matrices[name][0]) for name in "AC")


def refusal_code(bench: Bench) -> Answers:
    raw = Raw()
    code = raw.init(bench.model_for_another_soc())
    yield None
    if code and raw.handle[0]:
        raw.call("rknn_destroy")
        yield code


def swaps_fused_shapes(bench: Bench) -> Answers:
    raw = Raw.of(bench.model("dynamic"))
    first, second = (raw.query("INPUT_ATTR", dims=(1, *size, 3)) for size in SHAPES["dynamic"])
    raw.call("rknn_set_input_shapes", 1, first)
    raw.bind(raw.query("CURRENT_INPUT_ATTR", type=c.RKNN_TENSOR_UINT8))
    raw.call("rknn_set_input_shapes", 1, second)
    yield raw.runtime.rknn_set_input_shapes(raw.handle[0], 1, first) != 0


def garbles_copied_batches(bench: Bench) -> Answers:
    """Samples at steps that are rounded up end past the tensor, which shows where the output is our memory."""
    raw, size = Raw.of(bench.model("cpu_batch")), BATCH * CHANNELS * math.prod(SHAPES["batch"][0])
    raw.bind_pixels()
    _, buffer = raw.bind(raw.query("OUTPUT_ATTR"), size)
    overran = False
    for filler in (1, 2):
        with buffer.cpu_access() as stored:
            stored[:] = filler
        raw.run()
        with buffer.cpu_access() as stored:
            overran |= bool((stored[size:] != filler).any())
    yield overran


def mistimes_batches(bench: Bench) -> Answers:
    raw = Raw.of(bench.model("batch"))
    raw.bind_pixels()
    start = time.perf_counter()
    raw.run()
    longest = time.perf_counter() - start
    yield not 0 < raw.query("PERF_RUN", "rknn_perf_run").run_duration / 1e6 <= longest


def _outputs_get(raw: Raw, size: int) -> Any:
    target = np.zeros(size, np.uint8)
    output = ffi.new("rknn_output *", {"is_prealloc": 1, "buf": ffi.from_buffer(target), "size": size})
    raw.call("rknn_outputs_get", 1, output, ffi.NULL)
    return target


PROBES: dict[str, Callable[[Bench], Answers]] = {
    probe.__name__: probe
    for probe in (
        *(syncs_foreign_tensors, syncs_foreign_scratch, knows_own_memory, reads_pixels_in_place),
        *(strides_converted_inputs, repacks_on_cpu, packs_native_rows, binds_padded_stacks, syncs_matrices),
        *(refusal_code, swaps_fused_shapes, garbles_copied_batches, mistimes_batches),
    )
}


def observe(name: str, bench: Bench) -> object:
    """Run a probe in a fork of this process, which must not have used the runtime."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(_SECONDS_EACH)
            for answer in PROBES[name](bench):
                os.write(writer, json.dumps(answer).encode() + b"\n")
        except Exception:
            traceback.print_exc(limit=0)
            os.write(writer, json.dumps(CANNOT_TELL).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        answers = [CANNOT_TELL, *map(json.loads, pipe)]
    status = os.waitpid(child, 0)[1]
    return CANNOT_TELL if os.waitstatus_to_exitcode(status) == -signal.SIGALRM else answers[-1]


def traits(bench: Bench) -> str:
    """Does this runtime have the traits that the library believes of its version?"""
    if not isinstance(bench.backend, str):
        raise rz.UnsupportedError("only a real runtime can be probed")
    believed, safe = rz.runtime_traits(rz.board_facts().library_version or ""), rz.runtime_traits("")
    observed = {name: observe(name, bench) for name in believed}
    findings = ", ".join(f"{name}={value}" for name, value in observed.items())
    # A safe value costs only time when it is wrong. That on batches is what boards show with RKNNLite.
    relied_on = [name for name in believed if believed[name] != safe[name] or name == "garbles_copied_batches"]
    if wrong := [name for name in relied_on if observed[name] not in (believed[name], CANNOT_TELL)]:
        raise WrongNumbersError(f"the library is wrong about {', '.join(wrong)}. Found {findings}")
    return findings
