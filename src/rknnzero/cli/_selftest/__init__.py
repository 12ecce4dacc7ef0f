"""`rknnzero selftest`: what only a board can tell about the library, as a report to send in."""

import json
import os
from pathlib import Path
from typing import Annotated, Optional

import typer

import rknnzero as rz

from .._files import new_file
from .._output import JSON_VERSION, ExitCode, JsonOption, plain, print_json, print_table, progress, say, warn
from ._asking import ask
from ._network import FAMILIES
from ._questions import QUESTIONS

_STYLES = {"right": "green", "noted": "", "not available": "dim"}


def selftest(
    out: Annotated[Optional[Path], typer.Option(help="Also write the report to this JSON file.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace that file if it exists.")] = False,
    soc: Annotated[Optional[str], typer.Option(help="The SoC, where it cannot be detected.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run built-in models through every path of the library, and check the NPU's numbers."""
    facts = rz.board_facts()
    on_mock = facts.backend == "mock"
    if not on_mock and (problem := facts.library_problem or facts.device_problem):
        raise rz.DeviceError(f"{problem}\nRun `rknnzero doctor` for the whole picture")
    soc = soc or facts.soc or ("rk3588" if on_mock else None)
    if soc not in FAMILIES:
        raise rz.InputError(f"the SoC is {soc or 'unknown'}. Give --soc with one of {', '.join(FAMILIES)}")
    if on_mock:
        warn("the mock is answering, so this says nothing about any board")

    def make_report() -> dict[str, object]:
        with progress("Asking the NPU", len(QUESTIONS)) as advance:
            for key in QUESTIONS:
                answers.append(ask(key, soc, facts.backend))
                advance()
        # The library's path is left out, because it can hold the user's name.
        known = {name: value for name, value in facts._asdict().items() if name != "library"}
        machine = {**known, "clock": facts.clock and facts.clock._asdict(), "kernel": os.uname().release}
        return {"version": JSON_VERSION, "rknnzero": rz.__version__, "machine": machine, "answers": answers}

    answers: list[dict[str, str]] = []
    if out is None:
        report = make_report()
    else:
        with new_file(out, force, ()) as draft:
            report = make_report()
            draft.write_text(json.dumps(report, indent=2) + "\n")
    if as_json:
        print_json(report)
    else:
        rows = [
            (plain(a["verdict"], _STYLES.get(a["verdict"], "bold red")), a["question"], a["detail"]) for a in answers
        ]
        print_table(("", "", ""), rows)
        say()
        say(f"Please send {out} to the project." if out else "Add --out report.json for a file to send to the project.")
    if any(answer["verdict"] not in _STYLES for answer in answers):
        raise typer.Exit(ExitCode.FAILED)
