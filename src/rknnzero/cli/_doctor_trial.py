"""One trial of a model. It is made in a child process, because the runtime may abort or hang."""

from __future__ import annotations

import json
import os
import re
import signal
import tempfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from . import _doctor_child
from ._child import run_in_child
from ._doctor_checks import FAIL, OK, Check, failure

COPY_AGAIN = "Copy the file again and compare checksums"
_LOG_LINES, _LOG_BYTES = 12, 8192
# What runtimes print about an operator that they lack, or lack for a type.
_LACKING = re.compile(
    r"unsupport(?:ed)? cpu (?:op: *)?(\w+)|unsupport(?:ed)? (\w+) op\b|unsupported \w+ dtype for (\w+)", re.IGNORECASE
)


class Trial(NamedTuple):
    checks: list[Check]
    copying: bool | None  # None if the model did not load
    outputs: dict[str, list[Any]]  # by name, then by run
    steps: dict[str, float]  # each output's step of quantisation, or 0
    blames_the_model: bool  # then no other setting would help
    unsupported: bool

    @property
    def passed(self) -> bool:
        return self.checks[-1].status == OK


def try_model(path: str, backend: str, timeout: float, **options: object) -> Trial:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        reports, results = Path(folder, _doctor_child.STAGES), Path(folder, _doctor_child.OUTPUTS)
        reports.touch()
        code = run_in_child(_doctor_child.main, [path, backend, json.dumps(options), folder], output, timeout)
        stages = [json.loads(line) for line in reports.read_bytes().splitlines(True) if line.endswith(b"\n")]
        log = _tail(output)
        checks = [_verdict(stage, backend) for stage in stages]
        if (code != 0 or len(checks) < 2) and all(check.status == OK for check in checks):
            checks.append(_death(("load", "run", "close")[len(checks)], code, timeout))
        arrays = []
        if checks[-1].status == OK:
            with np.load(results) as stored:
                arrays = [stored[f"arr_{number}"] for number in range(len(stored))]

    lacking = _LACKING.search("\n".join(log)) if checks[-1].status == FAIL else None
    if lacking:
        checks[-1] = _lacks(checks[-1], next(filter(None, lacking.groups())))
    if checks[-1].status == FAIL:
        checks[-1] = checks[-1]._replace(log=log)
    loaded = stages[0] if stages else {}
    steps = loaded.get("steps", {})
    outputs = {name: arrays[position :: len(steps)] for position, name in enumerate(steps)}
    unsupported = any(stage.get("unsupported") for stage in stages)
    return Trial(checks, loaded.get("copying"), outputs, steps, bool(lacking) or code is None, unsupported)


def _tail(output: IO[bytes]) -> tuple[str, ...]:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _LOG_BYTES))
    lines = output.read().decode(errors="replace").splitlines()
    return tuple(line for line in lines if line.strip())[-_LOG_LINES:]


def _verdict(stage: dict[str, Any], backend: str) -> Check:
    if "error" in stage:
        return failure(stage["name"], stage["error"], "Look for rknpu errors in dmesg")
    if backend == "mock":  # its times say nothing about a board
        return Check(stage["name"], OK, f"{stage['did']}, on the mock")
    return Check(stage["name"], OK, f"{stage['did']}, in {stage['seconds'] * 1000:.1f} ms")


def _lacks(check: Check, operator: str) -> Check:
    operator = operator[0].upper() + operator[1:]  # as ONNX spells it
    return check._replace(
        finding=f"this runtime cannot run the model's {operator} operator on the CPU: {check.finding}",
        fix=f"Update librknnrt to the version of the model's toolkit, or replace {operator} in the graph and recompile",
    )


def _death(stage: str, code: int | None, timeout: float) -> Check:
    if code is None:
        fix = "Raise --timeout for a large model. Otherwise look for rknpu errors in dmesg, and reboot if it shows any"
        return Check(stage, FAIL, f"no answer within {timeout:g} s", fix)
    if code == -signal.SIGKILL:
        fix = "Free some memory, or raise the container's limit. dmesg shows whether memory ran out"
        return Check(stage, FAIL, "the process was killed, usually for lack of memory", fix)
    if code < 0:
        fix = f"{COPY_AGAIN}. If they match, update librknnrt to the version of the model's toolkit"
        return Check(stage, FAIL, f"the process crashed ({signal.strsignal(-code)})", fix)
    fix = "If the lines above name a Python package, install it again. Otherwise update librknnrt"
    return Check(stage, FAIL, f"the process exited with code {code}", fix)
