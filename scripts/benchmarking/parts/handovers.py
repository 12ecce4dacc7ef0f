"""What a ring of buffers, a pool and the drop-in add to the least that could do their job."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from probe import MODELS, Target, interleaved

import rknnzero as rz
import rknnzero_sys
from rknnzero.compat import RKNNLite
from rknnzero_sys import constants as c
from rknnzero_sys import ffi

RING = 4
PAIRS = {
    "bind + invoke": "the same through bare cffi",
    "pool.call": "an executor's invoke",
    "pool.submit": "an executor's run",
    "the drop-in's inference": "run",
}


def ring(model, buffers):
    session, turns = rz.Session(model, backend="rknn"), itertools.cycle(buffers)
    tensor = session.inputs[0]

    def frame():
        tensor.bind(next(turns))
        session.invoke()

    return frame


def bare_ring(model, buffers):
    """For a model of one input and one output."""
    library, handle = rknnzero_sys.load(), ffi.new("rknn_context *")

    def check(code):
        if code:
            raise RuntimeError(f"the runtime returned {code}")

    def query(command):
        attr = ffi.new("rknn_tensor_attr *")
        check(library.rknn_query(context, command, attr, ffi.sizeof(attr[0])))
        return attr

    check(library.rknn_init(handle, ffi.new("char[]", model.encode()), 0, 0, ffi.NULL))
    context, bind, run = handle[0], library.rknn_set_io_mem, library.rknn_run
    image, output = query(c.RKNN_QUERY_INPUT_ATTR), query(c.RKNN_QUERY_NATIVE_OUTPUT_ATTR)
    image.type = c.RKNN_TENSOR_UINT8
    check(bind(context, library.rknn_create_mem(context, output.size_with_stride), output))
    turns = itertools.cycle(
        [library.rknn_create_mem_from_fd(context, b.fd, ffi.cast("void *", b.address), b.size, 0) for b in buffers]
    )

    def frame():
        if bind(context, next(turns), image) or run(context, ffi.NULL):
            raise RuntimeError("the runtime refused a frame")

    return frame


def handovers(model, rounds):
    session, source, lite = rz.Session(model, backend="rknn"), rz.memory.default_source("rknn"), RKNNLite()
    image = np.zeros(session.inputs[0].shape, np.uint8)
    if lite.load_rknn(model) or lite.init_runtime() or lite.inference([image]) is None:
        raise RuntimeError("the drop-in could not run the model")
    buffers = [source.allocate(session.inputs[0].nbytes) for _ in range(2 * RING)]
    with rz.Pool(model, backend="rknn") as pool, ThreadPoolExecutor(1) as executor:
        works = {
            "bind + invoke": ring(model, buffers[:RING]),
            "the same through bare cffi": bare_ring(model, buffers[RING:]),
            "pool.call": lambda: pool.call(lambda lent: lent.invoke()).result(),
            "an executor's invoke": lambda: executor.submit(session.invoke).result(),
            "pool.submit": lambda: pool.submit(image).result(),
            "an executor's run": lambda: executor.submit(session.run, image).result(),
            "the drop-in's inference": lambda: lite.inference([image]),
            "run": lambda: session.run(image),
        }
        interleaved(works, 50, 1)
        return interleaved(works, 100, int(rounds))


def measure(machine):
    return machine.probe(handovers, MODELS / "classifier_i8.rknn", str(machine.rounds))


def table(times):
    lines = ["| Path | µs | Against | µs |", "|---|--:|---|--:|"]
    lines += [f"| {ours} | {times[ours]:,.0f} | {least} | {times[least]:,.0f} |" for ours, least in PAIRS.items()]
    return "\n".join(lines)


def targets(times):
    return [Target(f"{ours} / {least}", times[ours] / times[least], "<=", 1.5) for ours, least in PAIRS.items()]
