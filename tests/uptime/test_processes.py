"""Forks and interpreter exit, while other threads are at work."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._base import guard
from support import models, process
from uptime.census import forked, linux_only
from uptime.stories import LONG

pytestmark = linux_only

NAME = "cpu_only_2d_fp16"


def load_and_check(backend):
    with rz.Session(models.path(NAME), backend=backend) as session:
        models.check(session, NAME)


def pause_in(spy, call, *, until):
    inside = threading.Event()

    def pause(real, *args):
        del spy.replace[call]
        inside.set()
        until()
        result = real(*args)
        spy.left = True
        return result

    spy.replace[call], spy.left = pause, False
    return inside


@pytest.mark.parametrize("call", ["rknn_init", "rknn_set_io_mem", "rknn_run", "rknn_destroy_mem", "rknn_destroy"])
def test_a_fork_waits_until_no_thread_is_inside_the_runtime(spy, call):
    def child():
        assert spy.left
        load_and_check(spy)

    inside = pause_in(spy, call, until=lambda: threading.Event().wait(0.05))
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(load_and_check, spy)
        assert inside.wait(60)
        assert forked(child) == ""
        work.result()


def test_a_child_refuses_to_load_if_the_fork_could_not_wait(spy, monkeypatch):
    monkeypatch.setattr(guard, "_FORK_PATIENCE", 0.01)
    forked_off = threading.Event()
    inside = pause_in(spy, "rknn_run", until=forked_off.wait)
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(load_and_check, spy)
        assert inside.wait(60)
        outcome = forked(load_and_check, spy)
        forked_off.set()
        work.result()
    assert "StateError" in outcome
    assert "spawn" in outcome


def test_forks_while_threads_load_allocate_and_run(backend):
    done = threading.Event()

    def repeat(work):
        while not done.is_set():
            work()

    source = memory.default_source(backend)
    with rz.Session(models.path(NAME), backend=backend) as session, ThreadPoolExecutor(3) as threads:
        works = [lambda: load_and_check(backend), lambda: source.allocate(1 << 20).close(), session.invoke]
        running = [threads.submit(repeat, work) for work in works]
        try:
            for _ in range(50 if LONG else 4):
                assert forked(load_and_check, backend, patience=20) == ""
        finally:
            done.set()
        assert [work.result() for work in running] == [None] * 3


def test_exit_in_the_middle_of_everything(backend):
    done = process.python(f"""
        import atexit, threading, time
        def join():  # after the library's own handlers
            loader.join()
            rz.Session(path, backend=backend).invoke()
            print("joined")
        atexit.register(join)
        import rknnzero as rz
        path, backend = {models.path(NAME)!r}, {backend.name!r}
        loaded = threading.Event()
        def load_for_ever():
            try:
                while True:
                    rz.Session(path, backend=backend).invoke()
                    loaded.set()
            except rz.StateError:
                pass
        (loader := threading.Thread(target=load_for_ever, daemon=True)).start()
        loaded.wait()
        arena = rz.memory.Arena(rz.memory.DmaHeap(cached=False, backend=backend), 4096)
        cycle = [rz.Session(path, backend=backend, allocator=arena)]
        cycle += [cycle, cycle[0].outputs[0].array, rz.Matmul([[1.0] * 32] * 32, backend=backend)]
        dropped = rz.Pool(path, backend=backend, workers=1, queue_size=3)
        for number in range(3):
            dropped.call(lambda session, n: (time.sleep(0.05), session.invoke(), print(n)), number)
        del dropped
    """)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["0", "1", "2", "joined"], "")


@pytest.mark.host
def test_the_mock_imports_nothing_on_a_worker_during_exit():
    pytest.importorskip("onnxruntime")
    done = process.python(f"""
        import sys, rknnzero as rz
        pool = rz.Pool({models.path(NAME)!r}, backend="mock", workers=1)
        sys.addaudithook(lambda event, args: event == "import" and print(args[0]))
        pool.call(rz.Session.invoke).add_done_callback(lambda future: print(future.exception()))
    """)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["None"], "")
