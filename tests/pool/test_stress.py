"""Threads, asyncio, signals, cancellation and closing at once. A seed fixes their choices, not their timing."""

import asyncio
import concurrent.futures
import contextlib
import faulthandler
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest

import rknnzero as rz
from pool.common import NAME, WAIT, answers, distinct, handling, run, workers_alive
from support import models
from uptime.stories import LONG

INPUTS = distinct(64)
REFUSALS = (rz.QueueFullError, concurrent.futures.CancelledError, asyncio.CancelledError)


class Signalled(BaseException):
    pass


def view(session, x):
    run(session, x)
    return {"hidden": iter([session.outputs[0].array])}


class Storm:
    def __init__(self, backend, seed, expected):
        self.seed, self.expected = seed, expected
        rng = self.rng = random.Random(seed)
        sizes = {"workers": rng.randint(1, 4), "queue_size": rng.randint(0, 4)}
        self.pool = rz.Pool(models.path(NAME), backend=backend, copying=seed % 3 == 1, **sizes)
        self.sent = []
        self.exposed = False  # whether the main thread is where a signal's handler may act
        self.signals = 0

    def check(self, index, outputs):
        if isinstance(outputs, dict):
            outputs = list(outputs["hidden"])
        np.testing.assert_array_equal(outputs[0], self.expected[index])

    @contextlib.contextmanager
    def tolerant(self):
        try:
            yield
        except REFUSALS:
            pass
        except rz.StateError:
            if not self.pool.closed:
                raise

    def send(self, rng):
        index, timeout = rng.randrange(len(INPUTS)), rng.choice([None, None, 0, 0.001])
        function = rng.choice([None, None, run, view])
        x = INPUTS[index]
        future = self.pool.call(function, x, timeout=timeout) if function else self.pool.submit(x, timeout=timeout)
        self.sent.append((index, future))
        return future

    def step(self, rng):
        future, choice = self.send(rng), rng.random()
        if choice < 0.2:
            future.cancel()
        elif choice < 0.3:
            rng.choice(self.sent)[1].cancel()
        elif choice < 0.4:
            future.add_done_callback(lambda _: threading.current_thread() in workers_alive() and sys.exit())
        elif choice < 0.7:
            future.exception(WAIT)
        elif choice < 0.8 and threading.current_thread() is not threading.main_thread():
            assert concurrent.futures.wait([future], WAIT).done

    def thread(self, rng):
        while not self.pool.closed:
            with self.tolerant():
                self.step(rng)
                if rng.random() < 0.1:
                    for index, outputs in enumerate(self.pool.map(INPUTS[:3])):
                        self.check(index, outputs)
            time.sleep(0)

    async def task(self, rng):
        index, timeout = rng.randrange(len(INPUTS)), rng.choice([None, None, 0, 0.002])
        with self.tolerant():
            if rng.random() < 0.5:
                self.check(index, await self.pool.run_async(INPUTS[index], timeout=timeout))
            else:
                self.check(index, await self.pool.call_async(run, INPUTS[index], timeout=timeout))

    async def loop(self, rng):
        while not self.pool.closed:
            tasks = [asyncio.ensure_future(self.task(rng)) for _ in range(6)]
            await asyncio.sleep(0)
            rng.choice(tasks).cancel()
            with self.tolerant():
                self.step(rng)  # it blocks the loop
            await asyncio.gather(*tasks)

    def handle(self):
        if not self.exposed:
            return
        self.exposed = False
        self.signals += 1
        choice = self.rng.random()
        if self.signals >= 12:
            self.pool.close(cancel=choice < 0.5)
        elif choice < 0.6:
            raise Signalled
        else:
            with self.tolerant():
                self.send(self.rng).exception(WAIT)

    def signal_until_closed(self, rng):
        while not self.pool.closed:
            time.sleep(rng.uniform(0, 0.004))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    def rage(self):
        works = [self.thread, self.thread, lambda rng: asyncio.run(self.loop(rng)), self.signal_until_closed]
        with handling(signal.SIGUSR1, self.handle), concurrent.futures.ThreadPoolExecutor(4) as threads:
            running = [threads.submit(work, random.Random(f"{self.seed}.{n}")) for n, work in enumerate(works)]
            try:
                while not self.pool.closed:
                    with contextlib.suppress(Signalled), self.tolerant():
                        try:
                            self.exposed = True
                            self.step(self.rng)
                        finally:
                            self.exposed = False
            finally:
                self.pool.close()
            for work in running:
                work.result(WAIT)


def weather(backend, seeds):
    expected, answered = answers(backend, INPUTS), 0
    for seed in seeds:
        storm = Storm(backend, seed, expected)
        storm.rage()
        assert not workers_alive(), seed
        for index, future in storm.sent:
            assert future.done(), seed
            with storm.tolerant():
                storm.check(index, future.result())
                answered += 1
        stats = storm.pool.stats
        assert (stats.waiting, stats.running, stats.failed) == (0, 0, 0), seed
        assert not storm.pool._dispatcher._places.unfinished, seed
    assert answered


@pytest.fixture(autouse=True)
def rough(monkeypatch):
    """Threads change often. A hang ends the run with every thread's stack."""
    monkeypatch.setattr("rknnzero._pool.dispatcher.log_exception", lambda *_: None)
    dropped = []  # Python drops what a handler raises inside a weak reference's callback
    monkeypatch.setattr(sys, "unraisablehook", lambda report: dropped.append(report.exc_type))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    faulthandler.dump_traceback_later(3600 if LONG else 5 * WAIT, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()
    sys.setswitchinterval(interval)
    assert set(dropped) <= {Signalled}


def test_everything_at_once(backend):
    weather(backend, range(500 if LONG else 2 if backend.name == "mock" else 12))


@pytest.mark.slow
def test_everything_at_once_with_more_seeds():
    pytest.importorskip("onnxruntime")
    weather(rz.mock.MockRuntime(), range(1000, 1060))
