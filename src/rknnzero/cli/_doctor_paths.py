"""Doctor's comparison of the zero-copy path with the copying one, which RKNNLite has proven on every board."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from ._doctor_checks import FAIL, INFO, OK, WARN, Check
from ._doctor_child import RUNS_PER_SHAPE
from ._doctor_trial import Trial

USE_COPYING = "Set RKNNZERO_COPYING=1, or pass copying=True"
USE_ZERO_COPY = "Leave RKNNZERO_COPYING unset, or pass copying=False"
_REPORT = "Please send the project the report of `rknnzero selftest`"
_FLOAT_TOLERANCE = 2e-3  # of the largest value: two steps of float16


def compare_paths(default: Trial, attempt: Callable[..., Trial]) -> Check:
    """`default` has passed. `attempt(**options)` makes another trial."""
    other = attempt(copying=not default.copying)
    bound, copied = (other, default) if default.copying else (default, other)
    # A fault of the zero-copy path does not harm a session that copies anyway.
    zero_copy_fault = WARN if default.copying else FAIL
    if not other.passed:
        failed = other.checks[-1]
        if default.copying:
            status = INFO if other.unsupported else zero_copy_fault
            return Check("paths", status, f"only the copying path works: {failed.finding}", USE_COPYING, failed.log)
        return Check("paths", FAIL, f"only the zero-copy path works: {failed.finding}", USE_ZERO_COPY, failed.log)
    name = _first_difference(bound, copied)
    if name is None:
        return Check("paths", OK, "the zero-copy and the copying path give the same outputs")
    finding = f"the zero-copy and the copying path differ in output {name!r}"
    if (flaw := _flaw(copied, name)) and not _flaw(bound, name):
        return Check("paths", FAIL, f"{finding}, and the copied one {flaw}", f"{USE_ZERO_COPY}. {_REPORT}")
    converted = attempt(copying=False, float_outputs=True)
    lighter = converted.passed and _first_difference(converted, copied) is None
    fix = f"{USE_COPYING}{'. float_outputs=True agrees with that too, and keeps the inputs zero-copy' * lighter}"
    return Check("paths", zero_copy_fault, finding, f"{fix}. {_REPORT}")


def _first_difference(one: Trial, other: Trial) -> str | None:
    for name, step in one.steps.items():
        if not all(_agree(ours, theirs, step) for ours, theirs in zip(one.outputs[name], other.outputs[name])):
            return name
    return None


def _flaw(trial: Trial, name: str) -> str | None:
    """What shows that an output is wrong without a reference. Each shape ran on inputs A, B and A."""
    runs, step = trial.outputs[name], trial.steps[name]
    first, second, again = (runs[start::RUNS_PER_SHAPE] for start in range(RUNS_PER_SHAPE))
    if not all(_agree(ours, theirs, step) for ours, theirs in zip(first, again)):
        return "changes from run to run"
    if all(np.array_equal(ours, theirs, equal_nan=True) for ours, theirs in zip(first, second)):
        return "ignores its inputs"
    return None


def _agree(one: Any, other: Any, step: float) -> bool:
    if one.dtype.kind != "f":
        return bool(np.array_equal(one, other))
    tolerance = 1.5 * step or _FLOAT_TOLERANCE * np.abs(one[np.isfinite(one)]).max(initial=0)
    return bool(np.allclose(one, other, rtol=0, atol=tolerance, equal_nan=True))
