"""`rknnzero doctor` on made-up systems, on the mock and on the real runtime."""

import errno
import functools
import json
import os
import shutil
import struct
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import rknnzero as rz
import rknnzero_sys
from rknnzero import vision
from rknnzero._board import linux
from rknnzero.cli import main
from support import models

MODEL = models.path("cpu_only_image_i8")
CLOCK = "sys/class/devfreq/fdab0000.npu"
DRIVERS = "sys/bus/platform/drivers"
HEALTHY = {
    "proc/device-tree/compatible": "radxa,rock-5b\0rockchip,rk3588\0",
    f"{DRIVERS}/RKNPU/fdab0000.npu": "",
    "dev/rknpu": "908 1",  # the answers for its version and its IOMMU
    "dev/dma_heap/system": "",
    f"{CLOCK}/cur_freq": "1000000000\n",
    f"{CLOCK}/available_frequencies": "300000000 1000000000\n",
    f"{CLOCK}/governor": "rknpu_ondemand\n",
    "librknnrt.so": "librknnrt version: 2.3.2 (hash@time)",
}
ABSENT, FORBIDDEN = None, "forbidden"
NO_DRIVER = {"dev/rknpu": ABSENT, f"{DRIVERS}/RKNPU/fdab0000.npu": ABSENT}


@pytest.fixture
def doctor(capsys, monkeypatch):
    monkeypatch.delenv("RKNNZERO_BACKEND", raising=False)

    def doctor(*arguments):
        code = main(["doctor", *map(str, arguments), "--json"])
        report = json.loads(capsys.readouterr().out)
        checks = {check["name"]: SimpleNamespace(**check) for check in report["checks"]}
        assert all(check.finding and check.fix for check in checks.values() if check.status in ("warn", "fail"))
        assert code == (not report["ok"]) == any(check.status == "fail" for check in checks.values())
        return checks

    return doctor


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Makes doctor see a healthy RK3588, but for the given files."""

    def refusing(real_open):
        def guarded_open(path, *arguments, **options):
            if str(path) in forbidden:
                raise OSError(errno.EACCES, "Permission denied")  # a mode would not stop root
            return real_open(path, *arguments, **options)

        return guarded_open

    def ioctl(fd, number, argument):
        (action, _), (version, iommu) = struct.unpack("=II", argument), os.pread(fd, 32, 0).split()
        return struct.pack("=II", action, int({1: version, 18: iommu}[action]))

    def system(changes, machine="aarch64"):
        for name, content in {**HEALTHY, **changes}.items():
            if content is not ABSENT:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(content)
            if content == FORBIDDEN:
                forbidden.add(str(tmp_path / name))
        library = tmp_path / "librknnrt.so"
        if library.exists():
            monkeypatch.setattr(rknnzero_sys, "load", lambda: SimpleNamespace(path=str(library)))
        else:
            monkeypatch.setenv("RKNNZERO_LIBRARY", str(library))
        monkeypatch.setattr(rz, "board_facts", functools.partial(rz.board_facts, tmp_path))
        monkeypatch.setattr(vision, "rga_facts", lambda: vision.RgaFacts("1.3.3", ("RGA3",), False, None))
        monkeypatch.setattr(linux, "fcntl", SimpleNamespace(ioctl=ioctl))
        monkeypatch.setattr(linux, "open", refusing(open), raising=False)
        monkeypatch.setattr(os, "open", refusing(os.open))
        monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(machine=machine))
        monkeypatch.setattr(sys, "platform", "linux")

    forbidden = set()
    monkeypatch.delenv("RKNNZERO_LIBRARY", raising=False)
    return system


@pytest.fixture
def laptop(system):
    pytest.importorskip("onnxruntime")
    system({**NO_DRIVER, "proc/device-tree/compatible": ABSENT}, "x86_64")


def complaints(checks):
    return {name: check.status for name, check in checks.items() if check.status in ("warn", "fail")}


def test_a_healthy_board(doctor, system):
    system({})
    checks = doctor()
    assert checks.pop("decoder").status == "info"  # without pyav-rkmpp the CPU decodes
    assert {check.status for check in checks.values()} == {"ok"}
    assert [checks[name].finding for name in ("soc", "driver", "heaps", "iommu", "clock")] == [
        "rk3588, with 3 NPU cores",
        "rknpu 0.9.8",
        "system",
        "on",
        "1000 of 1000 MHz, governor rknpu_ondemand",
    ]
    assert checks["runtime"].finding.startswith("librknnrt 2.3.2 at ")


@pytest.mark.parametrize(
    ("changes", "name", "status", "finding", "fix"),
    [
        (NO_DRIVER, "driver", "fail", "no rknpu device", "Boot a kernel"),
        ({**NO_DRIVER, f"{DRIVERS}/rocket/fdab0000.npu": ""}, "driver", "fail", "`rocket`", "vendor kernel"),
        ({"dev/rknpu": "802 1"}, "driver", "warn", "rknpu 0.8.2", "kernel"),
        ({"dev/rknpu": ABSENT, ".dockerenv": ""}, "device", "fail", "is running", "--device /dev/dri"),
        ({"dev/rknpu": FORBIDDEN}, "device", "fail", "Permission to open", "group"),
        ({"proc/device-tree/compatible": ABSENT, ".dockerenv": ""}, "soc", "warn", "on trust", "systempaths"),
        ({"librknnrt.so": ABSENT}, "runtime", "fail", "does not exist", "rknn-toolkit2 repository"),
        ({"librknnrt.so": "librknnrt version: 1.4.0"}, "runtime", "warn", "1.4.0", "newer librknnrt.so"),
        ({"dev/dma_heap/system": ABSENT}, "heaps", "warn", "there is no", "CONFIG_DMABUF_HEAPS_SYSTEM"),
        ({"dev/dma_heap/system": ABSENT, ".dockerenv": ""}, "heaps", "warn", "there is no", "--device /dev/dma_heap"),
        ({"dev/dma_heap/system": FORBIDDEN}, "heaps", "warn", "may be opened", "udev rule"),
        ({"dev/rknpu": "908 0"}, "iommu", "warn", "off", "device tree"),
        ({f"{CLOCK}/cur_freq": "300000000", f"{CLOCK}/governor": "powersave"}, "clock", "warn", "300 of", "tee"),
        ({f"{CLOCK}/cur_freq": "300000000", f"{CLOCK}/governor": "performance"}, "clock", "warn", "300 of", "cool"),
    ],
)
def test_each_situation_gets_one_complaint_and_its_fix(doctor, system, changes, name, status, finding, fix):
    system(changes)
    checks = doctor()
    assert complaints(checks) == {name: status}
    assert finding in checks[name].finding
    assert fix in checks[name].fix


def test_an_arm_machine_that_is_no_rockchip_is_pointed_to_the_mock(doctor, system):
    system({**NO_DRIVER, "proc/device-tree/compatible": "raspberrypi,5-model-b\0", "librknnrt.so": ABSENT})
    checks = doctor(MODEL)
    assert complaints(checks) == {"soc": "warn", "driver": "fail", "runtime": "fail"}
    assert "RKNNZERO_BACKEND=mock" in checks["soc"].fix
    assert checks["load"].finding.startswith("not tried")


@pytest.mark.parametrize(("value", "expected"), [("mock", ("npu", "warn")), ("npu", ("backend", "fail"))])
def test_a_forgotten_or_misspelt_backend_variable(doctor, system, monkeypatch, value, expected):
    system({})
    monkeypatch.setenv("RKNNZERO_BACKEND", value)
    assert expected in complaints(doctor()).items()


def test_a_laptop_has_no_npu_and_a_ready_mock(laptop, capsys, monkeypatch):
    monkeypatch.delenv("RKNNZERO_BACKEND", raising=False)
    assert main(["doctor", MODEL]) == 0
    text = capsys.readouterr().out
    assert "there is no NPU here" in text
    assert "ran on random inputs, on the mock" in text
    assert text.endswith("The mock is ready.\n")


def test_a_model_that_the_mock_has_no_numbers_for(doctor, laptop, tmp_path):
    checks = doctor(shutil.copy(MODEL, tmp_path / "alone.rknn"))
    assert complaints(checks) == {"run": "fail"}
    assert "onnx" in checks["run"].fix.lower()


def test_a_model_that_the_mock_replays_is_tried_on_its_recording(doctor, laptop, tmp_path):
    model = shutil.copy(MODEL, tmp_path / "recorded.rknn")
    with rz.Session(MODEL, backend="mock") as session:
        halves = {tensor.name: np.full(tensor.shape, 0.5, np.float32) for tensor in session.inputs}
    rz.record(MODEL, [halves], tmp_path / "recorded.rknnrec", backend="mock", input_dtypes="float32")
    checks = doctor(model)
    assert not complaints(checks)
    assert "replayed a run of recorded.rknnrec" in checks["run"].finding


def test_a_file_that_is_no_model_is_named_in_plain_text(laptop, tmp_path, capsys):
    file = tmp_path / "[red]\x1b[2J.rknn"
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert main(["doctor", str(file)]) == 1
    text = capsys.readouterr().out
    assert "[red]" in text
    assert "\x1b" not in text
    assert "Fix: Fetch the model with `git lfs pull`" in text


@pytest.mark.parametrize(
    ("ending", "timeout", "finding"),
    [
        ("os.abort()", 60, "crashed (Abort"),
        ("os.kill(os.getpid(), 9)", 60, "lack of memory"),
        ("os._exit(0)", 60, "exited with code 0"),
        ("time.sleep(60)", 3, "no answer within 3 s"),
    ],
)
def test_a_child_that_dies_or_hangs_becomes_a_diagnosis(
    doctor, laptop, tmp_path, monkeypatch, ending, timeout, finding
):
    (tmp_path / "onnxruntime.py").write_text(f"import os, time\nos.write(2, b'last words \\xff\\n')\n{ending}")
    monkeypatch.syspath_prepend(tmp_path)
    (failed,) = (check for check in doctor(MODEL, "--timeout", timeout).values() if check.status == "fail")
    assert finding in failed.finding
    assert failed.log == ["last words \ufffd"] or "sleep" in ending  # a busy machine may not get that far in time


@pytest.mark.parametrize("timeout", ["0", "nan"])
def test_a_timeout_must_be_positive(timeout):
    assert main(["doctor", "--timeout", timeout]) == 2


@pytest.mark.emulated
def test_the_emulated_board_runs_a_model(doctor):
    checks = doctor(MODEL)
    assert [
        checks[name].status for name in ("soc", "driver", "device", "runtime", "heaps", "load", "run", "paths")
    ] == ["ok"] * 8


@pytest.mark.emulated
def test_a_failing_job_shows_the_runtimes_own_words(doctor, monkeypatch):
    monkeypatch.setenv("NPU_JOB_ERRNO", str(errno.ETIMEDOUT))
    run = doctor(models.path("stride_i8"))["run"]
    assert run.status == "fail"
    assert "dmesg" in run.fix
    assert any("failed to submit" in line for line in run.log)


@pytest.mark.emulated
def test_a_model_that_aborts_the_runtime(doctor, tmp_path):
    # Damage that only the runtime can see: it no longer knows an operator.
    (tmp_path / "damaged.rknn").write_bytes(Path(MODEL).read_bytes().replace(b"Conv", b"Cxnv"))
    load = doctor(tmp_path / "damaged.rknn")["load"]
    assert "crashed" in load.finding
    assert load.log
