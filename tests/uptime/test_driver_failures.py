"""A failure below the C API: the stand-in refuses one driver request of the real runtime, in a forked process."""

import ctypes
import os
import re
import resource
from pathlib import Path

import pytest

import rknnzero as rz
from rknnzero._runtime.choice import choose
from rknnzero._session import loading
from support import driver, models
from uptime.census import census, forked, growth
from uptime.stories import LONG, STORIES, attempting, reference, some
from uptime.tripwire import Tripwire

pytestmark = pytest.mark.emulated

ALLOCATE, MAP, EXPORT, FREE = 0x42, 0x43, 0x2D, 0x44
# Where runtime 1.5.2 keeps memory that no call can free. docs/uptime.md lists them.
RUNTIME_LEAKS = {
    "rknn_init": (ALLOCATE, EXPORT, MAP),
    "rknn_dup_context": (ALLOCATE, EXPORT, MAP),
    "rknn_matmul_create": (ALLOCATE, EXPORT, MAP),
    "rknn_create_mem": (EXPORT, MAP),
    "rknn_set_io_mem": (ALLOCATE,),
    "rknn_set_weight_mem": (ALLOCATE,),
    "rknn_set_internal_mem": (ALLOCATE,),
    "rknn_matmul_set_io_mem": (ALLOCATE,),
    "rknn_destroy": (FREE,),
    "rknn_destroy_mem": (FREE,),
    "rknn_matmul_destroy": (FREE,),
}


class Witness(Tripwire):
    """Notes the outermost call that each driver request was made in."""

    def watch(self, name, real):
        watched = super().watch(name, real)

        def witnessed(*args):
            first = driver.requests() + 1
            try:
                return watched(*args)
            finally:
                self.made_in.update(dict.fromkeys(range(first, driver.requests() + 1), name))

        return witnessed


def dirty_the_heap():
    """So that the runtime's use of uninitialised memory crashes every time, and not only after a week."""
    m_perturb = -6
    assert ctypes.CDLL(None).mallopt(m_perturb, 0x55)


def refused(events):
    return tuple(event.request for event in events if event.kind == "refused")


def refuse(witness, story, number):
    dirty_the_heap()
    before, chosen = census(), driver.requests() + number
    os.environ["NPU_FAIL_REQUEST"] = str(chosen)
    STORIES[story](witness, attempting(rz.Error))
    for request in re.findall(r"refused .* request=(\w+)", Path(os.environ["NPU_TRACE_FILE"]).read_text()):
        call = witness.made_in.get(chosen)
        assert int(request, 0) in RUNTIME_LEAKS.get(call, ()) or not growth(before), (call, growth(before))


@pytest.mark.parametrize("story", STORIES)
def test_each_driver_request_refused(monkeypatch, story):
    witness = Witness(choose("rknn"), monkeypatch, None)
    witness.made_in = {}
    for _ in range(2):
        start = driver.requests()
        STORIES[story](witness, attempting())
    count = driver.requests() - start
    outcomes = {}
    for number in some(range(1, count + 1), 3):
        with driver.trace() as events:
            outcome = forked(refuse, witness, story, number)
        # This rknn_init can return 0 for a context that crashes later. docs/uptime.md says so.
        half_made = story == "batch" and witness.made_in.get(start + number) == "rknn_init"
        if not (half_made and outcome == "SIGSEGV" and refused(events)[0] in (ALLOCATE, EXPORT, MAP)):
            outcomes[number, refused(events)] = outcome
    print(f"{story}: {count} requests")
    wrong = [f"{where}: {outcome[-200:]}" for where, outcome in outcomes.items() if outcome]
    assert not wrong, "\n".join(wrong)


def load_and_check(name, *expected):
    inputs, outputs = reference(name)  # remembered, so that it needs no fd
    with attempting(*expected)(rz.Session, models.path(name), backend="rknn") as session:
        models.assert_close(session.run(*inputs), outputs)


def test_what_a_failed_init_leaves_is_destroyed_only_where_that_is_safe():
    def child(number):
        dirty_the_heap()
        os.environ["NPU_FAIL_REQUEST"] = str(driver.requests() + number)
        load_and_check("cpu_only_2d_fp16", rz.Error)

    load_and_check("cpu_only_2d_fp16")
    with driver.trace() as events:
        assert [forked(child, number) for number in range(6, 19)] == [""] * 13
    assert refused(events).count(ALLOCATE) == 2  # weights and scratch


@pytest.mark.parametrize("name", ["classifier_i8_rk3566", "classifier_i8_rk3576"])
def test_a_model_that_the_runtime_refuses_leaves_nothing(monkeypatch, name):
    def child():
        dirty_the_heap()
        before = census()
        for model in (models.path(name), Path(models.path(name)).read_bytes()):
            with pytest.raises(rz.ModelError, match="rknn_init returned -6"):
                rz.Session(model, backend="rknn")
        assert not growth(before)

    load_and_check("cpu_only_2d_fp16")
    monkeypatch.setattr(loading, "_check_runnable", lambda *args: None)
    assert forked(child) == ""


@pytest.mark.parametrize("spare", range(12) if LONG else (0, 3, 5))
def test_running_out_of_fds(spare):
    def child():
        dirty_the_heap()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        free = [os.dup(2) for _ in range(spare + 1)]
        for fd in free:
            os.close(fd)
        resource.setrlimit(resource.RLIMIT_NOFILE, (free[-1], limits[1]))
        try:
            load_and_check("cpu_only_2d_fp16")
        except rz.Error:
            pass
        else:
            assert spare > 3
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        load_and_check("cpu_only_2d_fp16")

    load_and_check("cpu_only_2d_fp16")
    assert forked(child) == ""


@pytest.mark.usefixtures("no_leaks")
@pytest.mark.parametrize("request_number", range(1, 5))
def test_a_batch_bind_whose_import_fails_once_loses_no_sample(monkeypatch, request_number):
    name = "cpu_only_batch_i8"
    with (
        rz.Session(models.path(name), backend="rknn") as session,
        rz.memory.default_source("rknn").allocate(8192) as out,
    ):
        with driver.trace() as events:
            monkeypatch.setenv("NPU_FAIL_REQUEST", str(driver.requests() + request_number))
            attempting(rz.Error)(session.outputs[0].bind, out)
        assert refused(events)
        models.check(session, name)
        session.outputs[0].unbind()
