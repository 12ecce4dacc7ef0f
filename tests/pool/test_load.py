"""Shares under overload, the accounts, and a cost that grows no faster than the work."""

import collections
import concurrent.futures
import sys
import threading
import time

import pytest

import rknnzero as rz
from pool.common import NAME, WAIT, X, occupied
from rknnzero._pool import shares
from support import models


def served(monkeypatch, cameras, workers, queue_size, job, ticks=600, busy=0.95):
    """Simulated time, in frames. A camera is (its thread, its frames per tick, its delay)."""
    policy, ends, got, thread = shares.Shares(workers, queue_size), collections.deque(), [0] * len(cameras), [0]
    monkeypatch.setattr(shares, "get_ident", lambda: thread[0])
    frames = sorted(
        (frame / rate + delay, camera)
        for camera, (_, rate, delay) in enumerate(cameras)
        for frame in range(int(ticks * rate))
    )
    for now, camera in frames:
        while ends and ends[0] <= now:
            ends.popleft()
            policy.note_finished(len(ends))
        thread[0] = cameras[camera][0]
        if policy.admits(len(ends)):
            ends.append((ends[-workers] if len(ends) >= workers else now) + job)
            got[camera] += 1
    assert sum(got) > busy * min(len(frames), ticks * workers / job)
    return got


@pytest.mark.parametrize("job", [2.4, 3.0, 7.0])
@pytest.mark.parametrize("count", [3, 4, 6])
@pytest.mark.parametrize("arrangement", ["one loop", "threads together", "threads in turn"])
def test_cameras_get_equal_shares(monkeypatch, arrangement, count, job):
    threads, step = arrangement != "one loop", 1 / count if arrangement == "threads in turn" else 0
    got = served(monkeypatch, [(camera * threads, 1, camera * step) for camera in range(count)], 6, 6, job)
    assert min(got) > 0.8 * max(got)


@pytest.mark.parametrize(("workers", "count", "job"), [(1, 3, 0.65), (1, 4, 0.48), (2, 6, 0.48), (2, 8, 0.48)])
def test_so_do_more_cameras_than_a_small_pool_has_places(monkeypatch, workers, count, job):
    got = served(monkeypatch, [(0, 1, 0)] * count, workers, workers, job, busy=0.75)
    assert min(got) > 0.6 * max(got)


@pytest.mark.parametrize(("bursts", "pause"), [(2, 0), (50, 2)])
def test_an_overload_that_is_over_refuses_nothing(monkeypatch, bursts, pause):
    policy, now = shares.Shares(3, 3), [0]
    monkeypatch.setattr(shares, "monotonic", lambda: now[0])
    for _ in range(bursts):
        load = 0
        for _ in range(100):
            load += policy.admits(load)
        for left in reversed(range(load)):
            policy.note_finished(left)
    now[0] += pause
    assert all(policy.admits(load) for load in range(6))


def test_a_greedy_thread_takes_nothing_from_a_modest_one(monkeypatch):
    greedy, usual, modest = served(monkeypatch, [(0, 10, 0), (1, 1, 0.55), (2, 0.2, 0.25)], 6, 6, 3)
    assert modest > 0.9 * 120
    assert usual > 0.8 * greedy


def test_a_pool_that_keeps_up_refuses_nothing(monkeypatch):
    assert served(monkeypatch, [(0, 1, 0)] * 4, 6, 6, 1.4) == [600] * 4


@pytest.mark.parametrize("timeout", [0, 1e-6])
def test_one_loop_shares_a_real_pool(timeout):
    turn, got = threading.Semaphore(0), [0] * 4
    model, pending = rz.mock.declare({"x": (1, 2)}, {"y": (1, 2)}, lambda x: x), set()
    with rz.Pool(model, backend="mock") as pool:
        try:
            for _ in range(200):
                for camera in range(4):
                    try:
                        pending.add(pool.call(lambda session: turn.acquire(), timeout=timeout))
                        got[camera] += 1
                    except rz.QueueFullError:
                        pass
                for _ in range(2):
                    turn.release()
                    pending -= concurrent.futures.wait(pending, WAIT, concurrent.futures.FIRST_COMPLETED).done
        finally:
            turn.release(100)
    assert min(got) > 0.8 * max(got)


def test_a_long_timeout_is_never_cut_short(single):
    with occupied(single):
        single.submit(X)
        with pytest.raises(rz.QueueFullError):
            single.submit(X, timeout=1e-6)
    for _ in range(100):
        single.call(lambda session: time.sleep(0.001), timeout=WAIT)


def test_callers_that_wait_are_served_in_their_order(single):
    order = []
    with concurrent.futures.ThreadPoolExecutor(5) as threads, occupied(single):
        for number in range(5):
            threads.submit(single.call, lambda session, number: order.append(number), number)
            while single.stats.waiting <= number:
                time.sleep(0.001)
    single.close()
    assert order == list(range(5))


def test_stats(backend):
    with rz.Pool(models.path(NAME), backend=backend, workers=3, queue_size=3) as pool:
        assert pool.stats[:8] == (0,) * 8
        began = time.perf_counter()
        with occupied(pool):
            pool.submit(X), pool.submit(None), pool.submit(X).cancel(), pool.submit(X)
            for timeout in (0, 0.02):
                with pytest.raises(rz.QueueFullError):
                    pool.submit(X, timeout=timeout)
            busy = pool.stats
    stats, most = pool.stats, 3 * (time.perf_counter() - began)
    assert (busy.waiting, busy.running, [core.running for core in busy.cores.values()]) == (3, 3, [1, 1, 1])
    assert stats[:6] == (0, 0, 5, 1, 1, 2)
    assert 0.06 <= stats.running_time <= most
    assert 0.06 <= stats.waiting_time <= 2 * most
    assert list(stats.cores) == [0, 1, 2]
    assert all(core.workers == 1 and core.completed and core.running_time >= 0.02 for core in stats.cores.values())


def lines_run(work):
    """A cost that no other process can disturb."""
    count, previous = [0], sys.gettrace()

    def trace(frame, event, argument):
        count[0] += 1
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(previous)
    return count[0]


@pytest.mark.parametrize("order", [list, reversed])
def test_cancelling_is_linear(order):
    def cost(count):
        model = rz.mock.declare({"x": (1, 2)}, {"y": (1, 2)}, lambda x: x)
        with rz.Pool(model, backend="mock", workers=1, queue_size=count) as pool, occupied(pool):
            futures = []
            queueing = lines_run(lambda: futures.extend(pool.call(id) for _ in range(count)))
            return queueing + lines_run(lambda: [future.cancel() for future in order(futures)])

    assert cost(400) < 11 * cost(40)
