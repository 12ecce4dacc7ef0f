"""`rknnzero verify` passes what is right, and fails what is not."""

import importlib.util
import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from rknnzero.cli._comparison import compare, worst
from support import models, vendor
from support.command import answer, on_both, refusal, rknnzero

IMAGE = models.path("cpu_only_image_i8")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RKNNZERO_BACKEND", "mock")


def inputs_of(name, prefix=""):
    np.savez("in.npz", *models.reference(name, prefix)[0])
    return "in.npz"


@pytest.mark.parametrize(
    ("output", "reference", "figures", "passes"),
    [
        ([3, 4], [4, 3], (0.96, 1, 1), False),
        ([0, 0], [0, 0], (1, 0, 1), True),
        ([0, 0], [0, 2], (0, 2, 0), False),
        ([0, 2], [0, 0], (0, 2, math.inf), False),
        ([6, 8], [3, 4], (1, 4, 2), False),
        ([-math.inf, 1.01], [-math.inf, 1], (1, 0.01, 1.01), True),
        ([math.inf, 1], [5, 1], (math.nan,) * 3, False),
        ([math.nan, 1], [math.nan, 1], (math.nan,) * 3, False),
    ],
)
def test_figures(output, reference, figures, passes):
    perfect = compare(np.ones(2), np.ones(2))
    comparison = worst([perfect, compare(np.array(output), np.array(reference)), perfect])
    assert tuple(comparison) == pytest.approx(figures, nan_ok=True)
    assert comparison.passes(0.99, math.inf) == passes


@pytest.mark.parametrize("name", ["two_in_two_out_i8", "cpu_only_batch_i8", "tokens_fp16", "cpu_only_mask_fp16"])
def test_the_mock_against_its_own_graph_passes_and_says_that_it_proves_little(name):
    result = answer("verify", models.path(name), inputs_of(name))
    assert all(output["cosine"] > 0.999 for output in result["outputs"])
    (note,) = result["notes"]
    assert "proves little" in note


def test_thresholds_and_noise():
    assert "noise" in answer("verify", IMAGE)["notes"][0]
    assert not answer("verify", IMAGE, "--min-cosine", 1, code=1)["passed"]
    result = rknnzero("verify", IMAGE, "--max-error", 1e-6)
    assert result.code == 1
    assert "differs" in result.out
    assert "from 0 to 1" in refusal("verify", IMAGE, "--min-cosine", "nan")


def test_a_wrong_reference_is_refused():
    assert "does not match" in refusal("verify", IMAGE, "--against", models.FOLDER / "gray_fp16.onnx")
    assert "no file" in refusal("verify", IMAGE, "--against", "missing.onnx")
    rz.record(models.path("gray_fp16"), [np.zeros((28, 28))], "other.rknnrec")
    assert "another model" in refusal("verify", IMAGE, "--against", "other.rknnrec")


@on_both
def test_against_a_recording(on):
    answer("record", IMAGE, inputs_of("cpu_only_image_i8"), "--save", "good.rknnrec", "--backend", on)
    (output,) = answer("verify", IMAGE, "--against", "good.rknnrec", "--backend", on)["outputs"]
    assert (output["cosine"], output["max_error"]) == (1, 0)
    assert "its own inputs" in refusal("verify", IMAGE, "in.npz", "--against", "good.rknnrec")

    wrong = rz.mock.MockRuntime()
    wrong.add_model(IMAGE, function=lambda image: np.ones((1, 5, 6, 10)))
    rz.record(IMAGE, models.reference("cpu_only_image_i8")[0], "bad.rknnrec", backend=wrong)
    result = answer("verify", IMAGE, "--against", "bad.rknnrec", "--backend", on, code=1)
    assert result["outputs"][0]["cosine"] < 0.99
    assert "made on the mock" in result["notes"][0]
    assert sum("one value throughout 'y'" in note for note in result["notes"]) == 1


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("name", "prefix"), [("cpu_only_image_i8", ""), ("cpu_only_mask_fp16", ""), ("cpu_only_dynamic_fp16", "shape1_")]
)
def test_against_the_vendors_rknnlite(name, prefix):
    vendor.require()
    loaded = "rknnlite" in sys.modules
    result = answer("verify", models.path(name), inputs_of(name, prefix), "--against", "rknnlite", "--backend", "rknn")
    assert all(output["max_error"] < 1e-6 for output in result["outputs"])
    assert result["notes"] == []
    assert ("rknnlite" in sys.modules) == loaded


def test_an_rknnlite_that_is_missing_or_dies_is_reported(tmp_path, monkeypatch):
    if not importlib.util.find_spec("rknnlite"):
        assert "pip install rknn-toolkit-lite2" in refusal("verify", IMAGE, "--against", "rknnlite", code=3)
    Path("rknnlite").mkdir()
    Path("rknnlite/__init__.py").write_text("import os; print('last words', flush=True); os.kill(os.getpid(), 9)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    message = refusal("verify", IMAGE, "--against", "rknnlite", code=3)
    assert "killed by signal 9" in message
    assert "last words" in message


def test_without_a_graph_it_says_what_to_give():
    shutil.copy(IMAGE, "m.rknn")
    assert "Give --against" in refusal("verify", "m.rknn")
