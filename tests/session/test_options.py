"""Cores, flags, shared weights, offsets and queries."""

import sys

import numpy as np
import pytest

import rknnzero as rz
from rknnzero._backend import FLUSH, INVALIDATE
from rknnzero._runtime.calls import knows
from rknnzero_sys import SINCE
from rknnzero_sys import constants as c
from support import driver, models
from support.spy import Spy

NAME = "cpu_only_i8"


@pytest.mark.parametrize(("cores", "masks"), [(None, []), ("auto", []), (2, [4]), ([1, 0], [3]), ("all", [7])])
def test_cores(spy, cores, masks):
    with rz.Session(models.path(NAME), backend=spy, cores=cores) as session:
        models.check(session, NAME)
    assert [mask for _, mask in spy.arguments("rknn_set_core_mask")] == masks


@pytest.mark.emulated
def test_the_core_reaches_the_driver():
    with rz.Session(models.path("stride_i8"), backend="rknn", cores=1) as session, driver.trace() as events:
        session.invoke()
    assert {event.core_mask for event in events if event.kind == "submit"} == {2}


@pytest.mark.parametrize(
    "options",
    [{"cores": 3}, {"cores": (0, 2)}, {"cores": "fast"}, {"cores": 0.5}, {"batch_cores": 4}, {"priority": 0}],
)
def test_wrong_values(backend, options):
    with pytest.raises(rz.InputError):
        rz.Session(models.path(NAME), backend=backend, **options)


def test_one_core_socs_are_never_given_a_mask():
    spy = Spy(rz.mock.MockRuntime("rk3568"))
    rz.Session(models.path("classifier_i8_rk3566"), backend=spy, cores=(0, 1, 2), batch_cores=3).close()
    assert not {"rknn_set_core_mask", "rknn_set_batch_core_num"} & set(spy.names())


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"priority": "medium"}, "RKNN_FLAG_PRIOR_MEDIUM"),
        ({"priority": "low"}, "RKNN_FLAG_PRIOR_LOW"),
        ({"gpu_fallback": True}, "RKNN_FLAG_EXECUTE_FALLBACK_PRIOR_DEVICE_GPU"),
        ({"profile": True}, "RKNN_FLAG_COLLECT_PERF_MASK"),
        ({"sram": True}, "RKNN_FLAG_ENABLE_SRAM"),
        ({"sram": "shared"}, "RKNN_FLAG_ENABLE_SRAM"),
        ({"flush_inputs": False, "input_dtypes": "native"}, "RKNN_FLAG_DISABLE_FLUSH_INPUT_MEM_CACHE"),
        ({"flush_outputs": False}, "RKNN_FLAG_DISABLE_FLUSH_OUTPUT_MEM_CACHE"),
    ],
)
def test_a_flag_is_sent_or_the_version_that_it_needs_is_named(spy, options, flag):
    name = "cpu_only_2d_fp16"
    if knows(spy.runtime, flag):
        with rz.Session(models.path(name), backend=spy, **options) as session:
            models.check(session, name)
        assert spy.arguments("rknn_init")[0][3] & getattr(c, flag)
    else:
        with pytest.raises(rz.UnsupportedError, match=r"needs librknnrt " + SINCE[flag]):
            rz.Session(models.path(name), backend=spy, **options)
        assert "rknn_init" not in spy.names()


def test_without_flushes_only_what_the_cpu_uses_is_synced():
    pytest.importorskip("onnxruntime")
    spy = Spy(rz.mock.MockRuntime(partial_sync=True))
    (image,), expected = models.reference("one_image_i8")

    def syncs_of(action):
        spy.calls.clear()
        action()
        return [flags for _, flags, _, size in spy.arguments("sync_range") if size]  # size 0 only probes

    with rz.Session(models.path("one_image_i8"), backend=spy, flush_inputs=False, flush_outputs=False) as session:
        assert syncs_of(session.invoke) == []
        session.inputs[0].write(image)
        assert syncs_of(session.invoke) == [FLUSH]
        assert syncs_of(session.outputs[0].numpy) == [INVALIDATE]
        assert syncs_of(lambda: models.assert_close([session.outputs[0].numpy()], expected)) == []
    with pytest.raises(rz.UnsupportedError, match="converts 'image'"):
        rz.Session(models.path("gray_fp16"), backend=spy, flush_inputs=False)


@pytest.mark.parametrize("external", ["io", "all"])
def test_the_donor_of_weights_outlives_its_borrowers(spy, external):
    donor = rz.Session(models.path(NAME), backend=spy, external=external)
    with rz.Session(models.path(NAME), weights_from=donor) as borrower:
        donor.close()
        assert "rknn_destroy" not in spy.names()
        models.check(borrower, NAME)
    first, second = (args[0][0] for args in spy.arguments("rknn_init"))
    assert spy.arguments("rknn_destroy") == [(second,), (first,)]
    with pytest.raises(rz.StateError, match="closed"):
        rz.Session(models.path(NAME), weights_from=donor)


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_model_at_an_offset_in_a_file(backend, tmp_path, as_bytes):
    model = (models.FOLDER / f"{NAME}.rknn").read_bytes()
    bundle = tmp_path / "bundle"
    bundle.write_bytes(b"x" * 1001 + model + b"y" * 500)
    if backend.name == "mock":
        backend.add_model(models.path(NAME))
    source = bundle.read_bytes() if as_bytes else bundle
    for size in (None, len(model)):
        with rz.Session(source, backend=backend, offset=1001, size=size) as session:
            models.check(session, NAME)
    for options in ({"offset": 1000}, {"offset": 1001, "size": len(model) - 1}, {"offset": 10**6}):
        with pytest.raises(rz.ModelError):
            rz.Session(source, backend=backend, **options)


def test_queries(backend):
    with rz.Session(models.path("classifier_i8_custom_string"), backend=backend) as session:
        assert session.custom_string == session.description.custom_string == "labels=demo;rev=7"
        assert session.versions.runtime[0] in "12"
        assert session.versions.driver.startswith("0.")
        usage = session.memory_usage
        assert 0 < usage.weights < usage.runtime_allocated
        assert session.shapes == [((1, 224, 224, 3),)]


def test_run_time_and_profile_need_a_run(backend):
    with rz.Session(models.path(NAME), backend=backend, profile=True) as session:
        for ask in (session.profile, lambda: session.run_time):
            with pytest.raises(rz.StateError, match="run"):
                ask()
        session.run(np.zeros(session.inputs[0].shape))
        assert session.run_time >= 0
        assert session.profile().layers
    with rz.Session(models.path(NAME), backend=backend) as session, pytest.raises(rz.StateError, match="profile=True"):
        session.invoke(), session.profile()


def test_weights_that_would_give_wrong_numbers_are_not_shared(backend, tmp_path):
    model = (models.FOLDER / f"{NAME}.rknn").read_bytes()
    (tmp_path / "copy.rknn").write_bytes(model)
    with rz.Session(models.path(NAME), backend=backend) as donor:
        for same in (model, tmp_path / "copy.rknn"):
            rz.Session(same, weights_from=donor).close()
        for other in (models.path("cpu_only_i8_v250"), models.path("cpu_only_image_i8")):  # the first is as long
            with pytest.raises(rz.InputError, match="another model"):
                rz.Session(other, weights_from=donor)
        rz.Session(models.path("cpu_only_i8_v250"), weights_from=donor, weightless=True).close()
    with rz.Session(model, backend=backend, external="scratch") as donor, pytest.raises(rz.UnsupportedError):
        rz.Session(model, weights_from=donor)


def test_a_session_loads_under_a_debugger():
    """A debugger that shows a frame's variables changes the dict behind `locals()`."""

    def show_variables(frame, event, argument):
        return show_variables if "options" in frame.f_code.co_varnames and frame.f_locals else None

    previous = sys.gettrace()
    sys.settrace(show_variables)
    try:
        session = rz.Session(models.path("cpu_only_i8"), backend="mock", input_dtypes="float16")
    finally:
        sys.settrace(previous)
    with session:
        assert session.inputs[0].dtype == "float16"
