"""The contract tests take `backend`, and so run on the mock and on the real runtime."""

import os
import signal
import sys

import pytest

import rknnzero as rz
from rknnzero._runtime.choice import choose
from support import driver, process
from support.spy import Spy

# onnxruntime's telemetry would reach for the network, and open fds from a thread while tests count them.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A shell starts background jobs with SIGINT ignored, and tests of Ctrl-C would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The entry point has the same name, so this loads the plugin only where the project is merely on the path.
pytest_plugins = ["pytest_rknnzero", "pytester"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulated") and not driver.EMULATED:
        pytest.skip("needs the emulated board")


def pytest_runtest_logfinish(nodeid):
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_anything_patched():  # later tests of threads and forks would hang
        pytest.exit(f"{nodeid} let gevent patch the tests' process. Make a Fleet in a child process", returncode=1)


@pytest.fixture
def no_leaks(request):
    before = process.resources()
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed == failures:  # a failure's traceback holds the test's objects
        process.assert_no_more_than(before)


@pytest.fixture
def with_partial_sync(monkeypatch):
    """For a test of partial syncs, also in the run that switches them off."""
    monkeypatch.delenv("NPU_NO_PARTIAL_SYNC", raising=False)


@pytest.fixture(params=["mock", pytest.param("rknn", marks=pytest.mark.npu)])
def backend(request, no_leaks):
    if request.param == "mock":
        pytest.importorskip("onnxruntime")
        # Only of a runtime that has been tried does the library believe that it syncs our memory.
        pose = {"version": "1.5.2"} if request.node.get_closest_marker("tried_runtime") else {}
        return rz.mock.MockRuntime(soc="rk3588", partial_sync=driver.has_partial_sync(), **pose)
    return choose("rknn")


@pytest.fixture
def spy(backend):
    return Spy(backend)
