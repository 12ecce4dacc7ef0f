"""Arrays as people have them give the clean result. Bad input gets an error, and the session stays usable."""

import copy
import re
import shutil

import numpy as np
import pytest

import rknnzero as rz
from rknnzero._tensors.feeding import layouts_to_try, logical_view
from support import models, process

IMAGE = "cpu_only_image_i8"


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    array = array.astype(np.float64)
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "no batch axis": lambda a: a[0],
    "NCHW": lambda a: a.transpose(0, 3, 1, 2).copy(),
    "CHW view": lambda a: a[0].transpose(2, 0, 1),
    "float64": lambda a: a.astype(np.float64),
    "big-endian": lambda a: a.astype(">f4"),
    "Fortran order": np.asfortranarray,
    "negative strides": lambda a: a[:, ::-1, :, ::-1].copy()[:, ::-1, :, ::-1],
    "every other column": lambda a: a.repeat(2, axis=2)[:, :, ::2],
    "read-only": read_only,
    "unaligned": unaligned,
    "nested lists": lambda a: a.tolist(),
    "in a list": lambda a: [a],
}


@pytest.mark.parametrize("name", [IMAGE, "cpu_only_fp16"])
def test_arrays_as_people_have_them(backend, name):
    (clean,), _ = models.reference(name)
    with rz.Session(models.path(name), backend=backend) as session:
        (expected,) = session.run(clean)
        for form, change in FORMS.items():
            session.run(np.zeros_like(clean))
            np.testing.assert_array_equal(session.run(change(clean))[0], expected, err_msg=form)


def test_a_grey_picture_needs_no_channel_axis(backend):
    (image,), _ = models.reference("gray_fp16")
    with rz.Session(models.path("gray_fp16"), backend=backend) as session:
        session.inputs[0].write(image[0, :, :, 0])
        np.testing.assert_array_equal(session.inputs[0].array, image)


def test_layout_settles_a_shape_that_fits_both_ways():
    with rz.Session(models.path(IMAGE), backend="mock") as session:
        plan = session.inputs[0]._slot.plan
    plan = plan._replace(attr=plan.attr._replace(dims=(1, 3, 3, 3)))
    cube = np.arange(27).reshape(1, 3, 3, 3)
    np.testing.assert_array_equal(logical_view(cube, plan, layouts_to_try(None)), cube)
    np.testing.assert_array_equal(logical_view(cube, plan, layouts_to_try("nchw")), cube.transpose(0, 2, 3, 1))


def test_wrong_inputs_are_named_and_nothing_is_lost(backend):
    (image,), expected = models.reference(IMAGE)
    cases = [
        ((), {}, "takes 1 input .'image'., and got 0"),
        ((image, image), {}, "and got 2"),
        ((image[:, :5],), {}, r"takes \(1, 6, 10, 3\) NHWC uint8, and got \(1, 5, 10, 3\)"),
        ((image.reshape(1, 10, 6, 3),), {}, r"got \(1, 10, 6, 3\)"),
        ((image.ravel(),), {}, r"got \(180,\)"),
        ((image,), {"layout": "NCHW"}, "as NCHW"),
        ((image,), {"layout": "HWC"}, "layout must be"),
        ((image / 255,), {}, "input_dtypes"),
        ((image.astype(int) + 256,), {}, "cannot hold the value"),
        ((-image.astype(np.int16) - 1,), {}, "cannot hold the value -"),
        ((np.full(image.shape, np.nan),), {}, "nan"),
        ((image + 0j,), {}, "complex"),
        ((np.ma.masked_greater(image, 100),), {}, "masked"),
        ((None,), {}, "cv2.imread"),
        (("cat.jpg",), {}, "not str"),
        (([[1, 2], [3]],), {}, "array"),
        (({"picture": image},), {}, "no input 'picture'"),
        (({},), {}, "'image' is missing"),
    ]
    with rz.Session(models.path(IMAGE), backend=backend) as session:
        session.run(image)
        for arrays, options, message in cases:
            with pytest.raises(rz.InputError, match=message):
                session.run(*arrays, **options)
        session.invoke()
        models.assert_close([session.outputs[0].numpy()], expected)


def test_values_that_a_float_input_cannot_carry(backend):
    (x,), _ = models.reference("cpu_only_i8")
    with rz.Session(models.path("cpu_only_i8"), backend=backend) as session:
        with pytest.raises(rz.InputError, match="NaN"):
            session.run(np.where(x > 1, np.nan, x))
        with pytest.raises(rz.InputError, match="cannot hold"):
            session.run(x.astype(np.float64) * 1e300)


def test_ids_convert_only_when_they_stay_the_same(backend):
    (ids,), expected = models.reference("cpu_only_ids_fp16")
    with rz.Session(models.path("cpu_only_ids_fp16"), backend=backend) as session:
        for form in (ids.astype(np.int32), ids.astype(np.float64), ids[0].tolist(), ids.astype(np.uint64)):
            models.assert_close(session.run(form), expected)
        for form in (ids + 0.5, np.full(ids.shape, 2**63, np.uint64), np.full(ids.shape, 2.0**63)):
            with pytest.raises(rz.InputError, match="ids"):
                session.run(form)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_dtypes": "int8"}, "native"),
        ({"input_dtypes": "float64"}, "Use float32"),
        ({"input_dtypes": "pixels"}, "neither"),
        ({"input_dtypes": {"x": "uint8"}}, "the inputs are 'image'"),
        ({"input_dtypes": ["uint8", "uint8"]}, "2 entries"),
        ({"external": "weights"}, "'scratch'"),
        ({"allocator": "cma"}, "Allocator"),
        ({"backend": "gpu"}, "'rknn', 'mock'"),
    ],
)
def test_wrong_options(backend, options, message):
    with pytest.raises(rz.InputError, match=message):
        rz.Session(models.path(IMAGE), **{"backend": backend, **options})


def test_bad_models_never_reach_the_runtime(spy, tmp_path):
    whole = (models.FOLDER / f"{IMAGE}.rknn").read_bytes()
    files = {"empty": b"", "truncated": whole[:-1], "zeroed": whole[:64] + bytes(3000) + whole[3064:]}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    shutil.copy(models.FOLDER / f"{IMAGE}.onnx", tmp_path / "graph.rknn")
    for model, message in [
        (tmp_path / "missing", "missing"),
        (tmp_path / "empty", "is empty"),
        (b"", "empty"),
        (tmp_path / "truncated", "is truncated"),
        (tmp_path / "zeroed", "damaged"),
        (tmp_path / "graph.rknn", "ONNX"),
        (tmp_path, "folder"),
        (models.path("classifier_i8_rk3566"), "compiled for rk3566, and this board is an rk3588"),
        (models.path("custom_op"), "cstScaledTanh"),
        (None, "path"),
    ]:
        with pytest.raises(rz.Error, match=message):
            rz.Session(model, backend=spy)
    assert "rknn_init" not in spy.names()


def test_a_refusal_by_the_runtime_names_versions_and_the_remedy(spy):
    spy.replace["soc"] = lambda real: None  # as in a container without /proc/device-tree
    with pytest.raises(rz.ModelError, match=r"toolkit 2\.3\.2 compiled for rk3576.*Update librknnrt") as caught:
        rz.Session(models.path("classifier_i8_rk3576"), backend=spy)
    assert spy.runtime.path in str(caught.value)
    assert (caught.value.call, caught.value.code) == ("rknn_init", -6)


@pytest.mark.parametrize(("content", "message"), [(None, "does not exist"), (b"<html>", "shared library")])
def test_a_library_that_is_missing_or_is_not_one(tmp_path, monkeypatch, content, message):
    library = tmp_path / "librknnrt.so"
    if content:
        library.write_bytes(content)
    monkeypatch.setenv("RKNNZERO_LIBRARY", str(library))
    monkeypatch.delenv("RKNNZERO_BACKEND", raising=False)
    with pytest.raises(rz.DeviceError, match=message):
        rz.Session(models.path(IMAGE))


@pytest.mark.parametrize(("machine", "last_line"), [("x86_64", "mock mock"), ("aarch64", "DeviceError")])
def test_only_a_machine_that_cannot_have_an_npu_takes_the_mock(machine, last_line):
    done = process.python(
        f"""
        import os, sys, types, warnings, rknnzero as rz, rknnzero_sys._library as loader
        warnings.simplefilter("always", RuntimeWarning)
        sys.platform, os.uname = "linux", lambda: types.SimpleNamespace(machine={machine!r})
        loader._usual_places = lambda: iter(())
        try:
            print(*(rz.Session({models.path(IMAGE)!r}).backend_name for _ in range(2)))
        except rz.Error as error:
            print(type(error).__name__)
        """,
        RKNNZERO_BACKEND=None,
        RKNNZERO_LIBRARY=None,
    )
    assert done.stdout.strip() == last_line, done.stderr
    assert done.stderr.count("uses its mock") == (machine == "x86_64")
    assert machine != "x86_64" or re.search(r"<string>:\d+: RuntimeWarning", done.stderr)  # the caller's own line


def test_a_name_that_would_abort_the_runtime_is_refused(spy):
    with pytest.raises(rz.ModelError, match="Rename 'é'"):
        rz.Session(models.path("accented_name"), backend=spy)


def test_other_slips_are_our_errors_too(backend):
    with rz.Session(models.path("planes_fp16"), backend=backend, input_dtypes="native", cores=np.array(1)) as session:
        session.invoke()
        for slip in [
            lambda: session.outputs[3],
            lambda: session.outputs[None],
            lambda: session.set_shapes(np.zeros((2, 2))),
            lambda: session.set_shapes(1, 6, 8, 12),
            lambda: session.inputs[0].write([[1], [1, 2]]),
            lambda: session.outputs[0].above(10**400),
            lambda: copy.deepcopy(session.inputs[0]),
        ]:
            with pytest.raises(rz.Error):
                slip()


def test_the_shortcut_for_repeated_runs_keeps_every_check(backend):
    (image,), expected = models.reference(IMAGE)
    with rz.Session(models.path(IMAGE), backend=backend) as session:
        for _ in range(2):
            models.assert_close(session.run(image), expected)
        for wrong in (image[0, 0], image / 7, np.ma.masked_greater(image, 100)):
            with pytest.raises(rz.InputError):
                session.run(wrong)
        session.inputs[0].bind(rz.memory.default_source(backend).allocate(4096))
        with pytest.raises(rz.StateError, match="bound"):
            session.run(image)
        session.inputs[0].unbind()
        session.run(image)
    with pytest.raises(rz.StateError, match="closed"):
        session.run(image)
