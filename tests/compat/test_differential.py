"""The same calls through the vendor's RKNNLite and the drop-in, on the real runtime."""

import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rknnzero.compat import RKNNLite
from support import models, vendor

pytestmark = pytest.mark.emulated

CALLS = str(Path(__file__).with_name("calls.py"))

# Each intended difference: its reason, and what the drop-in returns, given the vendor's results for all the calls.
DIFFERENCES = {
    "not a model": ("the vendor fails only at init_runtime", lambda _: -1),
    "image: tuple": ("the vendor refuses it", lambda theirs: theirs["image: uint8"]),
    "image: no batch axis": ("the vendor refuses it", lambda theirs: theirs["image: uint8"]),
    "image: float64": ("the vendor refuses it", lambda theirs: theirs["image: uint8"]),
    "image: int32": ("the vendor ignores the input", lambda theirs: theirs["image: uint8"]),
    "image: undeclared nchw": ("the vendor reads it as NHWC", lambda theirs: theirs["image: uint8"]),
    "image: nchw passed through": (
        "the vendor makes it NHWC, whatever the NPU's order is",
        lambda theirs: theirs["image: pass through"],
    ),
    "image: batch": (
        "the vendor answers for the first image alone",
        lambda theirs: [np.concatenate(theirs["image: uint8"] + theirs["image: view"])],
    ),
    "image: too large": ("the vendor runs on the first bytes", lambda _: None),
    "image: reshaped": ("the vendor runs on scrambled rows", lambda _: None),
    "image: zero point": ("the vendor reads it as unsigned", lambda theirs: theirs["image: zero point"] - 2**32),
    "flat: int8": ("the vendor ignores the input", lambda theirs: theirs["flat: int8 passed through"]),
    "mask: bool": (
        "the vendor ignores the mask",
        lambda _: [array.astype(np.float32) for array in models.reference("cpu_only_mask_fp16")[1]],
    ),
}


def same(a, b):
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        # Dequantising may round the last bit differently.
        return (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, rtol=1e-6, atol=0)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    return type(a) is type(b) and a == b


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    vendor.require()
    file = tmp_path_factory.mktemp("vendor") / "results.pickle"
    # In its own process, because importing it breaks `logging`.
    done = subprocess.run([sys.executable, CALLS, file], capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return pickle.loads(file.read_bytes()), runpy.run_path(CALLS)["results"](RKNNLite)


def test_every_other_call_gives_the_same_result(results):
    theirs, ours = results
    assert ours.keys() == theirs.keys()
    models.assert_close(theirs["image: uint8"], models.reference("cpu_only_image_i8")[1])
    differing = [call for call in theirs if call not in DIFFERENCES and not same(theirs[call], ours[call])]
    assert not differing, [(theirs[call], ours[call]) for call in differing]


@pytest.mark.parametrize("call", DIFFERENCES)
def test_an_intended_difference(results, call):
    theirs, ours = results
    reason, expected = DIFFERENCES[call]
    assert same(ours[call], expected(theirs))
    assert not same(theirs[call], ours[call]), f"no longer true: {reason}"
