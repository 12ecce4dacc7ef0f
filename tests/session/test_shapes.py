"""Dynamic shapes and batches."""

import ctypes

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from support import driver, models, process

DYNAMIC, BATCH = "cpu_only_dynamic_fp16", "cpu_only_batch_i8"
ORDER = (0, 1, 2, 0, 2, 1, 1)


@pytest.mark.parametrize("external", ["io", "scratch"])
def test_run_picks_the_shape_and_switching_allocates_nothing(spy, external):
    with rz.Session(models.path(DYNAMIC), backend=spy, external=external) as session:
        spy.calls.clear()
        for k in ORDER:
            models.check(session, DYNAMIC, f"shape{k}_")
            (x,), expected = models.reference(DYNAMIC, f"shape{k}_")
            models.assert_close(session.run(x[0].transpose(2, 0, 1)), expected)
            assert (session.inputs[0].shape, session.outputs[0].shape) == (x.shape, expected[0].shape)
        assert not {"allocate", "rknn_create_mem", "rknn_create_mem2", "rknn_init"} & set(spy.names())
        assert spy.names().count("rknn_set_input_shapes") == len(ORDER) - 1


def test_an_unlisted_shape_gets_the_list(backend):
    with rz.Session(models.path(DYNAMIC), backend=backend) as session:
        assert session.shapes == [((1, 8, 16, 5),), ((1, 6, 10, 5),), ((1, 4, 8, 5),)]
        for attempt in (lambda: session.run(np.zeros((1, 7, 7, 5))), lambda: session.set_shapes((1, 7, 7, 5))):
            with pytest.raises(
                rz.InputError, match=r"\(1, 7, 7, 5\).*\(1, 8, 16, 5\); \(1, 6, 10, 5\); \(1, 4, 8, 5\)"
            ):
                attempt()
        models.check(session, DYNAMIC, "shape1_")


def test_set_shapes_and_invoke_with_a_bound_buffer(backend):
    with rz.Session(models.path(DYNAMIC), backend=backend) as session:
        session.invoke()
        buffer = memory.default_source(backend).allocate(session.inputs[0].nbytes + 128).slice(128, 2560)
        for k in ORDER[:3]:
            (x,), expected = models.reference(DYNAMIC, f"shape{k}_")
            session.set_shapes(x.shape)
            with pytest.raises(rz.StateError, match="no result"):
                session.outputs[0].numpy()
            if k == 0:
                session.inputs[0].bind(buffer)
            buffer.view(np.float32, x.shape)[...] = x
            session.invoke()
            models.assert_close([session.outputs[0].numpy()], expected)


def test_zero_copy_images_switch_back_and_forth(backend):
    with rz.Session(models.path("dynamic_i8"), backend=backend) as session:
        for k in ORDER:
            inputs, expected = models.reference("dynamic_i8", f"shape{k}_")
            outputs = session.run(*inputs)
            assert all(tensor.zero_copy for tensor in (*session.inputs, *session.outputs))
            assert outputs[0].shape == expected[0].shape
            if not (driver.EMULATED and backend.name == "rknn"):
                models.assert_close(outputs, expected, 0.03)


@pytest.mark.emulated
def test_the_driver_sees_each_shapes_own_job_and_no_allocation():
    with rz.Session(models.path("dynamic_i8"), backend="rknn") as session:
        jobs = {}
        for k in ORDER:
            with driver.trace() as events:
                session.run(*models.reference("dynamic_i8", f"shape{k}_")[0])
            assert {event.kind for event in events} <= {"sync", "dma_buf_sync", "submit"}
            for job in [(event.offset, event.size) for event in events if event.kind == "sync"]:  # its commands
                assert jobs.setdefault(k, job) == job
        assert len(set(jobs.values())) == 3


@pytest.mark.emulated
@pytest.mark.parametrize("name", [DYNAMIC, "dynamic_i8"])
def test_a_buffer_bound_under_several_shapes_is_released_when_it_closes(name):
    with rz.Session(models.path(name), backend="rknn") as session:
        before, results = driver.live_handles(), {}
        for k in range(3):
            results[k] = session.run(*models.reference(name, f"shape{k}_")[0])
        with memory.default_source("rknn").allocate(session.inputs[0].nbytes) as buffer:
            session.inputs[0].bind(buffer)
            for shapes in session.shapes:
                session.set_shapes(*shapes)
                session.invoke()
            assert driver.live_handles() == before + 1
            session.inputs[0].unbind()
        assert driver.live_handles() == before
        for k in range(3):
            np.testing.assert_array_equal(session.run(*models.reference(name, f"shape{k}_")[0]), results[k])


@pytest.mark.parametrize("name", [DYNAMIC, BATCH])
def test_external_weights_are_refused_where_they_crash(spy, name):
    with pytest.raises(rz.UnsupportedError, match="external='scratch'"):
        rz.Session(models.path(name), backend=spy, external="all")
    assert "rknn_init" not in spy.names()


@pytest.mark.parametrize("in_arena", [False, True])
@pytest.mark.parametrize("options", [{}, {"external": "scratch"}, {"batch_cores": 2}])
def test_every_sample_of_a_batch_is_right_whatever_the_allocator(spy, in_arena, options):
    (images,), (expected,) = models.reference(BATCH)
    arena = memory.Arena(memory.default_source(spy), 1 << 20) if in_arena else None
    with rz.Session(models.path(BATCH), backend=spy, allocator=arena, **options) as session:
        assert [spy.bound[name].offset for name in ("image", "y")] == [0, 0]
        assert (session.inputs[0].buffer.offset > 0) == in_arena
        for seed in range(20):  # the runtime's threads race on other paths
            order = np.random.default_rng(seed).permutation(4)
            models.assert_close(session.run(list(images[order])), [expected[order]])
        with pytest.raises(rz.InputError, match=r"takes \(4, 6, 10, 3\)"):
            session.run(images[0])


def test_a_batch_at_an_offset_is_copied_and_says_so(spy):
    (images,), expected = models.reference("batch4_i8")
    block = memory.default_source(spy).allocate(2 * images.nbytes)
    with rz.Session(models.path("batch4_i8"), backend=spy) as session:
        tensor = session.inputs[0]
        for offset in (images.nbytes, 0):
            block.view()[:] = 0
            tensor.bind(block.slice(offset, images.nbytes))
            tensor.write(images)
            session.invoke()
            assert (tensor.zero_copy, spy.bound["image"].fd == block.fd) == (offset == 0, offset == 0)
            told = np.frombuffer(rknn_bytes(spy.bound["image"]), np.uint8)
            np.testing.assert_array_equal(told, images.ravel())
            if not (driver.EMULATED and spy.name == "rknn"):
                models.assert_close([session.outputs[0].numpy()], expected, 0.03)


def rknn_bytes(bind):
    return ctypes.string_at(bind.address + bind.offset, bind.size)


def test_a_binds_pitch_and_producer_are_checked_again_after_a_switch(backend):
    first, second = (rz.Session(models.path(DYNAMIC), backend=backend, input_dtypes="native") for _ in range(2))
    with first, second:
        large, small = first.shapes[:2]
        first.inputs[0].bind(memory.default_source(backend).allocate(1 << 14), first.inputs[0].row_pitch)
        first.set_shapes(*small)
        with pytest.raises(rz.InputError, match="rows are"):
            first.invoke()
        first.inputs[0].unbind()
        first.set_shapes(*large)
        second.inputs[0].bind(first.inputs[0])
        second.invoke()
        first.set_shapes(*small)
        with pytest.raises(rz.InputError, match="that buffer holds"):
            second.invoke()
        second.set_shapes(*small)
        second.invoke()


def check_batch(session):
    inputs, expected = models.reference(BATCH)
    session.inputs[0].write(inputs[0])
    session.invoke()
    models.assert_close([session.outputs[0].numpy()], expected)


@pytest.mark.parametrize("roles", [(0, 1, 0), (1, 0, 1)])
def test_a_buffer_changes_roles_in_a_batch_model(spy, roles):
    with rz.Session(models.path(BATCH), backend=spy) as session:
        tensors = [session.inputs[0], session.outputs[0]]
        buffer = memory.default_source(spy).allocate(tensors[1].nbytes)
        for role in roles:
            tensors[role].bind(buffer)
            assert (spy.bound[tensors[role].name].fd == buffer.fd) == (role == roles[0])
            check_batch(session)
            tensors[role].unbind()


def test_a_batch_model_keeps_only_a_few_of_the_buffers_that_it_was_bound_to(backend):
    source, held = memory.default_source(backend), []
    with rz.Session(models.path(BATCH), backend=backend) as session:
        for _ in range(12):
            with source.allocate(session.inputs[0].nbytes) as buffer:
                session.inputs[0].bind(buffer)
                check_batch(session)
                session.inputs[0].unbind()
            held.append(process.resources())
    assert held[-1] == held[-3]
