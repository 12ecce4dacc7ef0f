"""The way out of zero-copy, and the models that take it unasked."""

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory
from rknnzero._runtime import choice
from rknnzero.compat import RKNNLite
from support import models
from support.spy import Spy

IMAGE = "cpu_only_image_i8"
UNBATCHED = [name for name in models.CPU_ONLY if "batch" not in name]


def copies(spy):
    calls = set(spy.names())
    return {"rknn_inputs_set", "rknn_outputs_get"} <= calls and "rknn_set_io_mem" not in calls


@pytest.mark.parametrize("name", UNBATCHED)
def test_it_binds_nothing_and_gives_the_same_numbers(spy, name):
    with rz.Session(models.path(name), backend=spy, copying=True) as session:
        models.check(session, name)
        assert session.copying
        assert not any(tensor.zero_copy for tensor in session.inputs + session.outputs)
    assert copies(spy)


@pytest.mark.parametrize("options", [{}, {"float_outputs": True}, {"input_dtypes": "float32"}])
def test_arrays_in_place_and_invoke(spy, options):
    (pixels,), expected = models.reference(IMAGE)
    with rz.Session(models.path(IMAGE), backend=spy, copying=True, **options) as session:
        view = session.inputs[0].array
        session.invoke()
        dark = session.outputs[0].numpy()
        view[...] = pixels
        session.invoke()
        models.assert_close([session.outputs[0].numpy()], expected)
        assert not np.array_equal(dark, session.outputs[0].numpy())
    assert copies(spy)


def test_bound_buffers_are_copied_at_each_run(spy):
    (pixels,), expected = models.reference(IMAGE)
    source = memory.default_source(spy)
    with rz.Session(models.path(IMAGE), backend=spy, copying=True, float_outputs=True) as session:
        fed, result = session.inputs[0], session.outputs[0]
        with source.allocate(fed.nbytes) as frame, source.allocate(result.nbytes) as target:
            fed.bind(frame)
            result.bind(target)
            fed.write(pixels)
            session.invoke()
            models.assert_close([target.view(np.float32, expected[0].shape).copy()], expected)
            session.close()
    assert copies(spy)


def test_every_shape_of_a_dynamic_model(spy):
    name = "cpu_only_dynamic_fp16"
    with rz.Session(models.path(name), backend=spy, copying=True) as session:
        for index in 2 * list(range(len(session.shapes))):
            models.check(session, name, f"shape{index}_")
    assert copies(spy)


def test_every_sample_of_a_batch(backend):
    with rz.Session(models.path("cpu_only_batch_i8"), backend=backend, copying=True) as session:
        models.check(session, "cpu_only_batch_i8")
        assert not any(tensor.zero_copy for tensor in session.inputs + session.outputs)


def test_the_variable_reaches_sessions_pools_and_the_drop_in(spy, monkeypatch):
    monkeypatch.setenv("RKNNZERO_COPYING", "1")
    monkeypatch.setattr(choice, "overrides", [spy])
    inputs, expected = models.reference(IMAGE)
    with rz.Session(models.path(IMAGE)) as session:
        models.check(session, IMAGE)
    with rz.Pool(models.path(IMAGE), workers=2) as pool:
        for outputs in pool.map(4 * inputs):
            models.assert_close(outputs, expected)
    lite = RKNNLite()
    assert (lite.load_rknn(models.path(IMAGE)), lite.init_runtime()) == (0, 0)
    models.assert_close(lite.inference(inputs), expected)
    lite.release()
    assert copies(spy)
    with rz.Session(models.path(IMAGE), copying=False) as session:
        assert not session.copying


def test_a_misspelt_variable_is_an_error(mock_npu, monkeypatch):
    monkeypatch.setenv("RKNNZERO_COPYING", "ja")
    with pytest.raises(rz.InputError, match="RKNNZERO_COPYING"):
        rz.Session(models.path(IMAGE))


@pytest.mark.parametrize("path", [models.case("npu_1d"), models.path("three_images_i8"), models.path("two_images_i8")])
def test_inputs_whose_bind_crashes_one_runtime_are_copied_unless_it_is_known_to_work(backend, path):
    with rz.Session(path, backend=backend) as session:
        session.run(np.ones(session.inputs[0].shape, session.inputs[0].dtype))
        assert session.copying == (not session.versions.runtime.startswith("1.5.2 "))


@pytest.mark.parametrize(("version", "refused"), [("1.6.0", True), ("2.3.2", False)])
def test_such_a_bind_is_refused_only_where_it_is_known_to_crash(version, refused):
    spy = Spy(rz.mock.MockRuntime(version=version))
    if refused:
        with pytest.raises(rz.UnsupportedError, match="copying=True"):
            rz.Session(models.path("three_images_i8"), backend=spy, copying=False)
    else:
        with rz.Session(models.path("three_images_i8"), backend=spy, copying=False) as session:
            models.check(session, "three_images_i8")
    assert ("rknn_set_io_mem" in spy.names()) != refused
