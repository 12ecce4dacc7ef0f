"""Doctor's verdicts on a model."""

from __future__ import annotations

import functools
from typing import Callable

import rknnzero as rz

from ._doctor_checks import INFO, OK, UPDATE_RUNTIME, WARN, Check, failure, release
from ._doctor_paths import USE_COPYING, USE_ZERO_COPY, compare_paths
from ._doctor_trial import COPY_AGAIN, Trial, try_model


def check_model(path: str, facts: rz.BoardFacts, timeout: float, *, machine_works: bool) -> list[Check]:
    try:
        about = rz.describe(path)
    except rz.Error as error:
        return [failure("model", str(error), COPY_AGAIN)]
    checks = [Check("model", OK, f"compiled for {', '.join(about.platforms)} by toolkit {about.toolkit_version}")]
    runtime = facts.library_version if facts.backend == "rknn" else None
    if runtime and not runtime.endswith("or later") and release(runtime)[:2] < release(about.toolkit_version)[:2]:
        finding = f"runtime {runtime} is older than toolkit {about.toolkit_version}, so it may misread the model"
        checks.append(Check("versions", WARN, finding, UPDATE_RUNTIME))
    if not machine_works:
        return [*checks, Check("load", INFO, "not tried, because of the failures above")]
    return checks + _try(functools.partial(try_model, path, facts.backend, timeout))


def _try(attempt: Callable[..., Trial]) -> list[Check]:
    default = attempt()
    if default.passed:
        return [*default.checks, compare_paths(default, attempt)]
    *passed, failed = default.checks
    if not default.blames_the_model and attempt(copying=not default.copying).passed:
        failed = failed._replace(fix=f"{USE_ZERO_COPY if default.copying else USE_COPYING}: that path works")
    return [*passed, failed]
