"""Nothing that a call keeps ever shows another request's data."""

import threading
import types

import numpy as np
import pytest

import rknnzero as rz
from pool.common import EXPECTED, NAME, WAIT, X, run
from support import models

LATE_USES = {
    "run": lambda session, x, y: session.run(X),
    "invoke": lambda session, x, y: session.invoke(),
    "outputs": lambda session, x, y: session.outputs[0].numpy(),
    "write": lambda session, x, y: x.write(X),
    "bind": lambda session, x, y: x.bind(y),
    "numpy": lambda session, x, y: y.numpy(),
    "above": lambda session, x, y: y.above(0),
    "array": lambda session, x, y: y.array,
    "buffer": lambda session, x, y: y.buffer,
}


def test_a_session_and_its_tensors_end_with_their_call(single):
    kept = []
    single.call(lambda session: (run(session, X), kept.extend([session, *session.inputs, *session.outputs])))
    for use in LATE_USES.values():
        during_another = single.call(lambda session, use: (run(session, -X), use(*kept)), use)
        assert "lent for one call" in str(during_another.exception(WAIT))
        with pytest.raises(rz.StateError, match="lent for one call"):
            use(*kept)
    assert (kept[0].closed, kept[0].shapes, kept[2].shape) == (True, [((1, 20),)], EXPECTED[0].shape)


def test_a_generator_runs_too_late(single):
    def rows(session):
        yield from run(session, X)

    with pytest.raises(rz.StateError, match="generator"):
        next(single.call(rows).result(WAIT))


def test_a_thread_that_the_function_started_is_shut_out(single):
    seen, threads = [], []

    def read_for_ever(tensor):
        try:
            while True:
                seen[:] = [tensor.numpy()]
        except rz.StateError:
            pass

    def start(session):
        seen[:] = run(session, X)
        threads.append(threading.Thread(target=read_for_ever, args=[session.outputs[0]]))
        threads[0].start()

    single.call(start)
    single.submit(-X).result(WAIT)
    threads[0].join(WAIT)
    assert not threads[0].is_alive()
    models.assert_close(seen, EXPECTED)


VIEWS = {
    "array": lambda tensor: tensor.array,
    "part of it": lambda tensor: tensor.array[0][::-1][::-1],
    "memoryview": lambda tensor: tensor.array.data,
    "buffer's view": lambda tensor: tensor.buffer.view(tensor.dtype, tensor.shape),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_keeps_its_values_wherever_it_is_hidden(single, view):
    def hide(session):
        run(session, X)
        return types.SimpleNamespace(view=VIEWS[view](session.outputs[0]))

    hidden = single.call(hide).result(WAIT)
    other = single.call(run, -X).result(WAIT)
    models.assert_close([np.reshape(hidden.view, EXPECTED[0].shape)], EXPECTED)
    np.testing.assert_array_equal(single.submit(-X).result(WAIT)[0], other[0])
    models.assert_close(single.submit(X).result(WAIT), EXPECTED)


def test_a_kept_view_of_an_input_cannot_reach_the_next_request(single):
    kept = []
    single.call(lambda session: kept.extend([session.inputs[0].array, session.inputs[0].array[0]]))

    def overwrite(session):
        session.inputs[0].write(X)
        kept[1][...] = 0
        session.invoke()
        return [session.outputs[0].numpy()]

    models.assert_close(single.call(overwrite).result(WAIT), EXPECTED)
    assert not kept[0].flags.writeable


def test_a_view_from_an_edit_does_not_show_the_next_request(single):
    def keep(session):
        session.inputs[0].write(X)
        return iter([session.inputs[0].edit(lambda edit: edit.for_device().view(np.float32, X.shape))])

    kept = single.call(keep).result(WAIT)
    single.submit(-X).result(WAIT)
    np.testing.assert_array_equal(next(kept), X)


def test_a_long_call_remembers_only_the_views_that_live(single):
    def look_often(session):
        session.inputs[0].write(X)
        first = session.inputs[0].array
        for _ in range(1000):
            assert session.outputs[0].array.size
        return len(session._loan.views), iter([first])

    remembered, kept = single.call(look_often).result(WAIT)
    single.submit(-X).result(WAIT)
    assert remembered < 100
    np.testing.assert_array_equal(next(kept), X)


def test_a_buffer_and_a_bind_end_with_their_call(single, backend):
    with rz.Session(models.path(NAME), backend=backend) as other:
        for source in (lambda tensor: tensor, lambda tensor: tensor.buffer):

            def chain(session, source):
                session.inputs[0].write(X)
                other.inputs[0].bind(source(session.inputs[0]))
                other.invoke()
                return session.inputs[0].buffer, [other.outputs[0].numpy()]

            buffer, outputs = single.call(chain, source).result(WAIT)
            models.assert_close(outputs, EXPECTED)
            assert buffer.closed
            with pytest.raises(rz.StateError, match="lent for one call"):
                other.invoke()


@pytest.mark.parametrize("source", [lambda tensor: tensor, lambda tensor: tensor.buffer], ids=["tensor", "buffer"])
def test_a_session_that_stays_bound_to_a_lent_tensor_reaches_no_later_request(single, backend, source):
    def chain(session):
        session.inputs[0].write(X)
        other.inputs[0].bind(source(session.inputs[0]))

    def later(session):
        session.inputs[0].write(-X)
        seen = other.inputs[0].numpy()
        other.inputs[0].write(0 * X)
        return seen, session.inputs[0].numpy()

    with rz.Session(models.path(NAME), backend=backend) as other:
        single.call(chain).result(WAIT)
        np.testing.assert_array_equal(single.call(later).result(WAIT), (X, -X))


def test_what_a_call_only_used_or_returned_costs_no_new_memory(spy):
    def use(session):
        session.inputs[0].bind(session.inputs[0].buffer)
        session.inputs[0].buffer.view(np.float32, X.shape)[...] = X
        session.invoke()
        return [session.outputs[0].array]

    with rz.Pool(models.path(NAME), backend=spy, workers=1) as pool:
        binds = spy.names().count("rknn_set_io_mem")
        for outputs in [pool.call(use).result(WAIT) for _ in range(3)]:
            models.assert_close(outputs, EXPECTED)
        assert spy.names().count("rknn_set_io_mem") == binds


def test_a_cyclic_or_large_result_is_not_searched_through(single):
    class Counted(list):
        visits = 0

        def __iter__(self):
            Counted.visits += 1
            return super().__iter__()

    def make(session, rows):
        run(session, X)
        result = [session.outputs[0].array, rows]
        result.append(result)
        return result

    for rows in ([Counted([1]) for _ in range(10_000)], [[Counted([1])] * 100] * 100):
        result = single.call(make, rows).result(WAIT)
        single.submit(-X).result(WAIT)
        assert result[1] is rows
        assert result[2] is result
        models.assert_close(result[:1], EXPECTED)
    assert Counted.visits < 300


def test_a_kept_tensor_does_not_take_a_later_shape(backend):
    name, kept = "cpu_only_dynamic_fp16", []
    with rz.Pool(models.path(name), backend=backend, workers=1) as pool:
        pool.call(lambda session: kept.extend(session.inputs))
        pool.submit(*models.reference(name, "shape0_")[0]).result(WAIT)
        assert kept[0].shape == (1, 8, 16, 5)


def test_attributes_of_the_session_stay_with_the_worker(single):
    def count(session):
        session.calls = getattr(session, "calls", 0) + 1
        return session.calls

    assert [single.call(count).result(WAIT) for _ in range(3)] == [1, 2, 3]
