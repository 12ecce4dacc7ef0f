"""`rknnzero selftest` passes on right numbers, and on nothing else."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from rknnzero.cli import _selftest
from rknnzero.cli._selftest import _asking, _network
from rknnzero.cli._selftest._questions import QUESTIONS
from support import models
from support.command import answer, refusal

OTHER_SOCS = sorted(set(_network.FAMILIES.values()) - {"rk3588"})


def in_this_process(function, arguments, log, timeout):
    function(*arguments)
    return 0


@pytest.fixture
def on_the_mock(monkeypatch):
    monkeypatch.setenv("RKNNZERO_BACKEND", "mock")
    monkeypatch.setattr(_asking, "run_in_child", in_this_process)


def verdicts(report):
    return {item["id"]: item["verdict"] for item in report["answers"]}


@pytest.mark.usefixtures("on_the_mock")
@pytest.mark.parametrize("soc", ["rk3588", *(pytest.param(soc, marks=pytest.mark.slow) for soc in OTHER_SOCS)])
def test_right_numbers_pass_on_every_soc(soc, tmp_path):
    report = answer("selftest", "--soc", soc, "--out", tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text()) == report
    assert report["machine"]["backend"] == "mock"
    others = {key: verdict for key, verdict in verdicts(report).items() if verdict != "right"}
    absent = dict.fromkeys(("physical", "rga_pixels", "rga_frames", "traits"), "not available")
    assert others == {**absent, "native_rows": "noted", "load_and_close": "noted"}
    assert "--force" in refusal("selftest", "--out", tmp_path / "report.json")


@pytest.mark.parametrize("fault", [lambda y: np.roll(y, 1, axis=3), lambda y: y[:, ::-1], lambda y: y * np.nan])
def test_a_misplaced_row_or_channel_is_wrong(fault):
    image = _network.Bench("rk3588", "rknn", "").image()
    right = _network.convolve(image.transpose(0, 3, 1, 2) / 255)
    _network.check(right, image)
    with pytest.raises(_network.WrongNumbersError):
        _network.check(fault(right), image)


def test_the_reference_convolves_as_onnx_does():
    onnxruntime = pytest.importorskip("onnxruntime")
    graph = onnxruntime.InferenceSession(str(models.FOLDER / "two_images_i8.onnx"))  # also one padded 3x3 convolution

    def linear(x):
        return graph.run(None, {"image": x})[0] - graph.run(None, {"image": 0 * x})[0]

    weights = np.empty_like(_network.WEIGHTS)
    for channel in range(3):
        impulse = np.zeros((2, 3, 6, 12), np.float32)
        impulse[0, channel, 1, 1] = 1
        weights[:, channel] = linear(impulse)[0, :, 2::-1, 2::-1]
    x = np.random.default_rng(0).random((2, 3, 6, 12), np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_network, "WEIGHTS", weights)
        np.testing.assert_allclose(_network.convolve(x), linear(x), atol=1e-5)


@pytest.mark.parametrize(("code", "verdict"), [(-11, "crashed"), (None, "hung")])
def test_a_crash_or_a_hang_is_an_answer(monkeypatch, code, verdict):
    monkeypatch.setenv("RKNNZERO_BACKEND", "mock")
    monkeypatch.setattr(_asking, "run_in_child", lambda *_: code)
    assert set(verdicts(answer("selftest", code=1)).values()) == {verdict}


@pytest.mark.emulated
def test_an_npu_that_computes_nothing_is_found_out(monkeypatch):
    monkeypatch.setattr(_selftest, "QUESTIONS", ["own_memory", "matmul", "native_rows", "skipped_flushes"])
    assert list(verdicts(answer("selftest", code=1)).values()) == ["wrong", "wrong", "noted", "not available"]


def test_the_manual_lists_every_question():
    page = (Path(__file__).resolve().parents[2] / "docs" / "status.md").read_text()
    assert re.findall(r"^\| `(\w+)` \| (.*) \|$", page, re.MULTILINE) == [(k, q.__doc__) for k, q in QUESTIONS.items()]
