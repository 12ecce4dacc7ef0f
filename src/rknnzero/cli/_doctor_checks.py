"""Doctor's verdicts on the machine."""

from __future__ import annotations

import importlib.util
import re
from typing import NamedTuple

import rknnzero as rz

OK, INFO, WARN, FAIL = "ok", "info", "warn", "fail"

UPDATE_RUNTIME = (
    "Copy a newer librknnrt.so from Rockchip's rknn-toolkit2 repository into /usr/lib, or name it in RKNNZERO_LIBRARY"
)


class Check(NamedTuple):
    name: str
    status: str
    finding: str
    fix: str | None = None
    log: tuple[str, ...] = ()  # what the runtime printed


def failure(name: str, message: str, otherwise: str) -> Check:
    """The library's errors state the cause in their first sentence, and the remedy after it."""
    cause, _, fix = message.rstrip(".").partition(". ")
    return Check(name, FAIL, cause, fix or otherwise)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def check_machine(facts: rz.BoardFacts) -> list[Check]:
    if facts.backend == "mock":
        return [_no_npu(facts), _mock()]
    if facts.backend != "rknn":
        return [Check("backend", FAIL, f"RKNNZERO_BACKEND is {facts.backend!r}", "Unset it, or set it to rknn or mock")]
    checks = _soc(facts), _container(facts), _driver(facts), _device(facts), _library(facts)
    if facts.device:  # without one, the rest would only distract
        return [check for check in (*checks, _heaps(facts), _iommu(facts), _clock(facts)) if check]
    return [check for check in checks if check]


def _no_npu(facts: rz.BoardFacts) -> Check:
    if facts.driver:
        finding = "RKNNZERO_BACKEND=mock, so this board's NPU is neither used nor checked"
        return Check("npu", WARN, finding, "Unset RKNNZERO_BACKEND")
    return Check("npu", INFO, f"there is no NPU here ({facts.machine}), so the mock answers")


def _mock() -> Check:
    if importlib.util.find_spec("onnxruntime"):
        return Check("mock", OK, "onnxruntime is installed, so it can compute from ONNX graphs")
    finding = "onnxruntime is not installed, so it cannot compute from ONNX graphs"
    return Check("mock", WARN, finding, "pip install 'rknnzero[mock]'")


def _soc(facts: rz.BoardFacts) -> Check:
    if facts.cores:
        return Check(
            "soc",
            OK,
            f"{facts.soc}, with {facts.cores} {'usable ' * bool(facts.dead_cores)}NPU core{'s' * (facts.cores > 1)}",
        )
    if facts.soc:
        return Check("soc", INFO, f"{facts.soc}, which rknnzero does not know and treats as one core")
    if not facts.arm_linux or not (facts.container or facts.driver):
        fix = "If this is no Rockchip board, set RKNNZERO_BACKEND=mock"
        return Check("soc", WARN, f"no Rockchip SoC was found ({facts.machine})", fix)
    fix = "Start the container with --security-opt systempaths=unconfined" if facts.container else "Mount /proc or /sys"
    finding = "/proc/device-tree/compatible names no Rockchip SoC, so a model's platform is taken on trust"
    return Check("soc", WARN, finding, fix)


def _container(facts: rz.BoardFacts) -> Check | None:
    finding = "this is one: it needs librknnrt.so, /dev/dri and /dev/dma_heap, and for frames /dev/rga and the sources"
    return Check("container", INFO, finding) if facts.container else None


def _driver(facts: rz.BoardFacts) -> Check:
    if facts.driver != "rknpu":
        return _device_failure("driver", facts)
    driver = f"rknpu {facts.driver_version or '(its version cannot be read)'}"
    if facts.cores and facts.dead_cores:
        finding = f"{driver} serves only {facts.cores} of the SoC's {facts.cores + facts.dead_cores} cores"
        fix = "Update the board's kernel, as 0.9.3 on Linux 6.1 has this fault. An RK3582 or RK3583 has only two cores"
        return Check("driver", WARN, finding, fix)
    if facts.driver_version and release(facts.driver_version) < (0, 9, 2):
        finding = f"rknpu {facts.driver_version}, older than the 0.9.2 that the vendor advises"
        return Check("driver", WARN, finding, "Update the board's kernel: the driver is part of it")
    return Check("driver", OK, driver)


def _device(facts: rz.BoardFacts) -> Check | None:
    if facts.device:
        return Check("device", OK, facts.device)
    return _device_failure("device", facts) if facts.driver == "rknpu" else None


def _device_failure(name: str, facts: rz.BoardFacts) -> Check:
    cause, _, fix = (facts.device_problem or "").rstrip(".").partition(": ")
    return Check(name, FAIL, cause, fix[:1].upper() + fix[1:])


def _library(facts: rz.BoardFacts) -> Check:
    if facts.library_version is None:
        return failure("runtime", facts.library_problem or "", UPDATE_RUNTIME)
    found = f"librknnrt {facts.library_version} at {facts.library}"
    if release(facts.library_version) < (1, 5, 2):
        return Check("runtime", WARN, f"{found}, which refuses models from toolkit 1.5.2 and later", UPDATE_RUNTIME)
    return Check("runtime", OK, found)


def _heaps(facts: rz.BoardFacts) -> Check:
    usable = [name for name, opens in facts.heaps.items() if opens]
    if any("uncached" not in name for name in usable):
        return Check("heaps", OK, ", ".join(usable))
    if len(usable) < len(facts.heaps):
        cause = "no cached dma-heap may be opened"
        fix = 'Add the udev rule SUBSYSTEM=="dma_heap", GROUP="video", MODE="0660", and join that group'
    else:
        cause, fix = "there is no cached dma-heap", "Boot a kernel with CONFIG_DMABUF_HEAPS_SYSTEM"
    if facts.container:
        fix = f"Start the container with --device /dev/dma_heap. If the host has none to give: {fix}"
    return Check("heaps", WARN, f"{cause}, so sessions use the runtime's own memory", fix)


def _iommu(facts: rz.BoardFacts) -> Check:
    if facts.iommu is None:
        return Check("iommu", INFO, "the driver does not say")
    if facts.iommu:
        return Check("iommu", OK, "on")
    fix = "If large models fail to load, enable the NPU's IOMMU in the device tree, or raise cma= on the kernel's line"
    return Check("iommu", WARN, "off, so the NPU reaches only contiguous memory below 4 GiB", fix)


def _clock(facts: rz.BoardFacts) -> Check:
    clock = facts.clock
    if clock is None:
        return Check("clock", INFO, "/sys/class/devfreq does not show it")
    finding = f"{clock.hertz // 10**6} of {clock.highest_hertz // 10**6} MHz, governor {clock.governor}"
    if clock.hertz < clock.highest_hertz and clock.governor in ("powersave", "userspace"):
        return Check("clock", WARN, finding, f"echo performance | sudo tee {clock.folder}/governor")
    if clock.hertz < clock.highest_hertz and clock.governor == "performance":
        return Check("clock", WARN, finding, f"Check the cooling, and the limit in {clock.folder}/max_freq")
    return Check("clock", OK, finding)
