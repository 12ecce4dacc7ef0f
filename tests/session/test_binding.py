"""Foreign buffers, and the cache maintenance around a run."""

import errno
import os
import tempfile

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._backend import FLUSH, INVALIDATE
from support import driver, models

NAME = "cpu_only_2d_fp16"
(X,), EXPECTED = models.reference(NAME)


def camera_fd(backend, size=4096):
    """A dma-buf that the library has never seen."""
    return backend.kernel.allocate("system", size)


def frame(backend, values, offset=0):
    fd = camera_fd(backend)
    buffer = memory.Buffer.from_fd(fd, offset=offset, backend=backend)
    os.close(fd)
    with buffer.cpu_access():
        buffer.view(np.float32, values.shape)[...] = values
    return buffer


def result(session):
    session.invoke()
    return session.outputs[0].numpy()


def test_a_bound_buffer_is_read_until_it_is_unbound(spy):
    with rz.Session(models.path(NAME), backend=spy) as session:
        (own,) = session.run(-X)
        buffer = frame(spy, X, offset=192)
        session.inputs[0].bind(buffer)
        assert spy.bound["x"][:2] == (buffer.fd, 192)
        assert session.inputs[0].buffer is buffer
        models.assert_close([result(session)], EXPECTED)
        with pytest.raises(rz.StateError, match="bound"):
            buffer.close()
        with pytest.raises(rz.StateError, match="unbind"):
            session.run(-X)
        np.testing.assert_array_equal(buffer.view(np.float32, X.shape), X)
        models.assert_close(session.run({}), EXPECTED)

        session.inputs[0].unbind()
        np.testing.assert_array_equal(result(session), own)
        destroyed = spy.names().count("rknn_destroy_mem")
        buffer.close()
        assert spy.names().count("rknn_destroy_mem") == destroyed + 1


def test_an_output_lands_in_a_bound_buffer(backend):
    with rz.Session(models.path(NAME), backend=backend) as session:
        buffer = frame(backend, X, offset=64)
        session.outputs[0].bind(buffer)
        session.run(X)
        models.assert_close([buffer.view(np.float16, X.shape)], EXPECTED)
    buffer.close()


def test_a_ring_is_imported_once(spy):
    frames = [X * scale for scale in (1, -1, 0.5, 0.25)]
    with rz.Session(models.path(NAME), backend=spy) as session:
        expected = [session.run(values)[0] for values in frames]
        ring = [frame(spy, values) for values in frames]
        spy.calls.clear()
        for buffer, answer in 3 * list(zip(ring, expected)):
            session.inputs[0].bind(buffer)
            np.testing.assert_array_equal(result(session), answer)
        assert (spy.names().count("rknn_create_mem_from_fd"), spy.names().count("rknn_destroy_mem")) == (4, 0)


def test_importing_twice_shares_one_mapping_and_survives_either_close(backend):
    with rz.Session(models.path(NAME), backend=backend) as session:
        first = frame(backend, X)
        second = memory.Buffer.from_fd(first.fd)
        assert (second.fd, second.address) == (first.fd, first.address)
        session.inputs[0].bind(first)
        session.inputs[0].bind(second)
        first.close()
        models.assert_close([result(session)], EXPECTED)


@pytest.mark.emulated
def test_a_new_buffer_at_an_old_address_is_imported_anew(monkeypatch):
    backend = rz._runtime.choice.choose("rknn")
    addresses = []
    with rz.Session(models.path("classifier_i8"), backend=backend) as session:
        # The emulator hardly ever reuses an address by itself.
        mmap = memory._mapping._mmap
        monkeypatch.setattr(memory._mapping, "_mmap", lambda *args: mmap(*args, at=next(iter(addresses), None)))
        for _ in range(3):
            fd = camera_fd(backend, session.inputs[0].nbytes)
            with driver.trace() as events, memory.Buffer.from_fd(fd) as buffer:
                addresses.append(buffer.address)
                session.inputs[0].bind(buffer)
                session.invoke()
                session.inputs[0].unbind()
                imported = buffer.fd
            os.close(fd)
            (event,) = [event for event in events if event.kind == "import"]
            assert event.fd == imported
            assert [other.handle for other in events if other.kind == "destroy"] == [event.handle]
    assert len(set(addresses)) == 1


def test_unsuitable_buffers_are_refused_and_the_old_one_stays(backend):
    with rz.Session(models.path(NAME), backend=backend) as session:
        session.run(X)
        x, y = session.inputs[0], session.outputs[0]
        buffer, closed = frame(backend, -X), frame(backend, -X)
        closed.close()
        for attempt, message in [
            (lambda: x.bind(buffer.slice(0, 79)), "needs 80 bytes"),
            (lambda: x.bind(buffer.slice(4, 80)), "multiple of 64"),
            (lambda: x.bind(buffer, row_pitch=128), "128 bytes apart.*only 80"),
            (lambda: x.bind(buffer.fd), "from_fd"),
            (lambda: x.bind(closed), "closed"),
            (lambda: x.bind(y.buffer), "holds float16"),
            (lambda: y.bind(x.buffer.slice(0, 80)), "overlaps"),
            (lambda: y.write(X), "output"),
        ]:
            with pytest.raises(rz.Error, match=message):
                attempt()
        models.assert_close([result(session)], EXPECTED)
        with pytest.raises(ValueError, match="read-only"):
            y.array[...] = 0


@pytest.mark.npu
@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_a_plain_file_is_refused_and_the_old_buffer_stays(side):
    with rz.Session(models.path(NAME), backend="rknn") as session, tempfile.TemporaryFile() as file:
        session.run(X)
        file.truncate(4096)
        with pytest.raises(rz.InputError, match="not a dma-buf"):
            getattr(session, side)[0].bind(memory.Buffer.from_fd(file.fileno()))
        models.assert_close([result(session)], EXPECTED)


def test_a_bind_that_the_runtime_refuses_changes_nothing(spy):
    with rz.Session(models.path(NAME), backend=spy) as session:
        session.run(X)
        own = spy.bound["x"]
        codes = iter([-1])
        spy.replace["rknn_set_io_mem"] = lambda real, *args: next(codes, 0) or real(*args)
        with frame(spy, -X) as buffer, pytest.raises(rz.DeviceError, match="rknn_set_io_mem"):
            session.inputs[0].bind(buffer)
        models.assert_close([result(session)], EXPECTED)
        assert spy.bound["x"][:4] == own[:4]


def test_without_an_iommu_only_contiguous_memory_is_bound(spy):
    scattered = memory.DmaHeap("system", backend=spy)
    spy.replace["iommu"] = lambda real: False
    with pytest.raises(rz.UnsupportedError, match="contiguous"):
        rz.Session(models.path(NAME), backend=spy, allocator=scattered)
    with rz.Session(models.path(NAME), backend=spy) as session:
        buffer = frame(spy, X)
        with pytest.raises(rz.UnsupportedError, match="contiguous=True"):
            session.inputs[0].bind(buffer)
        session.inputs[0].bind(memory.Buffer.from_fd(buffer.fd, contiguous=True))
        models.assert_close([result(session)], EXPECTED)


def no_partial_sync(real, *args):
    raise OSError(errno.ENOTTY, "no partial sync")


def test_without_partial_syncs_whole_buffers_are_synced_once_each(spy):
    spy.replace["sync_range"] = no_partial_sync
    with rz.Session(models.path("one_image_i8"), backend=spy) as session:
        fds = session.inputs[0].buffer.fd, session.outputs[0].buffer.fd
        session.invoke()
        spy.calls.clear()
        session.invoke()
        assert spy.names() == ["sync", "rknn_run", "sync"]
        assert spy.arguments("sync") == [(fds[0], FLUSH), (fds[1], INVALIDATE)]


def test_with_partial_syncs_only_what_the_runtime_leaves_is_synced(spy):
    with rz.Session(models.path("one_image_i8"), backend=spy) as session:
        spy.calls.clear()
        session.invoke()
        ours = [(flags, offset, size) for _, flags, offset, size in spy.arguments("sync_range")]
        leaves_it_to_us = not session.versions.runtime.startswith(("1.5.2", "1.6.0"))
        assert ours == ([(FLUSH, 0, 576), (INVALIDATE, 0, 4608)] if leaves_it_to_us else [])


def test_a_converted_input_that_a_device_may_write_is_refreshed_first(spy):
    with rz.Session(models.path(NAME), backend=spy) as session:
        buffer = frame(spy, X)
        session.inputs[0].bind(buffer)
        session.invoke()
        spy.calls.clear()
        session.invoke()
        before = spy.calls[: spy.names().index("rknn_run")]
        assert [args for _, args in before] == [(buffer.fd, FLUSH, 0, 128), (buffer.fd, INVALIDATE, 0, 128)]


def test_a_buffer_handed_to_a_device_after_a_run_has_no_dirty_lines():
    pytest.importorskip("onnxruntime")
    mock = rz.mock.MockRuntime()
    with rz.Session(models.path(NAME), backend=mock, float_outputs=True) as session:
        (first,) = session.run(-X)
        assert bytes(mock.device_read(session.outputs[0].buffer))[: first.nbytes] == first.tobytes()
        mock.device_write(session.inputs[0].buffer, X)
        models.assert_close([result(session)], EXPECTED)


def test_a_buffer_can_be_an_input_then_an_output_then_an_input(backend):
    name = "cpu_only_2d_fp16"
    (values,), expected = models.reference(name)
    with rz.Session(models.path(name), backend=backend, input_dtypes="native") as session:
        fed, result = session.inputs[0], session.outputs[0]
        with memory.default_source(backend).allocate(max(fed.nbytes, result.nbytes)) as buffer:
            for tensor in (fed, result, fed, result):
                tensor.bind(buffer)
                fed.write(values)
                session.invoke()
                models.assert_close([result.numpy()], expected)
                tensor.unbind()
        models.check(session, name)


def test_one_buffer_can_feed_two_inputs(backend):
    with rz.Session(models.case("forty_inputs"), backend=backend) as session:
        size = session.inputs[0].nbytes
        with memory.default_source(backend).allocate(size) as buffer:
            for tensor in session.inputs[:2]:
                tensor.bind(buffer)
            for value in (1, -2):
                session.inputs[0].write(np.full(session.inputs[0].shape, value, np.float32))
                session.invoke()
                for tensor in session.outputs[:2]:
                    np.testing.assert_allclose(tensor.numpy(), 1 / (1 + np.exp(-value)), atol=2e-3)
            session.close()


@pytest.mark.parametrize("reader", ["a run", "cpu_access"])
def test_a_whole_sync_keeps_what_the_cpu_wrote_in_the_same_page(reader):
    mock = rz.mock.MockRuntime(partial_sync=False)
    with rz.Session(models.path("planes_fp16"), backend=mock) as session:
        page = rz.memory.default_source(mock).allocate(4096)
        first, second = page.slice(0, 2048), page.slice(2048, 2048)
        session.outputs[0].bind(first)
        second.view()[:] = 7
        if reader == "a run":
            session.invoke()
        else:
            with first.cpu_access(write=False):
                pass
        assert (second.view() == 7).all()
