"""What `doctor` and `selftest` say of RGA."""

import numpy as np
import pytest

from rknnzero.cli import _selftest
from rknnzero.cli._doctor_rga import check_rga
from rknnzero.cli._selftest import _network, _rga
from rknnzero.vision._rga import device, engine, task
from support.command import answer


def forget():
    """The device, and the requests that were worked out from tables which a test may change."""
    device._by_process.clear()
    task.encode.cache_clear()
    engine._job.cache_clear()


@pytest.fixture(autouse=True)
def fresh_device():
    forget()
    yield
    forget()


@pytest.fixture
def bench(tmp_path):
    return _network.Bench("rk3588", "rknn", str(tmp_path))


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("switch", "value", "status", "finding", "fix"),
    [
        ("NPU_RGA_SOC", "rk3588", "ok", "driver 1.3.3, with RGA3, RGA3, RGA2", None),
        ("NPU_RGA_SOC", "rk3568", "info", "first 4 GiB", "below_4gib=True"),
        ("NPU_RGA", "hidden", "warn", "there is no /dev/rga, so the CPU", "--device /dev/rga"),
        ("NPU_RGA", "denied", "warn", "may not open", "Join its group"),
        ("NPU_RGA", "old", "warn", "older than", "Update the kernel"),
    ],
)
def test_doctor(switch, value, status, finding, fix, monkeypatch):
    monkeypatch.setenv(switch, value)
    check = check_rga()
    assert check.status == status
    assert finding in check.finding
    assert fix in check.fix if fix else not check.fix


@pytest.mark.emulated
@pytest.mark.parametrize("soc", ["rk3588", "rk3568"])
def test_selftest_passes_the_same_picture(bench, soc, monkeypatch):
    pytest.importorskip("cv2")
    monkeypatch.setenv("NPU_RGA_SOC", soc)
    assert "they differ by up to" in _rga.rga_pixels(bench)


@pytest.mark.emulated
def test_selftest_finds_a_wrong_colour_space_and_an_idle_engine(bench, monkeypatch):
    pytest.importorskip("cv2")
    with monkeypatch.context() as patch:
        patch.setitem(task.TO_RGB, ("bt709", False), 1)
        with pytest.raises(_network.WrongNumbersError, match="bt709"):
            _rga.rga_pixels(bench)
    forget()
    monkeypatch.setenv("NPU_RGA_NO_DRAWING", "1")
    with pytest.raises(_network.WrongNumbersError):
        _rga.rga_pixels(bench)


@pytest.mark.emulated
def test_selftest_expects_of_the_npu_what_rga_wrote(bench, monkeypatch):
    """The emulated NPU computes nothing, so its input is compared instead."""
    sessions, seen, load = [], [], bench.session
    monkeypatch.setattr(bench, "session", lambda *a, **k: sessions.append(load(*a, **k)) or sessions[0])
    monkeypatch.setattr(_network, "check", lambda *_: None)
    monkeypatch.setattr(_rga, "_FRAMES", 9)
    monkeypatch.setattr(_rga, "check", lambda _, image: seen.append((sessions[0].inputs[0].numpy() == image).all()))
    _rga.rga_frames(bench)
    assert seen == [True] * 9


def test_selftest_allows_for_rga3s_late_filter_and_no_more():
    random = np.random.default_rng(0)
    frame = random.integers(0, 256, (3, 6, 3)).repeat(48, 0).repeat(48, 1)
    by_cpu = frame[1::3, 1::3].astype(float)
    late = np.pad(frame, [(0, 1), (0, 1), (0, 0)], "edge")[1:, 1:].reshape(48, 3, 96, 3, 3).mean((1, 3))
    assert 0 < _rga.compare(late, by_cpu, "") < _rga.MEAN_TOLERANCE
    for wrong in (np.roll(by_cpu, 4, 1), by_cpu[::-1], by_cpu[..., ::-1], by_cpu + 5):
        with pytest.raises(_network.WrongNumbersError):
            _rga.compare(wrong, by_cpu, "")


@pytest.mark.emulated
def test_both_commands_ask(monkeypatch):
    pytest.importorskip("cv2")
    monkeypatch.setattr(_selftest, "QUESTIONS", ["rga_pixels"])
    assert [item["verdict"] for item in answer("selftest")["answers"]] == ["noted"]
    monkeypatch.setenv("NPU_RGA", "denied")
    assert [item["verdict"] for item in answer("selftest")["answers"]] == ["not available"]
    assert {check["name"]: check["status"] for check in answer("doctor")["checks"]}["rga"] == "warn"
