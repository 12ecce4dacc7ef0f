"""The compiled test models and their reference data. scripts/make_models.py describes them."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parent.parent / "models"

# The only ones that compute on the emulated board, where NPU jobs do nothing.
CPU_ONLY = sorted(file.stem for file in FOLDER.glob("cpu_only_*.rknn") if "dynamic" not in file.stem)


def path(name):
    return str(FOLDER / f"{name}.rknn")


def case(name):
    """A model that once showed a fault. scripts/modelling/cases.py describes them."""
    return str(FOLDER.with_name("cases") / f"{name}.rknn")


def reference(name, prefix=""):
    """A model's stored inputs, and the outputs that the toolkit's simulator gave for them."""
    with np.load(FOLDER / f"{name}.npz") as stored:
        return tuple(
            [stored[key] for key in sorted(stored) if key.startswith(prefix + kind)] for kind in ("input_", "sim_")
        )


def assert_close(outputs, expected, tolerance=0.015):
    """Within a share of each reference's range."""
    assert [output.shape for output in outputs] == [array.shape for array in expected]
    for output, array in zip(outputs, expected):
        assert np.abs(1.0 * output - array).max() <= tolerance * np.ptp(1.0 * array)


def check(session, name, prefix=""):
    inputs, expected = reference(name, prefix)
    assert_close(session.run(*inputs), expected)
