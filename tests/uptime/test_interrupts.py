"""Ctrl-C at any line of the library and inside any call: right numbers afterwards, and nothing left behind."""

import contextlib
import ctypes
import functools
import signal
import threading
import time

import pytest

import rknnzero as rz
from rknnzero._base.guard import Guard
from support import models
from uptime.census import census, growth, linux_only
from uptime.interrupter import Interrupter
from uptime.stories import LONG, STORIES, attempting, some
from uptime.tripwire import Tripwire

pytestmark = [linux_only, pytest.mark.usefixtures("default_handler")]


def sweep(backend, points, tell):
    before = census()
    for point in points:
        tell(point)
        assert not growth(before), point
        assert backend.name != "mock" or not backend.leaks(), point


@pytest.mark.parametrize("story", STORIES)
def test_ctrl_c_at_any_line(backend, monkeypatch, story):
    plain = Tripwire(backend, monkeypatch, None)

    def tell(point):
        interrupter = Interrupter(point)
        STORIES[story](plain, functools.partial(attempting(KeyboardInterrupt), interrupter.call))
        return interrupter.seen

    STORIES[story](plain, attempting())
    lines = tell(None)
    sweep(backend, some(lines, 8 if backend.name == "mock" else 2), tell)
    print(f"{story}: {len(lines)} lines")


@pytest.mark.parametrize("story", STORIES)
def test_ctrl_c_inside_any_call(backend, monkeypatch, story):
    def interrupt(name, real, *args):
        result = real(*args)
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        return result

    def tell(number):
        tripwire.arm(number)
        STORIES[story](tripwire, attempting(KeyboardInterrupt))

    tripwire = Tripwire(backend, monkeypatch, interrupt)
    tell(None)
    calls = tripwire.calls
    sample = some(sorted(map(calls.index, set(calls))), 20 if backend.name == "mock" else 2)
    sweep(backend, range(len(calls)) if LONG else sample, tell)


@pytest.mark.parametrize("call", ["rknn_init", "rknn_destroy"])
def test_ctrl_c_is_put_off_and_not_lost_even_in_a_finalizer(spy, call):
    spy.replace[call] = lambda real, *args: (real(*args), signal.raise_signal(signal.SIGINT))[0]

    def load_and_drop():
        rz.Session(models.path("cpu_only_2d_fp16"), backend=spy)
        time.sleep(0)

    with pytest.raises(KeyboardInterrupt):
        load_and_drop()


def test_a_second_ctrl_c_gets_through_an_allocator_that_is_stuck(backend):
    steps = []

    class Stuck(rz.memory.Allocator):
        def allocate(self, size, alignment=128):
            for step in range(3):
                signal.raise_signal(signal.SIGINT)
                steps.append(step)

    with pytest.raises(KeyboardInterrupt):
        rz.Session(models.path("cpu_only_2d_fp16"), backend=backend, allocator=Stuck())
    assert steps == [0]


def test_a_handler_that_a_c_library_installed_stays(backend):
    libc = ctypes.CDLL(None)
    libc.signal.argtypes, libc.signal.restype = [ctypes.c_int, ctypes.c_void_p], ctypes.c_void_p
    foreign = ctypes.cast(libc.getpid, ctypes.c_void_p).value
    pythons = libc.signal(signal.SIGINT, foreign)
    rz.Session(models.path("cpu_only_2d_fp16"), backend=backend).close()
    assert libc.signal(signal.SIGINT, pythons) == foreign


def test_ctrl_c_while_deferred_work_is_done_leaves_no_lock_held():
    def drain(point):
        guard, interrupter = Guard(), Interrupter(point)
        guard.pending.append(lambda: None)
        with contextlib.suppress(KeyboardInterrupt):
            interrupter.call(guard.drain)
        assert not guard.held_by_this_thread(), point
        return interrupter.seen

    points = drain(None)
    assert points
    for point in points:
        drain(point)
