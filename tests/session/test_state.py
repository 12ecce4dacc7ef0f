"""State gives the very numbers of feeding outputs back by hand."""

import numpy as np
import pytest

import rknnzero as rz
from rknnzero._tensors import states
from support import models
from support.spy import Spy

FIVE = {name: f"new_{name}" for name in "hckmv"}


def frames(session, count, name="x"):
    return np.random.default_rng(5).uniform(-2, 2, (count, *session.inputs[name].shape)).astype(np.float32)


class ByHand:
    def __init__(self, model, state, backend):
        self.session, self.state = rz.Session(models.case(model), backend=backend), state
        self.reset()

    def reset(self):
        self.values = {t.name: np.zeros(t.shape) for t in self.session.description.inputs if t.name in self.state}

    def run(self, x):
        results = self.session.run({"x": x, **self.values}, layout="NCHW")
        self.values = {name: results[source] for name, source in self.state.items()}
        return results["y"]

    def check(self, session, x):
        results = session.run(x)
        assert results.names == ("y",)
        np.testing.assert_array_equal(results["y"], self.run(x))
        for name, source in self.state.items():
            np.testing.assert_array_equal(session.outputs[source].numpy(), self.values[name], name)


@pytest.fixture(params=["copied", "swapped"])
def carried(request, monkeypatch):
    if request.param == "swapped":
        monkeypatch.setattr(states, "LEAST_SWAPPED", 0)


def pair(model, backend, state=FIVE, **options):
    return rz.Session(models.case(model), backend=backend, state=state, **options), ByHand(model, state, backend)


@pytest.mark.parametrize("model", ["states_fp16", "states_i8"])
@pytest.mark.parametrize("options", [{}, {"external": "all"}, {"copying": True}, {"float_outputs": True}], ids=str)
def test_states_of_two_to_five_dimensions(backend, model, options, monkeypatch):
    if options:
        monkeypatch.setattr(states, "LEAST_SWAPPED", 0)
    session, hand = pair(model, backend, **options)
    for _ in range(2):
        for x in frames(session, 3):
            hand.check(session, x)
        assert all(np.ptp(value) > 0.3 for value in hand.values.values())
        session.reset()
        hand.reset()


@pytest.mark.parametrize("pose", [{}, {"version": "1.5.2"}, {"version": "1.6.0", "partial_sync": True}], ids=str)
def test_thirty_five_states_in_native_layouts(carried, pose, no_leaks):
    pytest.importorskip("onnxruntime")
    names = [tensor.name for tensor in rz.describe(models.case("thirty_five_states")).inputs[1:]]
    session, hand = pair("thirty_five_states", rz.mock.MockRuntime(**pose), {name: f"new_{name}" for name in names})
    assert len(names) == 35
    # 1.6.0 would crash on binding these natively.
    assert ("NC1HWC2" in {tensor.layout for tensor in session.inputs}) == (pose.get("version") == "1.5.2")
    assert session.copying == hand.session.copying
    for name in names:  # or every element would have one value
        hand.values[name] = values = np.random.default_rng(1).integers(0, 99, hand.values[name].shape)
        session.inputs[name].write(values, layout="NCHW")
    for x in frames(session, 3):
        hand.check(session, x)


def test_a_pair_that_agrees_takes_turns_with_two_buffers(spy, monkeypatch):
    monkeypatch.setattr(states, "LEAST_SWAPPED", 0)
    session = rz.Session(models.case("states_fp16"), backend=spy, state=FIVE)
    hand, places = ByHand("states_fp16", FIVE, spy.backend), []
    for x in frames(session, 3):
        hand.check(session, x)
        places.append((spy.bound["h"].address, spy.bound["new_h"].address))
    assert places[0] == places[1][::-1] == places[2]


@pytest.mark.parametrize(("length", "binds"), [(2**19, 2), (2**10, 0)])
def test_only_a_large_state_is_worth_the_binds(length, binds):
    model, spy = rz.mock.declare({"h": (1, length)}, {"new_h": (1, length)}, lambda h: h + 1), Spy("mock")
    with rz.Session(model, backend=spy, state={"h": "new_h"}) as session:
        session.run()
        spy.calls.clear()
        session.run()
        assert spy.names().count("rknn_set_io_mem") == binds
        assert (session.outputs[0].numpy() == 2).all()


def test_in_an_arena(backend, carried):
    model = models.case("states_fp16")
    with rz.arena_for(model, state=FIVE, backend=backend) as arena:
        session, hand = pair("states_fp16", backend, allocator=arena)
        with session:
            for x in frames(session, 3):
                hand.check(session, x)


def test_a_failed_run_leaves_the_state(spy, carried):
    session, hand = pair("states_fp16", spy)
    first, second, third = frames(session, 3)
    hand.check(session, first)
    spy.replace["rknn_run"] = lambda real, *args: real(*args) or -1  # it has written the outputs
    with pytest.raises(rz.DeviceError):
        session.run(third)
    spy.replace.clear()
    with pytest.raises(rz.InputError):
        session.run(third[:, 1:])
    hand.check(session, second)
    hand.check(session, third)


def test_a_refused_bind_in_a_swap_loses_nothing(spy, monkeypatch):
    monkeypatch.setattr(states, "LEAST_SWAPPED", 0)
    session, hand = pair("states_fp16", spy)
    first, second = frames(session, 2)
    hand.check(session, first)
    spy.replace["rknn_set_io_mem"] = lambda real, *args: -1
    with pytest.raises(rz.DeviceError):
        session.run(first)
    spy.replace.clear()
    hand.check(session, second)


@pytest.mark.parametrize("model", ["states_fp16", "states_i8"])
def test_a_stream_is_saved_and_taken_up_again(backend, carried, model):
    session, hand = pair(model, backend)
    first, second, third = frames(session, 3)
    hand.check(session, first)
    saved = {name: session.inputs[name].numpy() for name in FIVE}
    np.testing.assert_array_equal(saved["k"], hand.values["k"].transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(session.outputs["new_k"].numpy(), hand.values["k"])
    session.run(third)
    for name, values in saved.items():
        session.inputs[name].write(values)
    hand.check(session, second)


def test_a_state_that_its_input_refuses_can_be_written_over():
    quantised = {"shape": (1, 4), "dtype": "int8", "scale": 0.5}
    model = rz.mock.declare({"x": (1, 4), "h": quantised}, {"y": (1, 4), "new_h": (1, 4)}, lambda x, h: (h, h + x))
    with rz.Session(model, backend="mock", state={"h": "new_h"}) as session:
        session.run(np.full(4, np.nan))
        with pytest.raises(rz.InputError, match="'h' has a NaN"):
            session.run(np.ones(4))
        session.inputs["h"].write(np.full(4, 3))
        assert [session.run(np.ones(4))["y"][0, 0] for _ in range(2)] == [3, 4]


def test_writing_one_state_leaves_the_others(backend, carried):
    session, hand = pair("states_fp16", backend)
    for x in frames(session, 3):
        hand.check(session, x)
        session.inputs["h"].write(x)
        hand.values["h"] = x
        with pytest.raises(rz.InputError):
            session.inputs["c"].write(x)


def test_a_view_of_one_state_does_not_stop_another_from_swapping():
    large, spy = (1, 2**19), Spy("mock")
    model = rz.mock.declare({"h": large, "n": (1, 4)}, {"new_h": large, "new_n": (1, 4)}, lambda h, n: (h + 1, n + 2))
    with rz.Session(model, backend=spy, state={"h": "new_h", "n": "new_n"}) as session:
        count = session.inputs["n"].array
        session.run()
        spy.calls.clear()
        session.run()
        assert spy.names().count("rknn_set_io_mem") == 2
        assert (session.outputs["new_h"].numpy() == 2).all()
        assert (count == 4).all()


def test_kept_views_go_on_showing_their_tensors(backend, carried):
    session, hand = pair("states_fp16", backend)
    taken, given = session.inputs["h"].array, session.outputs["new_h"].array
    for x in frames(session, 3):
        hand.check(session, x)
        assert (taken == hand.values["h"]).all()
        assert (given == hand.values["h"]).all()
        taken[0, 0] = 3
        hand.values["h"][0, 0] = 3


def test_invoke_carries_it_too(backend):
    session, hand = pair("states_fp16", backend)
    for x in frames(session, 3):
        session.inputs["x"].write(x)
        session.invoke()
        np.testing.assert_array_equal(session.outputs["y"].numpy(), hand.run(x))


def test_streams_share_weights_and_nothing_else(backend):
    first, hand = pair("states_fp16", backend)
    second, other_hand = pair("states_fp16", backend, weights_from=first)
    for x in frames(first, 2):
        hand.check(first, x)
        other_hand.check(second, -x)


def test_a_dynamic_model_keeps_its_state_while_its_shape_stays(backend):
    session = rz.Session(models.case("dynamic_state"), backend=backend, state={"h": "new_h"})
    expected = 0
    for rows in (2, 4, 2):
        assert session.run(np.zeros((1, rows, 8, 5)))["y"].shape == (1, 5, rows, 8)
        expected = 1 / (1 + np.exp(-expected))
        np.testing.assert_allclose(session.outputs["new_h"].numpy(), np.full((1, 5, 2, 8), expected), atol=2e-3)
    with pytest.raises(rz.InputError, match=r"Call reset\(\) first"):
        session.run(np.zeros((1, 6, 8, 5)))
    session.reset()
    session.run(np.zeros((1, 5, 8, 5)), pad=0)
    np.testing.assert_allclose(session.outputs["new_h"].numpy(), np.full((1, 5, 4, 8), 0.5), atol=2e-3)


def test_a_native_int8_state_takes_real_numbers(no_leaks):
    """Zero is its zero point, and what is written is quantised."""
    tensors = {name: {"shape": (1, 8), "dtype": "int8", "scale": 0.5, "zero_point": -20} for name in ("h", "new_h")}
    mock = rz.mock.MockRuntime()
    model = rz.mock.declare({"h": tensors["h"]}, {"new_h": tensors["new_h"]}, lambda h: h + 1)
    session = rz.Session(model, backend=mock, state={"h": "new_h"})
    assert session.inputs["h"].dtype == np.int8
    assert session.run() == session.run() == ()
    assert (session.outputs[0].numpy() == 2).all()
    session.inputs["h"].write(np.full(8, 7))
    session.run()
    assert (session.outputs[0].numpy() == 8).all()


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"h": "new_c"}, r"'new_c' cannot be the state of input 'h': it has the shape \(2, 3, 4\)"),
        ({"new_h": "h"}, "there is no input 'new_h'"),
        ({"h": "h"}, "there is no output 'h'"),
        (["h"], "state maps"),
        ({"h": 1}, "state maps"),
    ],
)
def test_a_pair_that_cannot_match_is_refused_at_load(backend, state, message):
    with pytest.raises(rz.InputError, match=message):
        rz.Session(models.case("states_fp16"), backend=backend, state=state)


def test_real_numbers_cannot_feed_ids():
    model = rz.mock.declare({"n": {"shape": (1, 2), "dtype": "int64"}}, {"y": (1, 2)})
    with pytest.raises(rz.InputError, match="int64 cannot hold"):
        rz.Session(model, backend="mock", state={"n": "y"})


def test_what_would_mix_streams_is_refused(backend, tmp_path):
    model, options = models.case("states_fp16"), {"backend": backend, "state": FIVE}
    with pytest.raises(rz.InputError, match="weights_from"):
        rz.Pool(model, **options)
    with pytest.raises(rz.InputError, match="leave out state"):
        rz.record(model, [np.zeros(16)], tmp_path / "a.rknnrec", **options)
    with pytest.raises(rz.InputError, match="state"):
        rz.experimental.FencedSession(model, **options)
    with rz.Session(model, **options) as session:
        with pytest.raises(rz.InputError, match="'h' is state"):
            session.run({"x": np.zeros(16), "h": np.zeros(16)})
        with pytest.raises(rz.StateError, match="is state"):
            session.outputs["new_h"].bind(session.outputs["y"].buffer)
        with pytest.raises(rz.StateError, match="is state"):
            session.inputs["h"].edit(print)
    with pytest.raises(rz.StateError, match="closed"):
        session.reset()
