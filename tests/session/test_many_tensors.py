"""File descriptors: a model costs few, and running out of them is named and harmless."""

import contextlib
import gc
import os
import resource
import sys

import numpy as np
import pytest

import rknnzero as rz
from support import models

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts fds in /proc")


def open_fds():
    return len(os.listdir("/proc/self/fd"))


@contextlib.contextmanager
def limit_of(count):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@contextlib.contextmanager
def only_free(count):
    with limit_of(max(map(int, os.listdir("/proc/self/fd"))) + count + 8):
        taken = []
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(taken.pop())
        try:
            yield
        finally:
            for fd in taken:
                os.close(fd)


def test_four_default_pools_of_thirty_five_states_fit_under_the_usual_limit(backend):
    with limit_of(1024), contextlib.ExitStack() as stack:
        before = open_fds()
        pools = [stack.enter_context(rz.Pool(models.case("thirty_five_states"), backend=backend)) for _ in range(4)]
        assert open_fds() - before <= 16 * sum(pool.workers for pool in pools)


@pytest.mark.parametrize("copying", [False, True])
def test_tensors_that_share_a_dma_buf_keep_their_own_values(backend, copying):
    with rz.Session(models.case("forty_inputs"), backend=backend, copying=copying) as session:
        for seed in range(2):
            inputs = np.random.default_rng(seed).normal(size=(40, *session.inputs[0].shape)).astype(np.float32)
            expected = 1 / (1 + np.exp(-inputs.transpose(0, 1, 4, 2, 3)))
            np.testing.assert_allclose(np.stack(session.run(*inputs)), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("path", "opener"),
    [
        (models.path("cpu_only_batch_i8"), rz.Session),
        (models.path("dynamic_i8"), rz.Session),
        (models.case("forty_inputs"), rz.Session),
        (models.path("cpu_only_image_i8"), lambda path, backend: rz.Pool(path, backend=backend, workers=3)),
    ],
    ids=["batch", "dynamic", "forty", "pool"],
)
def test_running_out_at_any_point_of_a_load_names_the_limit_and_leaks_nothing(backend, path, opener):
    opener(path, backend=backend).close()  # imports need fds too
    gc.collect()
    before = open_fds()
    for free in range(200):
        with only_free(free):
            try:
                opener(path, backend=backend).close()
                break
            except rz.Error as error:
                message = str(error)
        assert "ulimit -n" in message, free
        assert open_fds() <= before, free
    assert 0 < free < 199


def test_a_native_input_to_which_the_runtime_adds_dimensions(backend):
    with rz.Session(models.case("native_3d"), backend=backend, input_dtypes="native") as session:
        assert session.inputs[0].shape == (2, 1, 32)
        assert session.run(np.zeros((2, 1, 32), np.float16))[0].shape == (2, 1, 32)


def wide_session(count):
    inputs, outputs = ({f"{letter}{k}": (1, 8) for k in range(count)} for letter in "xy")
    model = rz.mock.declare(inputs, outputs, lambda *x: x, soc="rk3588")
    return rz.Session(model, backend=(mock := rz.mock.MockRuntime())), rz.memory.default_source(mock)


def lines_run_by(work):
    """Outside the mock, whose cost a board does not have."""
    count, mock = 0, os.path.dirname(rz.mock.__file__)

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return None if frame.f_code.co_filename.startswith(mock) else trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def test_binding_every_tensor_to_fresh_memory_costs_their_number():
    def cost(count):
        session, source = wide_session(count)
        tensors = [*session.inputs, *session.outputs]

        def bind_all():
            block = source.allocate(64 * len(tensors))
            for place, tensor in enumerate(tensors):
                tensor.bind(block.slice(64 * place, 64))

        with session:
            bind_all()
            return lines_run_by(bind_all)

    assert cost(64) < 4.4 * cost(16)


def test_no_name_is_searched_for():
    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            compared.append(other)
            return str.__eq__(self, other)

    compared, (session, _) = [], wide_session(50)
    with session:
        results = session.run({Name(f"x{k}"): np.full((1, 8), k, np.float32) for k in range(50)})
        assert [results[Name(f"y{k}")][0, 0] for k in range(50)] == list(range(50))
    assert len(compared) < 10 * 50
