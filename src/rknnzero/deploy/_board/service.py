"""The application's systemd service. One run of it, from a start to its end, is known by systemd's invocation id."""

from __future__ import annotations

import os
import time
from typing import Any

from .system import install, run
from .wire import Refusal

_PROPERTIES = "ActiveState,SubState,InvocationID,NRestarts,ActiveEnterTimestampMonotonic"


def _show(unit: str) -> dict[str, str]:
    lines = run("systemctl", "show", f"--property={_PROPERTIES}", unit).splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def describe(unit: str) -> dict[str, Any]:
    try:
        shown = _show(unit)
    except Refusal as error:
        return {"problem": str(error)}
    entered = int(shown["ActiveEnterTimestampMonotonic"]) / 1e6  # a board's date may be wrong, but not its uptime
    return {
        "problem": None,
        "active": shown["ActiveState"],
        "waits_to_restart": shown["SubState"].startswith("auto-restart"),
        "restarts": int(shown["NRestarts"]),
        "uptime": time.monotonic() - entered if shown["ActiveState"] == "active" else None,
    }


def has_ended(unit: str, invocation: str) -> bool:
    shown = _show(unit)
    return (shown["ActiveState"], shown["InvocationID"]) != ("active", invocation)


def restart(path: str, text: str, settle: float) -> dict[str, Any]:
    """Its answer's `problem` is None if the new run is still going after `settle` seconds."""
    unit, invocation = os.path.basename(path), None
    try:
        install(path, text)
        run("systemctl", "daemon-reload")
        run("systemctl", "enable", unit)
        run("systemctl", "restart", unit)
        invocation = _show(unit)["InvocationID"]
        run("systemctl", "reset-failed", unit)  # a restart that interrupts a crash loop keeps the loop's count
        time.sleep(settle)
        problem = f"it ended within {settle:g} s" if has_ended(unit, invocation) else None
    except (Refusal, OSError) as error:
        problem = str(error)
    return {"problem": problem, "invocation": invocation}
