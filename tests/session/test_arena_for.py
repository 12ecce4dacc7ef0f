"""`arena_for` on each kind of kernel and runtime."""

import contextlib

import pytest

import rknnzero as rz
from rknnzero._runtime.choice import choose
from rknnzero.memory._buffer import mapping_of
from support import driver, models
from support.spy import Spy

PAIR = ("cpu_only_fp16", "cpu_only_image_i8")
PATHS = [models.path(name) for name in PAIR]


@pytest.fixture(params=[True, False], ids=["partial", "whole"])
def partial_sync(request):
    return request.param


@pytest.fixture(params=["1.5.2", "2.3.2", pytest.param("rknn", marks=pytest.mark.emulated)])
def spy(request, partial_sync, monkeypatch, no_leaks):
    if request.param == "rknn":
        monkeypatch.setenv("NPU_NO_PARTIAL_SYNC", "" if partial_sync else "1")
        return Spy(choose("rknn"))
    pytest.importorskip("onnxruntime")
    return Spy(rz.mock.MockRuntime("rk3588", version=request.param, partial_sync=partial_sync))


HEAPS = {
    "all": {},
    "only cached": {"heaps": lambda real: [name for name in real() if "uncached" not in name]},
    "none": {"heaps": lambda real: []},
}


@pytest.mark.parametrize("heaps", HEAPS)
def test_two_models_keep_their_weights_in_it_and_share_its_scratch(spy, caplog, heaps):
    spy.replace.update(HEAPS[heaps])
    with rz.arena_for(*PATHS, backend=spy) as arena, contextlib.ExitStack() as stack:
        sessions, places = [], []
        for path in PATHS:
            sessions.append(stack.enter_context(rz.Session(path, backend=spy, allocator=arena, external="all")))
            places.append((spy.bound["weights"], spy.bound["scratch"]))
        with arena.overlay as overlay:
            assert {bind.fd for binds in places for bind in binds} == {overlay.fd}
            assert {scratch.offset for _, scratch in places} == {overlay.offset}
        assert arena.available(1) == 0
        for session, name in 2 * list(zip(sessions, PAIR)):
            models.check(session, name)
            assert all(mapping_of(tensor.buffer).cached for tensor in (*session.inputs, *session.outputs))
        assert "tensor 'image'" in arena.memory_map()
    assert caplog.text == ""


@pytest.mark.parametrize(("external", "workers"), [("io", None), ("scratch", None), ("all", 2)])
def test_it_is_exact_for_other_uses(spy, caplog, external, workers):
    options = {"backend": spy, "external": external, **({"workers": workers} if workers else {})}
    with rz.arena_for(*PATHS, **options) as arena, contextlib.ExitStack() as stack:
        for path, name in zip(PATHS, PAIR):
            user = stack.enter_context((rz.Pool if workers else rz.Session)(path, allocator=arena, **options))
            inputs, expected = models.reference(name)
            models.assert_close(user.submit(*inputs).result() if workers else user.run(*inputs), expected)
        assert arena.available(1) == 0
    assert caplog.text == ""


@pytest.mark.parametrize(("version", "cached"), [("1.5.2", True), ("2.3.2", False)])
def test_scratch_is_cached_only_where_the_runtime_is_known_to_sync_it(partial_sync, version, cached):
    mock = rz.mock.MockRuntime(version=version, partial_sync=partial_sync)
    with rz.arena_for(*PATHS, backend=mock) as arena, arena.allocate(1) as buffer:
        assert mapping_of(buffer).cached == (cached and partial_sync)


@pytest.mark.emulated
def test_the_runtime_keeps_no_scratch_of_its_own_on_a_stock_kernel(monkeypatch, caplog):
    monkeypatch.setenv("NPU_NO_PARTIAL_SYNC", "1")
    paths = [models.path(name) for name in ("detector_i8", "classifier_i8")]
    with rz.arena_for(*paths, backend="rknn") as arena, driver.trace() as events:
        options = {"backend": "rknn", "allocator": arena, "external": "all"}
        with rz.Session(paths[0], **options) as first, rz.Session(paths[1], **options) as second:
            first.invoke()
            second.invoke()
            scratch = first.memory_usage.scratch
            assert arena.non_persistent_used_bytes >= scratch
    assert sum(event.size for event in events if event.kind == "create") < scratch
    assert caplog.text == ""


def test_it_closes_like_any_arena(mock_npu):
    arena = rz.arena_for(PATHS[0], external="io")
    with rz.Session(PATHS[0], allocator=arena), pytest.raises(rz.StateError, match="bound"):
        arena.close()
    arena.close()
    with pytest.raises(rz.StateError, match="closed"):
        rz.Session(PATHS[0], allocator=arena)


def test_it_needs_a_model():
    with pytest.raises(rz.InputError, match="arena_for takes at least one"):
        rz.arena_for()
