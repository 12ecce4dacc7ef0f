"""What only a board can settle. Each returns None if the numbers are right, or else a fact to note."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Callable

import numpy as np

import rknnzero as rz
import rknnzero_sys
from rknnzero import memory
from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from ._network import CHANNELS, SHAPES, TOLERANCE, Bench, WrongNumbersError, check, error_of
from ._probes import traits
from ._rga import rga_frames, rga_pixels


def _arenas(bench: Bench) -> Iterator[memory.Arena]:
    """Tensors do not stay in the cached one on a kernel without partial syncs, so an uncached one follows."""
    source = memory.default_source(bench.backend)
    yield memory.Arena(source, 1 << 20)
    try:
        contiguous = isinstance(source, memory.DmaHeap) and "cma" in source.name
        uncached = memory.DmaHeap(cached=False, contiguous=contiguous, below_4gib=True, backend=bench.backend)
    except rz.AllocationError:
        return
    yield memory.Arena(uncached, 1 << 20)


def _check_reads(bench: Bench, session: rz.Session, buffers: list[memory.Buffer]) -> None:
    for buffer in buffers:
        session.inputs[0].bind(buffer)
        session.inputs[0].write(image := bench.image())
        session.invoke()
        check(session.outputs[0].numpy(), image)


def own_memory(bench: Bench) -> None:
    """Does the NPU read padded uint8 rows, and write NC1HWC2, as the library lays them out?"""
    with bench.session() as owner, bench.session(allocator=rz.RuntimeMemory(owner)) as session:
        bench.check_runs(session)


def cached_heap(bench: Bench) -> None:
    """Do cached dma-heap buffers stay coherent over 500 frames?"""
    with bench.session(allocator=memory.default_source(bench.backend)) as session:
        bench.check_runs(session, 500)


def converted(bench: Bench) -> None:
    """Are tensors that the runtime converts right?"""
    for options in ({"input_dtypes": "float32"}, {"float_outputs": True}, {}):
        with bench.session("odd", **options) as session:
            bench.check_runs(session)


def copying(bench: Bench) -> None:
    """Is the copying path right, also for a batch and for dynamic shapes?"""
    for form in ("plain", "odd", "stack", "batch", "dynamic"):
        with bench.session(form, copying=True) as session:
            for shapes in session.shapes:
                session.set_shapes(*shapes)
                bench.check_runs(session, 3)


def offsets(bench: Bench) -> None:
    """Does the NPU honour offsets in one dma-buf, also after a neighbour's descriptor is destroyed?"""
    for arena in _arenas(bench):
        with bench.session(allocator=arena) as second:
            with bench.session(allocator=arena) as first:
                bench.check_runs(first)
            bench.check_runs(second)


def shared_scratch(bench: Bench) -> None:
    """Can two models keep weights in one arena and share its scratch?"""
    options: Any = {"input_dtypes": "float32", "external": "all"}
    arena = rz.arena_for(bench.model(), bench.model("odd"), backend=bench.backend, **options)
    with (
        bench.session(allocator=arena, external="all") as first,
        bench.session("odd", allocator=arena, **options) as second,
    ):
        for session in 20 * (first, second):
            bench.check_runs(session, 1)


def ring(bench: Bench) -> None:
    """Is a ring of foreign buffers read frame by frame?"""
    with bench.session() as session:
        source = memory.default_source(bench.backend)
        _check_reads(bench, session, 10 * [source.allocate(session.inputs[0].nbytes) for _ in range(4)])


def every_core(bench: Bench) -> None:
    """Does a pool give every request its own answer, on every core?"""
    images = [bench.image() for _ in range(500)]
    with rz.Pool(bench.model(), backend=bench.backend) as pool:
        for outputs, image in zip(pool.map(images), images):
            check(outputs[0], image)


def live_cores(bench: Bench) -> None:
    """Does each core that seems to be alive finish a job of its own?"""
    with rz.Pool(bench.model(), backend=bench.backend) as pool:
        count = pool.workers // 2  # its default is two for each live core
    for core in range(count):
        with bench.session(cores=core) as session:
            bench.check_runs(session, 2)


def high_memory(bench: Bench) -> None:
    """Does the NPU read the plain `system` heap, which may lie above 4 GiB?"""
    # Only inputs lie there: an NPU that cut an address short would write to someone else's memory.
    with memory.DmaHeap("system", backend=bench.backend) as heap, bench.session() as session:
        _check_reads(bench, session, [heap.allocate(session.inputs[0].nbytes) for _ in range(16)])


def allocating_meanwhile(bench: Bench) -> None:
    """Does a pool stay right while the runtime's memory is allocated and freed between its runs?"""
    with rz.RuntimeMemory(backend=bench.backend) as source, rz.Pool(bench.model(), backend=bench.backend) as pool:
        images = [bench.image() for _ in range(50)]
        for outputs, image in zip(pool.map(images), images):
            source.allocate(1 << 16).close()
            check(outputs[0], image)


def batches(bench: Bench) -> None:
    """Is every sample of a batch model right, in its own buffers and in an arena?"""
    for allocator in (None, *_arenas(bench)):
        with bench.session("batch", allocator=allocator) as session:
            bench.check_runs(session)


def dynamic_shapes(bench: Bench) -> None:
    """Does a dynamic model switch shapes back and forth?"""
    with bench.session("dynamic") as session:
        for shapes in 3 * session.shapes:
            session.set_shapes(*shapes)
            bench.check_runs(session, 2)


def skipped_flushes(bench: Bench) -> None:
    """Do the library's syncs suffice when the runtime's are switched off?"""
    with bench.session(flush_inputs=False, flush_outputs=False) as session:
        bench.check_runs(session, 100)


def fences(bench: Bench) -> str | None:
    """Do runs that do not block work on this kernel?"""
    with rz.experimental.FencedSession(bench.model(), backend=bench.backend) as session:
        try:
            bench.check_runs(session)
        except rz.DeviceError as error:  # most kernels are built without fences
            return str(error)
    return None


def physical(bench: Bench) -> None:
    """With the IOMMU off, does the NPU take physical addresses?"""
    try:
        heap = memory.PhysicalHeap(backend=bench.backend)
    except rz.AllocationError:  # cached, it needs partial syncs
        heap = memory.PhysicalHeap(cached=False, backend=bench.backend)
    with bench.session(allocator=heap) as session:
        bench.check_runs(session)


def matmul(bench: Bench) -> None:
    """Are int8 and float16 matrix products right, in both layouts?"""
    for dtype in (np.int8, np.float16):
        a, b = (bench.random.integers(-8, 8, shape).astype(dtype) for shape in ((5, 70), (70, 40)))
        for layout in ("normal", "native"):
            with rz.Matmul(b, layout=layout, backend=bench.backend) as product:
                if not np.array_equal(product(a), a.astype(int) @ b.astype(int)):
                    raise WrongNumbersError(f"for {np.dtype(dtype)} in the {layout} layout")


def native_rows(bench: Bench) -> str:
    """Is a native output whose width is no multiple of 4 written packed, or in padded rows?"""
    # The safe API avoids this bind until boards have answered, so it is made by hand, with room for either answer.
    runtime = rknnzero_sys.load() if isinstance(bench.backend, str) else bench.backend.runtime
    ((height, width),), context = SHAPES["odd"], ffi.new("rknn_context *")
    path = ffi.new("char[]", os.fsencode(bench.model("odd")))

    def call(function: str, *args: Any) -> None:
        if code := getattr(runtime, function)(*args):
            raise rz.DeviceError(f"{function} returned {code}")

    with contextlib.ExitStack() as stack:
        call("rknn_init", context, path, 0, 0, ffi.NULL)
        stack.callback(runtime.rknn_destroy, context[0])
        fed, result = attrs = [ffi.new("rknn_tensor_attr *") for _ in range(2)]
        for command, attr in zip((c.RKNN_QUERY_INPUT_ATTR, c.RKNN_QUERY_NATIVE_OUTPUT_ATTR), attrs):
            call("rknn_query", context[0], command, attr, ffi.sizeof(attr[0]))
        fed.type, views = c.RKNN_TENSOR_UINT8, []
        for attr in attrs:
            if (mem := runtime.rknn_create_mem(context[0], 1 << 16)) == ffi.NULL:
                raise rz.AllocationError("rknn_create_mem failed")
            stack.callback(runtime.rknn_destroy_mem, context[0], mem)
            call("rknn_set_io_mem", context[0], mem, attr)
            views.append(np.frombuffer(ffi.buffer(mem.virt_addr, 1 << 16), np.uint8))
        image, stride = bench.image((1, height, width, 3)), fed.w_stride or width
        views[0][: height * stride * 3].reshape(height, stride, 3)[:, :width] = image[0]
        call("rknn_run", context[0], ffi.NULL)
        stored = views.pop().view(np.int8).astype(np.float32)
    block = result.dims[4] or 1
    for name, row in (("packed", width), ("padded", -(-width // 4) * 4)):
        planes = stored[: -(-CHANNELS // block) * height * row * block].reshape(1, -1, height, row, block)
        values = planes.transpose(0, 1, 4, 2, 3).reshape(1, -1, height, row)[:, :CHANNELS, :, :width]
        if error_of((values - result.zp) * result.scale, image) <= TOLERANCE:
            return f"{name}: rows of {row} for a width of {width}"
    return "neither reading gives the right numbers"


def load_and_close(bench: Bench) -> str:
    """Do 50 loads leave fds behind, or change the process's priority?"""
    nice = os.nice(0)
    counts = []
    for form in 25 * ("plain", "dynamic"):
        with bench.session(form) as session:
            for shapes in session.shapes:
                session.set_shapes(*shapes)
                session.invoke()
        counts.append(len(os.listdir("/dev/fd")))
    if counts[-1] > counts[3]:
        raise WrongNumbersError(f"{counts[-1] - counts[3]} fds were left behind")
    return f"no fd is left behind; the nice value went from {nice} to {os.nice(0)}"


_ASKED: list[Callable[[Bench], str | None]] = [
    *(own_memory, cached_heap, converted, copying, offsets, shared_scratch, ring, every_core, batches, dynamic_shapes),
    *(live_cores, high_memory, allocating_meanwhile),
    *(skipped_flushes, fences, physical, matmul, native_rows, load_and_close),
    *(rga_pixels, rga_frames, traits),
]
QUESTIONS = {question.__name__: question for question in _ASKED}
