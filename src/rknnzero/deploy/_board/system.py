"""The service and the udev rule. Installing them is all that needs root."""

from __future__ import annotations

import os
import subprocess
import time
from typing import Any

from .facts import SYSTEM, read
from .layout import write_durably
from .wire import Refusal


def _run(*command: str) -> str:
    environment = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=environment, timeout=240
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refusal(f"{command[0]} could not be run: {error}") from None
    if result.returncode:
        raise Refusal(f"`{' '.join(command)}` failed: {result.stderr.strip()[-500:]}")
    return result.stdout


def _install(path: str, text: str) -> None:
    if read(path) != text.encode():
        (SYSTEM / path).parent.mkdir(parents=True, exist_ok=True)
        write_durably(SYSTEM / path, text)


def _show(path: str) -> dict[str, str]:
    lines = _run("systemctl", "show", "--property=ActiveState,MainPID", os.path.basename(path)).splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def service_state(path: str) -> str:
    try:
        return _show(path).get("ActiveState", "unknown")
    except Refusal:
        return "unknown"


def restart(path: str, text: str, settle: float) -> dict[str, Any]:
    """Its answer's `problem` is None if the same process is still running after `settle` seconds."""
    unit = os.path.basename(path)
    try:
        _install(path, text)
        _run("systemctl", "daemon-reload")
        _run("systemctl", "enable", unit)
        _run("systemctl", "restart", unit)
        started = _show(path)
        time.sleep(settle)
        settled = _show(path)
    except (Refusal, OSError) as error:
        return {"problem": str(error)}
    if settled != started or settled.get("ActiveState") != "active":
        return {"problem": f"it ended within {settle:g} s (see journalctl -u '{unit}')"}
    return {"problem": None}


def open_devices(path: str, text: str, group: str, user: str) -> dict[str, Any]:
    _run("groupadd", "--force", "--system", group)
    _run("usermod", "--append", "--groups", group, "--", user)
    _install(path, text)
    _run("udevadm", "control", "--reload")
    _run("udevadm", "trigger", *(f"--subsystem-match={name}" for name in ("drm", "dma_heap", "video4linux", "media")))
    _run("udevadm", "trigger", *(f"--sysname-match={name}" for name in ("rknpu", "rga", "mpp_service")))
    _run("udevadm", "settle")
    return {}
