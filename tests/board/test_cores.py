"""Cores that the driver does not serve get no jobs."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

import rknnzero as rz
from rknnzero._board.linux import LinuxKernel
from rknnzero.cli._doctor_checks import check_machine
from support import driver, models
from support.spy import Spy

LINE = " 4{0}:     120    0   GICv3 14{0} Level     {1}\n"
SERVED, UNSERVED = "fdab9000.iommu, fdab0000.npu", "fdab9000.iommu"


def put(root, path, text):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)


@pytest.mark.parametrize(
    ("handlers", "live"),
    [
        ([SERVED] * 3, 3),
        ([SERVED, UNSERVED, UNSERVED], 1),
        (["fdab0000.npu", "fdab0000.npu", "gpio-input"], 2),
        (["27702000.iommu, 27700000.npu"] * 2, 2),
        (["fde4b000.iommu, fde40000.npu", "rk805_npu_thermal"], 1),
        ([UNSERVED], None),
    ],
)
def test_each_live_core_has_an_interrupt(tmp_path, handlers, live):
    put(tmp_path, "proc/interrupts", "".join(LINE.format(*line) for line in enumerate(handlers)))
    assert LinuxKernel(tmp_path).live_cores() == live


@pytest.mark.parametrize(
    ("kernel", "version", "live"), [("6.1.43", "0.9.3", 1), ("6.1.75", "0.9.8", None), ("5.10.160", "0.9.3", None)]
)
def test_where_interrupts_are_hidden_the_faulty_driver_is_known(tmp_path, monkeypatch, kernel, version, live):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(machine="aarch64", release=kernel))
    put(tmp_path, "proc/interrupts", "")
    put(tmp_path, "sys/module/rknpu/version", version)
    assert LinuxKernel(tmp_path).live_cores() == live


def test_a_cut_down_chip_is_not_taken_for_the_whole_one(tmp_path):
    put(tmp_path, "proc/device-tree/compatible", "radxa,e52c\0rockchip,rk3582\0rockchip,rk3588s\0")
    facts = rz.board_facts(tmp_path)
    assert (facts.soc, facts.cores) == ("rk3582", 2)


@pytest.mark.parametrize(("live", "status"), [(1, "warn"), (2, "warn"), (3, "ok"), (0, "ok")])
def test_doctor_names_the_driver(tmp_path, live, status):
    put(tmp_path, "proc/device-tree/compatible", "rockchip,rk3588\0")
    put(tmp_path, "proc/interrupts", LINE.format(0, SERVED) * live)
    facts = rz.board_facts(tmp_path)
    assert (facts.cores, facts.dead_cores) == (live or 3, -live % 3)
    checks = check_machine(facts._replace(backend="rknn", driver="rknpu", driver_version="0.9.3"))
    (check,) = [check for check in checks if check.name == "driver"]
    assert check.status == status
    assert check.finding.startswith(
        f"rknpu 0.9.3 serves only {live} of the SoC's 3" if status == "warn" else "rknpu 0.9.3"
    )


@pytest.mark.parametrize(
    ("live", "cores", "mask"),
    [(1, None, 1), (1, "all", 1), (1, 2, 1), (2, "auto", 1), (2, "all", 3), (2, 1, 2), (3, None, 0)],
)
def test_a_session_takes_live_cores(live, cores, mask):
    spy = Spy(rz.mock.MockRuntime("rk3588"))
    spy.replace["live_cores"] = lambda real: live
    with rz.Session(models.path("classifier_i8"), backend=spy, cores=cores):
        assert [context.core_mask for context in spy.backend.contexts] == [mask]


@pytest.mark.emulated
@pytest.mark.parametrize("cores", [None, "all"])
@pytest.mark.parametrize("live", [1, 2])
def test_a_pool_uses_only_live_cores(monkeypatch, live, cores):
    monkeypatch.setenv("NPU_LIVE_CORES", str(live))
    (image,), _ = models.reference("stride_i8")
    with driver.trace() as events, rz.Pool(models.path("stride_i8"), backend="rknn", cores=cores) as pool:
        assert len(list(pool.map([image] * 12))) == 12
        assert pool.workers == 2 * live
    assert {(event.core_mask >> live, event.errno) for event in events if event.kind == "submit"} == {(0, 0)}


@pytest.mark.emulated
@pytest.mark.parametrize("live", [1, 2])
def test_no_job_reaches_a_dead_core(monkeypatch, live):
    monkeypatch.setenv("NPU_LIVE_CORES", str(live))
    assert rz.board_facts().cores == live
    with driver.trace() as events:
        for cores in (None, "all", live - 1):
            with rz.Session(models.path("stride_i8"), backend="rknn", cores=cores) as session:
                session.invoke()
        with rz.Matmul(np.eye(32, dtype=np.int8), rows=1, backend="rknn") as product:
            product(np.arange(32))
    jobs = [event for event in events if event.kind == "submit"]
    assert len(jobs) >= 4
    assert {job.errno for job in jobs} == {0}
