"""Run a release's samples on the real runtime, and compare the outputs."""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import rknnzero as rz


def _run(release: Path, sample: dict[str, Any]) -> tuple[float, str]:
    """The largest error, and the runtime's version."""
    key, tolerance = sample["key"], sample["tolerance"]
    inputs = [np.load(release / name, allow_pickle=False) for name in sample["inputs"]]
    expected = [np.load(release / name, allow_pickle=False) for name in sample["outputs"]]
    try:
        with rz.Session(release / sample["model"], backend="rknn", input_dtypes=sample["input_dtypes"]) as session:
            outputs, version = list(session.run(*inputs)), session.versions.runtime
    except rz.Error as error:
        sys.exit(f"{key}: {error}")
    if len(outputs) != len(expected):
        sys.exit(f"{key}: the model has {len(outputs)} outputs, and the sample lists {len(expected)}")
    largest = 0.0
    for position, (got, wanted) in enumerate(zip(outputs, expected), 1):
        if np.squeeze(got).shape != np.squeeze(wanted).shape:
            sys.exit(f"{key}: output {position} has shape {got.shape}, and the sample expects {wanted.shape}")
        got, wanted = got.ravel().astype(np.float64), wanted.ravel().astype(np.float64)
        differs = got != wanted  # equal infinities have no difference to take
        error_size = float(np.abs(got[differs] - wanted[differs]).max(initial=0))
        if not error_size <= tolerance:  # so written that NaN fails
            sys.exit(f"{key}: output {position} is off by up to {error_size:.4g}, and the tolerance is {tolerance:g}")
        largest = max(largest, error_size)
    return largest, version


def main() -> None:
    release = Path(__file__).parent
    settings = json.loads((release / "settings.json").read_bytes())
    for module in settings["imports"]:
        try:
            importlib.import_module(module)
        except ImportError as error:
            sys.exit(f"the application needs {module}, which cannot be imported on this board: {error}")
    results = [_run(release, sample) for sample in settings["samples"]]
    largest, version = max(results)
    print(f"\nsmoke test passed on librknnrt {version.partition(' ')[0]}, largest error {largest:.3g}")


if __name__ == "__main__":
    main()
