"""`rknnzero doctor`: why a model does not run here, and what to do about it."""

import math
from typing import Annotated, Optional

import typer

import rknnzero as rz

from ._doctor_checks import FAIL, INFO, OK, WARN, Check, check_machine
from ._doctor_model import check_model
from ._doctor_rga import check_rga
from ._doctor_sources import check_sources
from ._output import ExitCode, JsonOption, plain, print_json, print_table, progress, say

_STYLES = {OK: "green", INFO: "dim", WARN: "bold yellow", FAIL: "bold red"}


def doctor(
    model: Annotated[Optional[str], typer.Argument(metavar="[MODEL]", help="A .rknn file to load and run.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for the model.")] = 120,
    as_json: JsonOption = False,
) -> None:
    """Check the board, the driver, the runtime and a model. Every failed check prints its fix."""
    if not 0 < timeout < math.inf:
        raise rz.InputError(f"--timeout takes a number of seconds above 0, not {timeout}")
    facts = rz.board_facts()
    checks = check_machine(facts)
    if facts.backend == "rknn" and facts.device:
        checks.append(check_rga())
    checks += check_sources(facts)
    if model is not None:
        with progress("Trying the model"):
            checks += check_model(model, facts, timeout, machine_works=not _count(checks, FAIL))
    failures = _count(checks, FAIL)
    if as_json:
        print_json({"ok": not failures, "backend": facts.backend, "checks": checks, "facts": facts})
    else:
        _print(checks, facts.backend)
    if failures:
        raise typer.Exit(ExitCode.FAILED)


def _count(checks: list[Check], status: str) -> int:
    return sum(check.status == status for check in checks)


def _print(checks: list[Check], backend: str) -> None:
    rows: list[tuple[object, ...]] = []
    for check in checks:
        rows.append((plain(check.status, _STYLES[check.status]), check.name, check.finding))
        rows += [("", "", plain(f"| {line}", "dim")) for line in check.log]
        if check.fix:
            rows.append(("", "", plain(f"Fix: {check.fix}", "bold")))
    print_table(("", "", ""), rows)
    say()
    if failures := _count(checks, FAIL):
        say(f"{failures} {'check' if failures == 1 else 'checks'} failed.", style=_STYLES[FAIL])
    else:
        say("The mock is ready." if backend == "mock" else "No check failed.", style=_STYLES[OK])
