"""`rknnzero doctor MODEL` finds a fault that is planted in either path, and names the setting that works."""

import pytest

import rknnzero as rz
from rknnzero.cli import _doctor_trial
from rknnzero.cli._doctor_model import check_model
from rknnzero_sys import constants as c
from rknnzero_sys import ffi
from support import models

MODEL = models.path("cpu_only_image_i8")


def checks_of(model):
    facts = rz.board_facts()._replace(backend="rknn")
    return {check.name: check for check in check_model(model, facts, 120, machine_works=True)}


@pytest.fixture
def doctor(spy, monkeypatch):
    """Its trials run in this process, on the spy."""

    def in_this_process(function, arguments, log, timeout):
        function(*arguments)
        return 0

    session = rz.Session
    monkeypatch.setattr(rz, "Session", lambda path, backend, **options: session(path, backend=spy, **options))
    monkeypatch.setattr(_doctor_trial, "run_in_child", in_this_process)
    return lambda: checks_of(MODEL)


def spoil_bound(spy, name, spared_type=None, *, after_run):
    """Let a device scribble on a bound tensor."""
    bound = {}

    def bind(real, context, memory, attr):
        if ffi.string(attr.name).decode() == name and attr.type != spared_type:
            bound[context] = ffi.buffer(ffi.cast("char *", memory.virt_addr) + memory.offset, 32)
        return real(context, memory, attr)

    def run(real, context, extend):
        code = real(context, extend) if after_run else 0
        if context in bound:
            bound[context][:] = bytes(32)
        return code if after_run else real(context, extend)

    def destroy(real, context):
        bound.pop(context, None)
        return real(context)

    spy.replace.update(rknn_set_io_mem=bind, rknn_run=run, rknn_destroy=destroy)


def test_sound_paths_agree(doctor):
    assert doctor()["paths"].status == "ok"


@pytest.mark.parametrize(
    ("backend", "name", "after_run"),
    [
        ("mock", "y", True),
        pytest.param("rknn", "y", True, marks=pytest.mark.npu),
        pytest.param("rknn", "image", False, marks=pytest.mark.npu),  # on the mock it would stay in the CPU's cache
    ],
    indirect=["backend"],
)
def test_a_fault_in_a_bound_tensor(doctor, spy, name, after_run):
    spoil_bound(spy, name, after_run=after_run)
    paths = doctor()["paths"]
    assert paths.status == "fail"
    assert "output 'y'" in paths.finding
    assert "RKNNZERO_COPYING=1" in paths.fix
    assert "float_outputs" not in paths.fix


def test_a_fault_that_converted_outputs_avoid(doctor, spy):
    spoil_bound(spy, "y", c.RKNN_TENSOR_FLOAT32, after_run=True)
    assert "float_outputs=True" in doctor()["paths"].fix


def test_a_bind_that_is_refused(doctor, spy):
    spy.replace["rknn_set_io_mem"] = lambda *_: c.RKNN_ERR_FAIL
    load = doctor()["load"]
    assert load.status == "fail"
    assert "RKNNZERO_COPYING=1" in load.fix


@pytest.mark.parametrize("code", [0, c.RKNN_ERR_FAIL])
def test_a_fault_in_the_copying_path(doctor, spy, code):
    spy.replace.update(rknn_outputs_get=lambda *_: code, rknn_outputs_release=lambda *_: 0)
    paths = doctor()["paths"]
    assert paths.status == "fail"
    assert "copying=False" in paths.fix


@pytest.mark.emulated
@pytest.mark.parametrize(("model", "stage", "operator"), [("cpu_erf", "load", "Erf"), ("int64_add", "run", "Add")])
def test_the_operator_that_aborts_the_runtime_is_named(model, stage, operator):
    checks = checks_of(models.case(model))
    if rz.board_facts().library_version != "1.5.2" and "paths" in checks:
        pytest.skip("this runtime has that operator")
    assert checks[stage].status == "fail"
    assert f"{operator} operator" in checks[stage].finding
    assert operator in checks[stage].fix
