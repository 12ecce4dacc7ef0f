"""Every future ends, and so do `close` and the process, whatever callers, callbacks and signals do."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import signal
import sys
import threading

import pytest

import rknnzero as rz
from pool.common import EXPECTED, NAME, WAIT, X, handling, occupied, run, workers_alive
from rknnzero._base import guard
from support import models, process
from uptime.census import forked, linux_only
from uptime.interrupter import Interrupter
from uptime.stories import some

ESCAPES = [SystemExit, KeyboardInterrupt, GeneratorExit, StopIteration, asyncio.CancelledError, ValueError]


def throw(kind):
    raise kind


def test_a_blocking_call_beside_waiting_tasks_finishes(pool):
    async def main():
        with occupied(pool):
            tasks = [asyncio.ensure_future(pool.run_async(X)) for _ in range(20)]
            await asyncio.sleep(0)
        blocking = pool.submit(X, timeout=WAIT).result(WAIT)  # no task can wake up meanwhile
        return [blocking, *await asyncio.gather(*tasks)]

    for outputs in asyncio.run(main()):
        models.assert_close(outputs, EXPECTED)


def test_tasks_of_a_loop_that_has_stopped_hold_nothing(pool):
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        with occupied(pool):
            tasks = [loop.create_task(pool.call_async(run, X)) for _ in range(10)]
            loop.run_until_complete(asyncio.sleep(0))
        models.assert_close(pool.submit(X, timeout=WAIT).result(WAIT), EXPECTED)
        pool.close()
        for outputs in loop.run_until_complete(asyncio.gather(*tasks)):
            models.assert_close(outputs, EXPECTED)


def test_call_async_gives_results_and_errors_and_a_cancelled_task_never_runs(pool):
    ran = []

    async def main():
        with occupied(pool):
            task = asyncio.ensure_future(pool.call_async(ran.append))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
        for kind, seen in [(ValueError, ValueError), (StopIteration, RuntimeError)]:
            with pytest.raises(seen):
                await pool.call_async(lambda session, kind: throw(kind), kind)
        return await pool.call_async(run, X)

    models.assert_close(asyncio.run(main()), EXPECTED)
    pool.close()
    assert not ran


def test_whatever_a_function_or_a_callback_raises_the_rest_goes_on(single, caplog):
    for kind in ESCAPES:
        later = threading.Event()
        with occupied(single):
            future = single.call(lambda session, kind: throw(kind), kind)
            future.add_done_callback(lambda _, kind=kind: throw(kind))
            future.add_done_callback(lambda _, later=later: later.set())
        assert type(future.exception(WAIT)) is kind
        assert later.wait(WAIT)
        models.assert_close(single.submit(X).result(WAIT), EXPECTED)
    assert [record.exc_info[0] for record in caplog.records] == ESCAPES


def test_callbacks_that_exit_do_not_stop_the_cancelling(backend):
    pool = rz.Pool(models.path(NAME), backend=backend, workers=1, queue_size=5)
    with occupied(pool):
        queued = [pool.submit(X) for _ in range(5)]
        for future in queued:
            future.add_done_callback(lambda _: sys.exit())
        with pytest.raises(SystemExit):
            pool.close(cancel=True)
    pool.close()
    assert all(future.cancelled() for future in queued)


def test_a_slow_callback_keeps_no_request_from_an_idle_worker(pool):
    inside, release = threading.Event(), threading.Event()
    with occupied(pool):
        pool.submit(X).add_done_callback(lambda _: (inside.set(), release.wait(WAIT)))
    assert inside.wait(WAIT)
    for _ in range(4):
        pool.submit(X).result(WAIT / 2)
    release.set()


def test_the_last_worker_may_not_wait_for_its_own_pool(single, pool):
    def nested(session, pool):
        return pool.submit(X).result()

    assert "own pool" in str(single.call(nested, single).exception(WAIT))
    models.assert_close(pool.call(nested, pool).result(WAIT), EXPECTED)


def test_a_call_may_not_wait_for_itself(pool):
    own = concurrent.futures.Future()
    own.set_result(pool.call(lambda session: own.result(WAIT).result()))
    assert isinstance(own.result().exception(WAIT), rz.StateError)


@pytest.mark.parametrize("closing", [False, True])
def test_two_pools_whose_workers_wait_for_each_other_go_on(backend, closing):
    together = threading.Barrier(2)

    def wait_for(session, other):
        together.wait(WAIT)
        return other.close() if closing else other.submit(X).result()

    first, second = (rz.Pool(models.path(NAME), backend=backend, workers=1, queue_size=0) for _ in range(2))
    with first, second:
        errors = [future.exception(WAIT) for future in (first.call(wait_for, second), second.call(wait_for, first))]
    assert {type(error) for error in errors if error} == (set() if closing else {rz.StateError})
    assert not workers_alive()


def test_the_futures_work_with_the_standard_helpers(pool):
    async def wrapped(future):
        return await asyncio.wrap_future(future)

    with occupied(pool) as release:
        kept, dropped = pool.submit(X), pool.submit(X)
        assert not concurrent.futures.wait([kept, dropped], 0).done
        with pytest.raises(concurrent.futures.TimeoutError):
            kept.result(0)
        dropped.cancel()
        finishing = concurrent.futures.as_completed([kept, dropped], WAIT)
        assert next(finishing) is dropped
        threading.Timer(0.01, release.set).start()
        assert list(finishing) == [kept]
    failed = pool.submit(None)
    assert failed in concurrent.futures.wait([failed], WAIT, concurrent.futures.FIRST_EXCEPTION).done
    models.assert_close(asyncio.run(wrapped(pool.submit(X))), EXPECTED)
    with pytest.raises(concurrent.futures.CancelledError):
        dropped.result()


HANDLERS = {
    "exit": lambda pool: sys.exit(),
    "close": lambda pool: pool.close(),
    "cancel": lambda pool: pool.close(cancel=True),
    "submit": lambda pool: pool.closed or models.assert_close(pool.submit(X).result(WAIT), EXPECTED),
}


@pytest.mark.parametrize("count", [6, pytest.param(10_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("handler", HANDLERS)
def test_a_signal_at_any_line(backend, handler, count):
    def use(pool, futures):
        for _ in range(2):
            futures += [pool.submit(X), pool.call(run, X), pool.submit(X)]
            futures[-1].cancel()
            futures[-2].result(WAIT)
            concurrent.futures.wait(futures, WAIT)
        pool.close()

    def tell(point):
        interrupter, futures = Interrupter(point), []
        pool = rz.Pool(models.path(NAME), backend=backend, workers=1, queue_size=1)
        handle = (lambda *_: HANDLERS[handler](pool)) if point else signal.default_int_handler
        signal.signal(signal.SIGINT, handle)
        with contextlib.suppress(SystemExit, rz.StateError, concurrent.futures.CancelledError):
            interrupter.call(use, pool, futures)
        pool.close()
        assert not concurrent.futures.wait(futures, 0).not_done, point
        assert not workers_alive(), point
        for future in futures:
            if not future.cancelled() and not isinstance(future.exception(), rz.StateError):
                models.assert_close(future.result(), EXPECTED)
        return interrupter.seen

    with handling(signal.SIGINT, None):
        for point in some(tell(None), count):
            tell(point)


@pytest.mark.parametrize(
    "handler", ["sys.exit(3)", pytest.param("(pool.close(), sys.exit(3))", marks=pytest.mark.slow)]
)
def test_the_process_ends_after_sigterm(backend, handler):
    done = process.python(f"""
        import os, signal, sys, threading, rknnzero as rz
        pool = rz.Pool({models.path(NAME)!r}, backend={backend.name!r}, workers=2)
        signal.signal(signal.SIGTERM, lambda *_: {handler})
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
        while True:
            pool.call(rz.Session.invoke)
    """)
    assert (done.returncode, done.stderr) == (3, "")


@linux_only
@pytest.mark.parametrize(
    "method", ["fork", *(pytest.param(m, marks=pytest.mark.slow) for m in ("forkserver", "spawn"))]
)
def test_a_multiprocessing_child_finishes_what_it_submitted(backend, method, tmp_path):
    (script := tmp_path / "program.py").write_text(f"""
import multiprocessing, os, threading, time, rknnzero as rz

def work(session):
    time.sleep(0.02), session.invoke(), os.write(1, b"x")

def child():
    global pool
    pool = rz.Pool({models.path(NAME)!r}, backend={backend.name!r}, workers=1, queue_size=9)
    [pool.call(work) for _ in range(3)]
    if {method != "spawn"}:
        threading.Thread(target=lambda: (threading.main_thread().join(), pool.call(work))).start()
    else:
        pool.call(work)

if __name__ == "__main__":
    (process := multiprocessing.get_context({method!r}).Process(target=child)).start()
    process.join()
    raise SystemExit(process.exitcode)
""")
    done = process.python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
    assert (done.returncode, done.stdout, done.stderr) == (0, "xxxx", "")


@linux_only
def test_a_fork_of_a_busy_pool_waits_only_for_the_jobs_that_have_begun(spy):
    begun, stop = [], threading.Event()

    def slow(real, *args):
        begun.append(bool(guard.forks))
        stop.wait(0.02)
        return real(*args)

    def child():
        with rz.Session(models.path(NAME), backend=spy) as session:
            models.check(session, NAME)
        for use in (lambda: pool.submit(X), lambda: pool.stats):
            with pytest.raises(rz.StateError, match="fork"):
                use()

    spy.replace["rknn_run"] = slow
    with rz.Pool(models.path(NAME), backend=spy, workers=4) as pool, concurrent.futures.ThreadPoolExecutor(1) as thread:
        results = pool.map(itertools.takewhile(lambda _: not stop.is_set(), itertools.repeat(X)))
        next(results)
        rest = thread.submit(list, results)
        try:
            assert forked(child) == ""
        finally:
            stop.set()
        for outputs in rest.result(WAIT):
            models.assert_close(outputs, EXPECTED)
    assert sum(begun) <= pool.workers
