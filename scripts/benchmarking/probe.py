"""What the parts share. `probe.py PART FUNCTION ARGUMENTS...` prints a function's result as JSON on its last line.

It imports no NumPy, because a part times that.
"""

import ctypes
import importlib
import json
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple, Optional

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
MODELS = ROOT / "tests" / "models"
WORK = ROOT / ".cache" / "benchmark"
LARGE_MODELS = ROOT / ".cache" / "benchmark-models"
EMULATED = hasattr(ctypes.CDLL(None), "npu_standin_requests")


class Target(NamedTuple):
    what: str
    measured: Optional[float]  # None if it could not be
    comparison: str  # "<=" or ">="
    limit: float


def ratio(top, bottom):
    return None if top is None or not bottom else top / bottom


def microseconds(work, repeats):
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats * 1e6


def interleaved(works, repeats, rounds=9):
    """The median CPU microseconds of each function in a dict. They take turns, so a busy machine hits all alike."""
    times = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            times[name].append(microseconds(work, repeats))
    return {name: statistics.median(values) for name, values in times.items()}


if __name__ == "__main__":
    function = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])
    print("\n" + json.dumps(function(*sys.argv[3:])), flush=True)
