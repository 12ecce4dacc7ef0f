"""The plugin, in projects of its own."""

import pytest

from support import models

HEADER = f"""
import os, subprocess, sys, threading
import pytest
import rknnzero as rz
MODEL = {models.path("stride_i8")!r}
kept = []
"""


@pytest.fixture
def run(pytester, monkeypatch):
    """In this process and with no other plugin, for speed."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("RKNNZERO_BACKEND", raising=False)

    def run(source):
        import rknnzero.mock  # noqa: F401  (pytester forgets what its run imports)

        pytester.makepyfile(HEADER + source)
        return pytester.runpytest_inprocess("-p", "pytest_rknnzero", "--strict-markers", "-rs")

    return run


def test_a_fresh_mock_is_the_default_for_threads_and_children(run):
    run("""
@pytest.mark.parametrize("again", range(2))
def test_default(mock_npu, again):
    assert mock_npu not in kept
    kept.append(mock_npu)
    sessions = [rz.Session(MODEL)]
    thread = threading.Thread(target=lambda: sessions.append(rz.Session(MODEL)))
    thread.start()
    thread.join()
    assert len(mock_npu.contexts) == 2
    assert subprocess.check_output("echo $RKNNZERO_BACKEND", shell=True) == b"mock\\n"

def test_afterwards():
    assert not rz._runtime.choice.overrides and "RKNNZERO_BACKEND" not in os.environ
""").assert_outcomes(passed=3)


def test_markers_configure_it_and_the_closest_wins(run):
    run("""
pytestmark = pytest.mark.mock_npu("rk3576", version="1.5.2")

@pytest.mark.mock_npu(soc="rk3566")
def test_both(mock_npu):
    assert repr(mock_npu) == "MockRuntime(soc='rk3566', version='1.5.2')"

def test_the_marker_alone():
    with pytest.raises(rz.ModelError, match="rk3576"):
        rz.Session(MODEL)
""").assert_outcomes(passed=2)


def test_a_leak_is_an_error_but_a_failure_is_reported_once(run):
    result = run("""
def test_leak(mock_npu):
    kept.append(rz.Session(MODEL))

def test_failure(mock_npu):
    session = rz.Session(MODEL)
    assert session.closed

def test_clean_up(mock_npu):
    kept.pop().close()
""")
    result.assert_outcomes(passed=2, failed=1, errors=1)
    result.stdout.fnmatch_lines(["*teardown of test_leak*", "- context * of *stride_i8.rknn"])


@pytest.mark.parametrize("present", [False, pytest.param(True, marks=pytest.mark.npu)])
def test_the_npu_marker_skips_only_without_one(run, monkeypatch, request, present):
    from pytest_rknnzero import _why_no_npu

    _why_no_npu.cache_clear()
    request.addfinalizer(_why_no_npu.cache_clear)
    if not present:
        monkeypatch.setenv("RKNNZERO_LIBRARY", "missing.so")
    run("@pytest.mark.npu\ndef test_it(mock_npu): pass").assert_outcomes(passed=int(present), skipped=int(not present))


@pytest.mark.host
def test_it_is_installed_and_costs_other_projects_no_import(pytester):
    pytester.makepyfile("""
        import sys

        def test_modules():
            assert "pytest_rknnzero" in sys.modules
            assert not {"numpy", "cffi", "rknnzero", "rknnzero_sys"} & set(sys.modules)
    """)
    pytester.runpytest_subprocess("-p", "no:hypothesispytest").assert_outcomes(passed=1)


def test_fixtures_named_before_it_and_the_name_mock_get_it_too(run):
    run("""
@pytest.fixture
def app():
    with rz.Session(MODEL) as session:
        yield session

def test_order(app, mock_npu):
    with rz.Session(MODEL, backend="mock"):
        assert len(mock_npu.contexts) == 2
""").assert_outcomes(passed=1)
