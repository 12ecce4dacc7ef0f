"""Each known misuse of the real runtime, in a process of its own: an rz.Error or a right result, never a signal."""

import ctypes

import pytest

import rknnzero as rz
from uptime.census import forked, linux_only
from uptime.misuses import FLAT, MISUSES, PLANES, right

pytestmark = linux_only
ALLOWED_BY_1_6_0 = ("int16_tensors", "matmul_float16_k_above_2048", "native_output_with_padded_rows")


@pytest.fixture(scope="module")
def warm():
    """So that no child pays for imports, or for the emulator's translation."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RKNNZERO_BACKEND", "rknn")
        for name in (FLAT, PLANES):
            right(name)
        yield


@pytest.mark.npu
@pytest.mark.parametrize("name", MISUSES)
def test_misuse(warm, name):
    if name in ALLOWED_BY_1_6_0 and rz.board_facts().library_version == "1.6.0":
        pytest.skip("runtime 1.6.0 can do this")
    assert forked(MISUSES[name]) == ""


def test_a_crash_or_a_failure_in_the_child_would_show():
    assert forked(ctypes.string_at, 0) == "SIGSEGV"
    assert "ValueError" in forked(int, "x")
