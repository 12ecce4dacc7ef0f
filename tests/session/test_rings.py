"""A bind that was checked before is repeated without its checks. That must change nothing but the time."""

import contextlib
import os
import random
import signal

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._session.engine import Engine
from support import models
from support.spy import Spy
from uptime.interrupter import Interrupter

NAME = "cpu_only_2d_fp16"
(X,), _ = models.reference(NAME)
TOLD = {"rknn_set_io_mem", "rknn_run", "sync", "sync_range"}


def camera_buffer(backend, size):
    fd = backend.kernel.allocate("system", size)
    try:
        return memory.Buffer.from_fd(fd, backend=backend)
    finally:
        os.close(fd)


def story(backend, name, options, seed):
    """Random binds, writes and runs. Gives what each step raised, and asked of the runtime and the kernel."""
    spy, rng, log, numbers = Spy(backend), random.Random(seed), [], {}
    with rz.Session(models.path(name), backend=spy, **options) as session:
        tensors = [session.inputs[0], session.inputs[-1], session.outputs[0]]
        size = max(tensor.nbytes for tensor in tensors)
        buffers = [camera_buffer(spy, size) for _ in range(2)]
        image = np.zeros(session.inputs[0].shape, session.inputs[0].dtype)

        def replace(position):
            buffers[position].close()
            buffers[position] = camera_buffer(spy, size)

        def bind(tensor, position):
            return lambda: tensor.bind(buffers[position])

        usual = [bind(tensor, position) for tensor in tensors for position in (0, 1)]
        usual += [tensor.unbind for tensor in tensors] + 3 * [session.invoke]
        rare = [
            lambda: rng.choice(tensors).bind(rng.choice(buffers).slice(0, 8)),
            lambda: session.inputs[0].write(image),
            lambda: session.inputs[0].edit(lambda edit: edit.for_device().size),
            lambda: rng.choice(tensors).buffer,
            lambda: session.outputs[0].array,
            lambda: replace(rng.randrange(len(buffers))),
        ]
        steps = []
        for _ in range(8):  # a routine that repeats, now and then disturbed
            for step in 6 * [*rng.choices(usual, k=5), session.invoke]:
                steps += [step, rng.choice(rare)] if rng.random() < 0.08 else [step]
        for step in steps:
            spy.calls.clear()
            try:
                step()
            except (rz.InputError, rz.StateError) as error:
                log.append(str(error))
            log += [(call, args[1:] if "sync" in call else ()) for call, args in spy.calls if call in TOLD]
            fds = [args[0] for call, args in spy.calls if call in ("sync", "sync_range")]
            log.append([numbers.setdefault(fd, len(numbers)) for fd in fds + [bind.fd for bind in spy.bound.values()]])
    spy.calls.clear()
    return log


def compare(backend, monkeypatch, name, **options):
    if backend.name == "mock":
        zeros = [np.zeros(tensor.shape, np.float32) for tensor in rz.describe(models.path(name)).outputs]
        backend.add_model(models.path(name), function=lambda *_: zeros)
    repeats, bind_again = [], Engine.bind_again
    monkeypatch.setattr(Engine, "bind_again", lambda *args: repeats.append(bind_again(*args)) or repeats[-1])
    repeating = story(backend, name, options, 0)
    assert sum(repeats) > 10
    monkeypatch.setattr(Engine, "_can_repeat_binds", lambda _: False)
    assert repeating == story(backend, name, options, 0)


@pytest.mark.parametrize("name", ["two_in_two_out_i8", "cpu_only_pair_fp16"])
def test_repeated_binds_ask_for_what_checked_ones_do(backend, monkeypatch, name):
    compare(backend, monkeypatch, name)


def test_they_do_so_too_where_the_runtime_syncs_nothing(monkeypatch):
    compare(rz.mock.MockRuntime(), monkeypatch, "one_image_i8", flush_inputs=False, flush_outputs=False)


def test_rings_on_many_inputs_are_checked_once(monkeypatch):
    model = rz.mock.declare({f"x{k}": (1, 8) for k in range(130)}, {"y": (1, 8)}, lambda *x: x[0], soc="rk3588")
    with rz.Session(model, backend=(mock := rz.mock.MockRuntime())) as session:
        block = camera_buffer(mock, 260 * 128)
        sides = [[block.slice((130 * side + k) * 128, 128) for k in range(130)] for side in (0, 1)]
        for turn in range(5):
            if turn == 3:
                monkeypatch.setattr(Engine, "_bind_anew", lambda *_: pytest.fail("a bind was checked again"))
            for tensor, buffer in zip(session.inputs, sides[turn % 2]):
                tensor.bind(buffer)
            session.invoke()


@pytest.fixture
def ring(backend):
    """A session whose ring has gone round twice, its buffers, and the answer for each."""
    if backend.name == "mock":
        backend.add_model(models.path(NAME))
    spy = Spy(backend)
    with rz.Session(models.path(NAME), backend=spy) as session:
        frames = [X, -X, X / 2]
        answers = [session.run(frame)[0] for frame in frames]
        buffers = [camera_buffer(spy, 4096) for _ in frames]
        for buffer, frame in zip(buffers, frames):
            with buffer.cpu_access():
                buffer.view(np.float32, X.shape)[...] = frame
        go_round(session, buffers, answers)
        yield spy, session, buffers, answers
    for buffer in buffers:
        buffer.close()


def go_round(session, buffers, answers):
    for buffer, answer in 2 * list(zip(buffers, answers)):
        session.inputs[0].bind(buffer)
        session.invoke()
        np.testing.assert_array_equal(session.outputs[0].numpy(), answer)


def test_a_repeated_bind_still_refuses_what_is_wrong(ring):
    spy, session, buffers, answers = ring
    with pytest.raises(rz.InputError, match="rows"):
        session.inputs[0].bind(buffers[0], row_pitch=7)
    (closed := buffers[0].slice(0, 4096)).close()
    with pytest.raises(rz.StateError, match="closed"):
        session.inputs[0].bind(closed)
    codes = iter([-1])
    spy.replace["rknn_set_io_mem"] = lambda real, *args: next(codes, 0) or real(*args)
    with pytest.raises(rz.DeviceError, match="rknn_set_io_mem"):
        session.inputs[0].bind(buffers[0])
    session.invoke()
    np.testing.assert_array_equal(session.outputs[0].numpy(), answers[-1])
    go_round(session, buffers, answers)
    session.outputs[0].bind(buffers[0])
    with pytest.raises(rz.InputError, match="overlaps"):
        session.inputs[0].bind(buffers[0])


def test_ctrl_c_in_a_repeated_bind_leaves_one_buffer_or_the_other(ring):
    _, session, buffers, answers = ring
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        (counter := Interrupter(None)).call(session.inputs[0].bind, buffers[0])
        assert len(counter.seen) > 10
        for point in counter.seen:
            go_round(session, buffers, answers)
            with contextlib.suppress(KeyboardInterrupt):
                Interrupter(point).call(session.inputs[0].bind, buffers[0])
            session.invoke()
            bound = buffers.index(session.inputs[0].buffer)
            np.testing.assert_array_equal(session.outputs[0].numpy(), answers[bound], str(point))
            np.testing.assert_array_equal(session.inputs[0].array, buffers[bound].view(np.float32, X.shape))
    finally:
        signal.signal(signal.SIGINT, previous)
