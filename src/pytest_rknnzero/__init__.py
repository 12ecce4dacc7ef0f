"""rknnzero's pytest plugin. pytest loads it in every project, so it imports the library only when a test asks."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from rknnzero.mock import MockRuntime

__all__ = ["mock_npu"]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "npu: skip unless librknnrt and a Rockchip NPU are there")
    config.addinivalue_line("markers", "mock_npu(soc, **options): use the mock_npu fixture, with MockRuntime's options")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("npu") and (reason := _why_no_npu()):
        pytest.skip(f"needs a Rockchip NPU: {reason}")


def pytest_itemcollected(item: pytest.Item) -> None:
    names = getattr(item, "fixturenames", None)
    if names is not None and ("mock_npu" in names or item.get_closest_marker("mock_npu")):
        # Before the test's other fixtures, so that the sessions which they open get it. Wider scopes outlive it.
        known = item._fixtureinfo.name2fixturedefs  # type: ignore[attr-defined]  # noqa: SLF001
        wider = [name for name in names if known.get(name) and known[name][-1].scope != "function"]
        rest = [name for name in names if name not in (*wider, "mock_npu")]
        item.fixturenames = [*wider, "mock_npu", *rest]  # type: ignore[attr-defined]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.when == "call":
        item.rknnzero_passed = report.passed  # type: ignore[attr-defined]  # pytest 6 has no stash


@pytest.fixture
def mock_npu(request: pytest.FixtureRequest) -> Iterator[MockRuntime]:
    """A fresh MockRuntime: the default backend during the test, and checked for leaks after it."""
    from rknnzero._runtime import choice
    from rknnzero.mock import MockRuntime

    options: dict[str, Any] = {}
    for marker in reversed(list(request.node.iter_markers("mock_npu"))):  # the closest wins
        if len(marker.args) > 1:
            pytest.fail("the mock_npu marker takes a SoC, and other options by name", pytrace=False)
        options.update(zip(["soc"], marker.args), **marker.kwargs)
    mock = MockRuntime(**options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RKNNZERO_BACKEND", "mock")  # a child process must not reach for the real NPU
        choice.overrides.append(mock)
        try:
            yield mock
        finally:
            choice.overrides.remove(mock)
    # The traceback of a test that did not pass holds its objects.
    if getattr(request.node, "rknnzero_passed", False) and (leaks := mock.leaks()):
        listing = "".join(f"\n- {leak}" for leak in leaks)
        pytest.fail(f"The test left these open. Close them, and drop views of them:{listing}", pytrace=False)


@functools.cache
def _why_no_npu() -> str | None:
    from rknnzero import DeviceError
    from rknnzero._runtime.choice import choose

    try:
        choose("rknn")
    except DeviceError as error:
        return str(error)
    return None
