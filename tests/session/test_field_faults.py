"""The kinds of fault that users of the vendor's package report, where no other test has them.

Elsewhere: untyped failures and odd arrays (session/test_bad_input), shared contexts and imports
(session/test_lifetime), pools and copies of weights (pool/test_pool), containers, permissions and `rocket`
(board/test_linux, cli/test_doctor), zero-copy layouts (session/test_layouts), heaps (memory/test_sources),
damaged files (formats/test_description), and masks on one core (session/test_options).
"""

import ast
import errno
import gc
import os
import re
from pathlib import Path

import pytest

import rknnzero as rz
from rknnzero._runtime import choice
from rknnzero.compat import RKNNLite
from rknnzero_sys import constants as c
from rknnzero_sys import ffi
from support import driver, models, process
from support.spy import Spy

IMAGE = "cpu_only_image_i8"
ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("code", [c.RKNN_ERR_FAIL, c.RKNN_ERR_MODEL_INVALID, c.RKNN_ERR_DEVICE_UNMATCH, -11, -12, -13])
def test_a_refused_model_names_three_versions_the_library_and_the_remedy(spy, code):
    with rz.Session(models.path(IMAGE), backend=spy) as session:
        runtime, driver_version = session.versions
    spy.replace["rknn_init"] = lambda *_: code
    with pytest.raises(rz.ModelError) as caught:
        rz.Session(models.path("classifier_i8_v250"), backend=spy)
    runtime = runtime.split()[0]
    for part in ("toolkit 2.5.0", f"runtime {runtime}", f"driver {driver_version}", spy.runtime.path, "Update"):
        assert part in str(caught.value)


def test_an_old_runtime_refuses_a_new_model():
    with pytest.raises(rz.ModelError, match=r"toolkit 2\.3\.2.*runtime 1\.4\.0.*driver 0\.9\.8.*Update librknnrt"):
        rz.Session(models.path(IMAGE), backend=rz.mock.MockRuntime(version="1.4.0"))


@pytest.mark.parametrize("version", [b"9.10.0a2 (hash@time)", b"nightly"])
def test_unknown_newer_versions_are_accepted(spy, version):
    def query(real, context, command, answer, size):
        code = real(context, command, answer, size)
        if command == c.RKNN_QUERY_SDK_VERSION:
            ffi.memmove(answer.api_version, version + b"\0", len(version) + 1)
        return code

    spy.replace["rknn_query"] = query
    with rz.Session(models.path(IMAGE), backend=spy) as session:
        assert session.versions.runtime == version.decode()
        models.check(session, IMAGE)


@pytest.mark.emulated
def test_a_job_that_fails_to_submit_is_not_retried_by_the_library(monkeypatch):
    spy = Spy("rknn")
    inputs, _ = models.reference("stride_i8")
    with rz.Session(models.path("stride_i8"), backend=spy) as session:
        monkeypatch.setenv("NPU_JOB_ERRNO", str(errno.ETIMEDOUT))
        with pytest.raises(rz.DeviceError, match="dmesg"):
            session.run(*inputs)
        assert spy.names().count("rknn_run") == 1
        monkeypatch.delenv("NPU_JOB_ERRNO")
        with driver.trace() as events:
            session.run(*inputs)
    kinds = {event.kind for event in events}
    assert "submit" in kinds
    assert not kinds & {"heap_alloc", "create", "import"}


def test_repeated_loads_runs_and_failures_leave_nothing_behind(backend, monkeypatch):
    monkeypatch.setattr(choice, "overrides", [backend])
    (pixels,), _ = models.reference(IMAGE)
    released = []

    def held_after(rounds):
        for _ in range(rounds):
            lite = RKNNLite()
            assert (lite.load_rknn(models.path(IMAGE)), lite.init_runtime()) == (0, 0)
            answers = [lite.inference([array]) for array in (pixels, pixels / 2, pixels[:, :1], pixels)]
            assert [answer is None for answer in answers] == [False, False, True, False]
            lite.release()
            released.append(lite)
        gc.collect()
        sessions = sum(type(item) is rz.Session for item in gc.get_objects())
        return process.resources(), len(os.listdir("/dev/fd")), sessions

    assert held_after(1) == held_after(5)


def test_models_that_do_not_fit_together_are_explained_and_closing_makes_room():
    mock, path = rz.mock.MockRuntime(), models.path("classifier_i8")
    with rz.Session(path, backend=mock):
        mock.memory_limit = mock.memory_in_use + 4096
        with pytest.raises(rz.AllocationError, match=r"4 GiB.*close sessions"):
            rz.Session(path, backend=mock)
    rz.Session(path, backend=mock).close()
    mock.check_leaks()


@pytest.mark.host
def test_every_message_in_the_troubleshooting_table_is_in_the_source():
    texts = [
        node.value
        for folder in ("src", "bindings")
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    table = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8").split("## By message")[1].split("\n## ")[0]
    cells = [row.split("|")[1] for row in table.splitlines() if row.startswith("|")][2:]
    assert cells
    for cell in cells:
        fragments = re.findall(r"`([^`]+)`", cell)
        assert fragments, cell
        assert not [fragment for fragment in fragments if not any(fragment in text for text in texts)]


@pytest.mark.emulated
def test_a_model_that_the_runtime_itself_refuses_leaves_nothing_behind():
    spy = Spy("rknn")
    spy.replace["soc"] = lambda _: None  # so that the library cannot refuse it first
    held = []
    for _ in range(4):
        with pytest.raises(rz.ModelError, match="rknn_init returned"):
            rz.Session(models.path("classifier_i8_rk3566"), backend=spy)
        held.append((len(os.listdir("/proc/self/fd")), driver.live_handles()))
    assert held[0] == held[-1]
