"""Frames, loads and reconnections, with a census after each tenth. scripts/soak runs it at full length."""

import argparse
import contextlib
import ctypes
import gc
import itertools
import json
import sys

import numpy as np

import rknnzero as rz
from rknnzero import memory
from support import driver, models
from uptime.census import census

NAME = "cpu_only_2d_fp16"
MOST_GROWTH = 1 << 20


@contextlib.contextmanager
def frames(backend):
    """Gives a function that runs 100 frames: 50 by run(), 30 by invoke(), 10 on a ring and 10 in a pool."""
    inputs = np.random.default_rng(0).uniform(-2, 2, (10, 1, 20)).astype(np.float32)
    with contextlib.ExitStack() as stack:
        source = memory.default_source(backend)
        session, ringed = (stack.enter_context(rz.Session(models.path(NAME), backend=backend)) for _ in range(2))
        on_npu = stack.enter_context(rz.Session(models.path("classifier_i8"), backend=backend))
        pool = stack.enter_context(rz.Pool(models.path(NAME), backend=backend, workers=3))
        models.check(session, NAME)
        expected = [session.run(x)[0].tobytes() for x in inputs]
        assert len(set(expected)) == len(inputs)
        ring = [source.allocate(ringed.inputs[0].nbytes) for _ in inputs]
        for buffer, x in zip(ring, inputs):
            with buffer.cpu_access():
                buffer.view(np.float32, x.shape)[...] = x

        def hundred():
            for _ in range(5):
                assert [session.run(x)[0].tobytes() for x in inputs] == expected
            for _ in range(30):
                on_npu.invoke()
            for buffer, right in zip(ring, expected):
                ringed.inputs[0].bind(buffer)
                ringed.invoke()
                assert ringed.outputs[0].numpy().tobytes() == right
            assert [outputs[0].tobytes() for outputs in pool.map(inputs)] == expected

        yield hundred


def _session(backend, name, **options):
    with rz.Session(models.path(name), backend=backend, **options) as session:
        session.invoke()


def _pool(backend):
    with rz.Pool(models.path(NAME), backend=backend, workers=2) as pool:
        pool.call(rz.Session.invoke).result()


def _in_turn(*kinds):
    turns = itertools.cycle(kinds)
    return contextlib.nullcontext(lambda: next(turns)())


def loads(backend):
    """Gives a function that loads, runs and closes the next kind of session."""
    return _in_turn(
        lambda: _session(backend, NAME),
        lambda: _session(backend, "cpu_only_i8", external="all"),
        lambda: _session(backend, "classifier_i8", external="scratch"),
        lambda: _session(backend, "cpu_only_dynamic_fp16"),
    )


def threaded_loads(backend):
    """The same for what starts threads: a pool, and a batch model."""
    return _in_turn(lambda: _pool(backend), lambda: _session(backend, "cpu_only_batch_i8"))


def reconnections(backend):
    from uptime.reconnections import reconnections  # only this part needs PyAV and OpenCV

    return reconnections(backend)


def measure(work, backend, steps, warm_up):
    """The census after the warm-up, and after each tenth of the steps."""
    with work(backend) as step:
        for count in [warm_up] + [steps * (tenth + 1) // 10 - steps * tenth // 10 for tenth in range(10)]:
            for _ in range(count):
                step()
            yield census()


def resident():
    """Without the pages of files and with those in swap, so that the kernel's reclaiming hides no growth."""
    gc.collect()
    with open("/proc/self/status") as status:
        return sum(int(line.split()[1]) << 10 for line in status if line.startswith(("RssAnon:", "VmSwap:")))


def allocated():
    """What malloc has handed out. With PYTHONMALLOC=malloc that includes Python's objects."""

    class Accounts(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_int * 10),)

    gc.collect()
    sys._clear_type_cache()  # it keeps up to 4,096 names that extensions made, and fills slowly
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = Accounts
    counts = mallinfo().counts
    return counts[4] + counts[7]  # hblkhd and uordblks


KINDS = {
    "frames": (frames, 100),
    "loads": (loads, 1),
    "threaded": (threaded_loads, 1),
    "reconnections": (reconnections, 1),
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("count", type=int)
    arguments = parser.parse_args()
    work, per_step = KINDS[arguments.kind]
    # The emulator's own memory grows with every thread and every mapping that there has ever been.
    memory_in_use = allocated if driver.EMULATED and work is not frames else resident
    counts, sizes = [], []
    for count in measure(work, "rknn", -(-arguments.count // per_step), warm_up=120):
        counts.append(count)
        sizes.append(memory_in_use())
        print(json.dumps({"tenth": len(sizes) - 1, **count, memory_in_use.__name__: sizes[-1]}), flush=True)
    flat, grown = all(count == counts[0] for count in counts), max(sizes) - sizes[0]
    print(f"{arguments.count} {arguments.kind}: counts {'flat' if flat else 'NOT FLAT'}, memory grew by {grown} bytes")
    return not flat or grown > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
