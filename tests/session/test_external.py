"""Weights and scratch from the allocator, shared between models in an arena."""

import contextlib
import errno
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._backend import FLUSH
from support import allocators, driver, models
from support.spy import Spy

PAIR = ("cpu_only_fp16", "cpu_only_image_i8")


def arena_for(backend, names, spare=0, **options):
    size = rz.arena_size(*map(models.path, names), backend=backend, **options)
    return memory.Arena(allocators.divisible_source(backend), size + spare)


@pytest.mark.parametrize("external", ["scratch", "all"])
@pytest.mark.parametrize("name", [*PAIR, "cpu_only_softmax_fp16"])
@pytest.mark.tried_runtime
@pytest.mark.usefixtures("with_partial_sync")
def test_the_allocator_supplies_what_external_names(spy, name, external):
    source = memory.default_source(spy)
    with rz.Session(models.path(name), backend=spy, allocator=source, external=external) as session:
        models.check(session, name)
        usage = session.memory_usage
        assert spy.bound["scratch"].size >= usage.scratch
        assert source.stats.buffers == len({bind.fd for bind in spy.bound.values()}) == (4 if external == "all" else 3)
        if external == "all":
            weights = spy.bound["weights"]
            assert weights.size >= usage.weights
            copied = spy.names().index("rknn_set_weight_mem")
            assert ("sync_range", (weights.fd, FLUSH, 0, weights.size)) in spy.calls[copied:]
    assert source.stats.buffers == 0


@pytest.mark.emulated
@pytest.mark.usefixtures("with_partial_sync")
def test_the_runtime_allocates_no_scratch_of_its_own():
    created = {}
    for external in ("io", "all"):
        with (
            driver.trace() as events,
            rz.Session(models.path("detector_i8"), backend="rknn", external=external) as session,
        ):
            session.invoke()
            usage = session.memory_usage
        created[external] = sum(event.size for event in events if event.kind == "create")
    assert created["io"] >= usage.scratch > created["all"]


@pytest.mark.tried_runtime
def test_two_models_share_one_scratch_from_two_threads(spy):
    running, overlaps = threading.Lock(), []

    def alone(run, *args):
        overlaps.append(running.locked())
        with running:
            return run(*args)

    spy.replace["rknn_run"] = alone
    arena, sessions, scratches = arena_for(spy, PAIR), [], []
    for name in PAIR:
        sessions.append(rz.Session(models.path(name), backend=spy, allocator=arena, external="all"))
        scratches.append(spy.bound["scratch"])
        tensor = sessions[-1].inputs[0]
        assert spy.bound[tensor.name][:2] == (tensor.buffer.fd, tensor.buffer.offset)
        assert spy.bound["weights"].fd == scratches[-1].fd == tensor.buffer.fd
    assert scratches[0][:2] == scratches[1][:2]
    assert arena.non_persistent_used_bytes == max(scratch.size for scratch in scratches)
    assert arena.available(1) == 0

    def repeat(session, name):
        inputs, expected = models.reference(name)
        with session:
            for _ in range(100):
                models.assert_close(session.run(*inputs), expected)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(repeat, sessions, PAIR))
    assert overlaps == [False] * 200


@pytest.mark.parametrize("external", ["io", "scratch", "all"])
@pytest.mark.parametrize("workers", [None, 3])
@pytest.mark.tried_runtime
def test_arena_size_is_exact(backend, external, workers):
    def load_all(spare):
        arena = arena_for(backend, PAIR, spare, external=external, workers=workers)
        options = {"backend": backend, "allocator": arena, "external": external}
        for name in PAIR:
            user = (
                rz.Pool(models.path(name), workers=workers, **options)
                if workers
                else rz.Session(models.path(name), **options)
            )
            stack.enter_context(user)

    with contextlib.ExitStack() as stack:
        load_all(0)
        with pytest.raises(rz.AllocationError):
            load_all(-128)


def test_without_partial_syncs_only_weights_stay_in_an_arena(spy, caplog):
    def refuse(real, *args):
        raise OSError(errno.ENOTTY, "no partial sync")

    spy.replace["sync_range"] = refuse
    arena = memory.Arena(memory.default_source(spy), 8 << 20)
    with rz.Session(models.path(PAIR[0]), backend=spy, allocator=arena, external="all") as session:
        models.check(session, PAIR[0])
        assert len({bind.fd for bind in spy.bound.values()}) == 4
    assert "scratch stays in the runtime's own memory" in caplog.text
    assert caplog.text.count("only be synced whole") == 1


@pytest.mark.parametrize("link", [lambda tensor: tensor, lambda tensor: tensor.buffer], ids=["tensor", "buffer"])
def test_an_output_is_the_next_models_input(spy, link):
    path = models.path("cpu_only_2d_fp16")
    (x,), _ = models.reference("cpu_only_2d_fp16")
    with rz.Session(path, backend=spy) as first, rz.Session(path, backend=spy, input_dtypes="native") as second:
        (expected,) = second.run(first.run(x)[0])
        first.run(-x)
        second.inputs[0].bind(link(first.outputs[0]))
        assert spy.bound["x"].fd == first.outputs[0].buffer.fd
        first.run(x)
        first.close()
        second.invoke()
        np.testing.assert_array_equal(second.outputs[0].numpy(), expected)


def test_an_output_with_another_scale_is_refused_as_an_input(backend):
    with rz.Session(models.path("cpu_only_2d_i8"), backend=backend, input_dtypes="native") as first:
        second = rz.Session(models.path("cpu_only_2d_i8"), backend=backend, input_dtypes="native")
        with second, pytest.raises(rz.InputError, match=r"zero_point=-128.*zero_point=-1\)"):
            second.inputs[0].bind(first.outputs[0])


def test_without_partial_syncs_no_user_of_an_arena_invalidates_it():
    """That would drop what another thread has just written there."""
    pytest.importorskip("onnxruntime")
    spy = Spy(rz.mock.MockRuntime("rk3588", partial_sync=False))
    arena = memory.Arena(memory.default_source(spy), 1 << 20)
    (image,), expected = models.reference("one_image_i8")
    with rz.Pool(models.path("one_image_i8"), backend=spy, allocator=arena, workers=2) as pool:
        models.assert_close(pool.submit(image).result(), expected, 0.03)
    with rz.Matmul(np.eye(32, dtype=np.int8), rows=1, backend=spy, allocator=arena) as product:
        assert product(np.arange(32)).tolist() == list(range(32))
    arena_fd = arena.allocate(1).fd
    assert {flags for fd, flags in spy.arguments("sync") if fd == arena_fd} == {FLUSH}


@pytest.mark.parametrize("kind", [rz.Session, rz.Pool])
@pytest.mark.parametrize("mistake", [{"cores": 7}, {"batch_cores": 9}, {"input_dtypes": "pixels"}, {"profile": "no"}])
def test_a_mistaken_option_costs_no_arena_space(backend, kind, mistake):
    arena = memory.Arena(memory.default_source(backend), 1 << 16)
    with pytest.raises(rz.InputError):
        kind(models.path(PAIR[0]), backend=backend, allocator=arena, external="all", **mistake)
    assert arena.available(1) == 1 << 16
