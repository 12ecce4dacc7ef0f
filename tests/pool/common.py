import contextlib
import signal
import threading

import numpy as np

import rknnzero as rz
from support import models

NAME = "cpu_only_2d_fp16"
(X,), EXPECTED = models.reference(NAME)
WAIT = 120  # only a hang takes this long


def distinct(count):
    return np.random.default_rng(0).uniform(-2, 2, (count, 1, 20)).astype(np.float32)


def answers(backend, inputs):
    with rz.Session(models.path(NAME), backend=backend) as session:
        return np.array([session.run(x)[0] for x in inputs])


def run(session, x):
    session.inputs[0].write(x)
    session.invoke()
    return [session.outputs[0].numpy()]


@contextlib.contextmanager
def occupied(pool):
    """Every worker is busy inside the block."""
    release, started = threading.Event(), threading.Barrier(pool.workers + 1)
    for _ in range(pool.workers):
        pool.call(lambda session: (started.wait(WAIT), release.wait(WAIT)))
    started.wait(WAIT)
    try:
        yield release
    finally:
        release.set()


@contextlib.contextmanager
def handling(number, handler):
    previous = signal.signal(number, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(number, previous)


def workers_alive():
    return [thread for thread in threading.enumerate() if thread.name.startswith("rknnzero-worker")]
