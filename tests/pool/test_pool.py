"""Every request gets its own answer, on every core."""

import asyncio
import concurrent.futures
import dataclasses
import os
import signal
import threading

import numpy as np
import pytest

import rknnzero as rz
from pool.common import EXPECTED, NAME, WAIT, X, answers, distinct, occupied
from rknnzero import memory
from support import driver, models, process


def test_eight_threads_each_get_their_own_answers(backend):
    inputs = distinct(10_000 if backend.name == "rknn" else 1000)
    expected = answers(backend, inputs)
    assert len(np.unique(expected, axis=0)) == len(inputs)
    with rz.Pool(models.path(NAME), backend=backend) as pool, concurrent.futures.ThreadPoolExecutor(8) as threads:

        def send(share):
            return [future.result(WAIT)[0] for future in [pool.submit(x) for x in share]]

        np.testing.assert_array_equal(np.concatenate(list(threads.map(send, np.split(inputs, 8)))), expected)


@pytest.mark.parametrize(
    ("options", "masks"),
    [({}, [1, 2, 4, 1, 2, 4]), ({"workers": 4, "cores": (1, 2)}, [2, 4, 2, 4]), ({"cores": "auto"}, [])],
)
def test_workers_are_duplicates_pinned_over_the_cores(spy, options, masks):
    with rz.Pool(models.path(NAME), backend=spy, **options) as pool:
        assert pool.workers == options.get("workers", 6)
    names = spy.names()
    assert [mask for _, mask in spy.arguments("rknn_set_core_mask")] == masks
    assert (names.count("rknn_init"), names.count("rknn_dup_context")) == (1, pool.workers - 1)
    assert "rknn_dup_context" not in names[names.index("rknn_set_io_mem") :]
    assert spy.arguments("rknn_destroy")[-1] == (spy.arguments("rknn_init")[0][0][0],)


@pytest.mark.parametrize(("soc", "masks"), [("rk3576", [1, 2, 1, 2]), ("rk3566", [0, 0])])
def test_smaller_socs(soc, masks):
    mock = rz.mock.MockRuntime()
    with rz.Pool(models.path(f"classifier_i8_{soc}"), backend=mock):
        assert [context.core_mask for context in mock.contexts] == masks


@pytest.mark.emulated
def test_the_driver_sees_the_weights_once():
    with rz.Session(models.path("classifier_i8"), backend="rknn") as session:
        weights = session.memory_usage.weights
    with driver.trace() as events, rz.Pool(models.path("classifier_i8"), backend="rknn", external="all") as pool:
        pool.submit(np.zeros((224, 224, 3), np.uint8)).result(WAIT)
    sizes = [event.size for event in events if event.kind == "heap_alloc"]
    assert len([size for size in sizes if weights <= size < weights + 4096]) == 1


def test_an_idle_core_is_taken_before_a_second_job_on_a_busy_one(spy):
    with rz.Pool(models.path(NAME), backend=spy) as pool:
        for _ in range(4):  # these shuffle the idle workers
            pool.submit(X).result(WAIT)
        together = threading.Barrier(3)
        calls = [pool.call(lambda session: (together.wait(WAIT), session._engine.options.cores)[1]) for _ in range(3)]
        assert sorted(call.result(WAIT) for call in calls) == [0, 1, 2]


def test_submit_is_done_with_the_array_when_it_returns(pool):
    x = X.copy()
    with occupied(pool):
        future = pool.submit(x)
        x[...] = 0
    models.assert_close(future.result(WAIT), EXPECTED)


def test_one_failed_request_fails_only_its_own_future(pool):
    def leave(session):
        raise SystemExit

    sent = [pool.submit(X), pool.submit(X[:, :5]), pool.call(leave), pool.call(lambda s: s.close()), pool.submit(X)]
    errors = [type(future.exception(WAIT)) for future in sent]
    assert errors == [type(None), rz.InputError, SystemExit, rz.StateError, type(None)]
    models.assert_close(sent[-1].result(), EXPECTED)


def test_a_full_queue_times_out_and_cancelling_makes_room(pool):
    with occupied(pool):
        first, second = pool.submit(X), pool.submit(X)
        for timeout in (0, 0.01):
            with pytest.raises(TimeoutError) as caught:
                pool.submit(X, timeout=timeout)
            assert isinstance(caught.value, rz.QueueFullError)
        assert first.cancel()
        assert concurrent.futures.wait([first], 0).done == {first}
        third = pool.submit(X, timeout=0)
    for future in (second, third):
        models.assert_close(future.result(WAIT), EXPECTED)


def test_map_keeps_order_and_reads_lazily(pool, backend):
    inputs, taken = distinct(50), []

    def frames():
        reused = np.empty_like(X)
        for x in inputs:
            taken.append(x)
            reused[...] = x
            yield reused

    results = pool.map(frames())
    assert not taken
    for count, (outputs, expected) in enumerate(zip(results, answers(backend, inputs)), 1):
        np.testing.assert_array_equal(outputs[0], expected)
        assert len(taken) <= count + 4
    assert count == 50


def test_map_gives_what_it_has_before_an_error(pool):
    def unplugged():
        yield from (X, X, X)
        raise OSError("camera")

    for frames, error in [(unplugged(), OSError), ([X, X, X, None, X], rz.InputError)]:
        results = []
        with pytest.raises(error):
            results.extend(pool.map(frames))
        assert len(results) == 3


def test_map_with_several_inputs(backend):
    (a, b), expected = models.reference("cpu_only_pair_fp16")
    with rz.Pool(models.path("cpu_only_pair_fp16"), backend=backend, workers=1) as pool:
        for results in (pool.map([a], [b]), pool.map([{"b": b, "a": a}]), pool.map([(a, b)])):
            models.assert_close(*results, expected)
        with pytest.raises(rz.InputError, match="length"):
            list(pool.map([a, a], [b]))


def test_run_async_waits_for_room_without_blocking_the_loop(pool, backend):
    inputs = distinct(20)

    async def main():
        with occupied(pool):
            tasks = [asyncio.ensure_future(pool.run_async(x)) for x in inputs]
            dropped = asyncio.ensure_future(pool.run_async(X))
            await asyncio.sleep(0)
            with pytest.raises(rz.QueueFullError):
                await pool.run_async(X, timeout=0.01)
            dropped.cancel()
        return [outputs[0] for outputs in await asyncio.gather(*tasks)]

    np.testing.assert_array_equal(asyncio.run(main()), answers(backend, inputs))
    with occupied(pool):  # no place was lost
        pool.submit(X, timeout=0), pool.submit(X, timeout=0)


def test_call_works_in_the_tensors_and_no_view_or_bind_outlives_it(backend):
    buffer = memory.default_source(backend).allocate(128)
    buffer.view(np.float32, X.shape)[...] = X

    def detect(session, frame):
        session.inputs[0].bind(frame)
        session.invoke()
        return {"views": (session.outputs[0].array, "y")}

    with rz.Pool(models.path(NAME), backend=backend, workers=1) as pool:
        result = pool.call(detect, buffer).result(WAIT)
        buffer.close()
        pool.submit(-X).result(WAIT)
    models.assert_close(result["views"][:1], EXPECTED)


def test_a_worker_never_waits_for_its_own_pool(backend):
    with rz.Pool(models.path(NAME), backend=backend, workers=1, queue_size=0) as pool:
        assert isinstance(pool.call(lambda session: pool.submit(X)).exception(WAIT), rz.QueueFullError)
        pool.call(lambda session: pool.close()).result(WAIT)
        assert pool.closed


@pytest.mark.parametrize("cancel", [False, True])
def test_closing_drains_or_cancels(pool, cancel):
    with occupied(pool) as release, concurrent.futures.ThreadPoolExecutor(1) as thread:
        queued = [pool.submit(X), pool.submit(X)]
        outside = thread.submit(pool.submit, X)
        (queued[1] if cancel else outside).add_done_callback(lambda _: release.set())
        pool.close(cancel=cancel)
    assert [(future.done(), future.cancelled()) for future in queued] == [(True, cancel)] * 2
    assert isinstance(outside.exception(), rz.StateError)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("rknnzero")]


def test_ctrl_c_while_waiting_for_room_cancels_the_queue(pool):
    with occupied(pool) as release:
        queued = [pool.submit(X), pool.submit(X)]
        queued[1].add_done_callback(lambda _: release.set())
        interrupt = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        try:
            with pytest.raises(KeyboardInterrupt), pool:
                interrupt.start(), pool.submit(X)
        finally:
            signal.signal(signal.SIGINT, previous)
    assert all(future.cancelled() for future in queued)


def test_a_dropped_pool_finishes_its_work_and_unloads(spy):
    before = set(threading.enumerate())
    pool = rz.Pool(models.path(NAME), backend=spy, workers=2)
    threads = set(threading.enumerate()) - before
    future = pool.submit(X)
    del pool
    models.assert_close(future.result(WAIT), EXPECTED)
    for thread in threads:
        thread.join(WAIT)
    assert spy.names().count("rknn_destroy") == 2


def test_exit_finishes_what_was_submitted(backend):
    done = process.python(f"""
        import time, rknnzero as rz
        pool = rz.Pool({models.path(NAME)!r}, backend={backend.name!r}, workers=1, queue_size=3)
        for number in range(3):
            pool.call(lambda session, n: (time.sleep(0.05), session.invoke(), print(n)), number)
    """)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["0", "1", "2"], "")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cpu_only_batch_i8", {}),
        ("cpu_only_batch_i8", {"external": "scratch"}),
        ("cpu_only_image_i8", {"external": "all"}),
        ("cpu_only_dynamic_fp16", {"external": "scratch"}),
        ("cpu_only_image_i8", {"copying": True}),
        ("cpu_only_batch_i8", {"copying": True}),
        ("cpu_only_dynamic_fp16", {"copying": True}),
    ],
)
def test_every_kind_of_model_and_memory(backend, name, options):
    cases = [models.reference(name, f"shape{k % 3}_" if "dynamic" in name else "") for k in range(12)]
    with rz.Pool(models.path(name), backend=backend, workers=3, **options) as pool:
        for outputs, (_, expected) in zip(pool.map(inputs[0] for inputs, _ in cases), cases):
            models.assert_close(outputs, expected)


@pytest.mark.parametrize(
    "options", [{"workers": 0}, {"queue_size": -1}, {"cores": [0, 3]}, {"cores": "big"}, {"cores": ()}, {"worker": 2}]
)
def test_wrong_options_leave_nothing_behind(spy, options):
    with pytest.raises(rz.InputError):
        rz.Pool(models.path(NAME), backend=spy, **options)
    names = spy.names()
    assert names.count("rknn_destroy") == names.count("rknn_init") + names.count("rknn_dup_context")


def test_a_call_sees_nothing_of_the_request_before_it(backend):
    name = "cpu_only_dynamic_fp16"
    with rz.Pool(models.path(name), backend=backend, workers=1) as pool:
        pool.submit(*models.reference(name, "shape0_")[0]).result(WAIT)
        assert pool.call(lambda session: session.inputs[0].shape).result(WAIT) == (1, 8, 16, 5)
        pool.submit(*models.reference(name, "shape2_")[0]).result(WAIT)
        assert isinstance(pool.call(lambda session: session.outputs[0].numpy()).exception(WAIT), rz.StateError)


def test_no_tensor_leaves_a_worker_in_other_wrappings(backend):
    @dataclasses.dataclass(frozen=True)
    class Found:
        scores: object
        raw: object

    def detect(session):
        session.run(X)
        return Found(session.outputs[0].array, session.outputs[0].array.data)

    with rz.Pool(models.path(NAME), backend=backend, workers=1) as pool:
        found = pool.call(detect).result(WAIT)
        pool.submit(-X).result(WAIT)
        assert isinstance(pool.call(lambda session: session.outputs).exception(WAIT), rz.InputError)
    models.assert_close([found.scores, np.asarray(found.raw)], 2 * EXPECTED)


def test_run_async_is_done_with_the_array_when_it_returns(pool):
    x = X.copy()
    running = pool.run_async(x)
    x[...] = 0
    models.assert_close(asyncio.run(running), EXPECTED)
