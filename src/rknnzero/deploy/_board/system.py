"""The system's commands and configuration files, and the udev rule."""

from __future__ import annotations

import os
import subprocess
from typing import Any

from .facts import CONFIGURATION
from .layout import write_durably
from .wire import Refusal


def run(*command: str) -> str:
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


def installed(path: str) -> str | None:
    try:
        return (CONFIGURATION / path).read_text("utf-8", "replace") or None
    except OSError:
        return None


def install(path: str, text: str) -> None:
    if installed(path) != text:
        (CONFIGURATION / path).parent.mkdir(parents=True, exist_ok=True)
        write_durably(CONFIGURATION / path, text)


def open_devices(path: str, text: str, group: str, user: str) -> dict[str, Any]:
    run("groupadd", "--force", "--system", group)
    run("usermod", "--append", "--groups", group, "--", user)
    install(path, text)
    run("udevadm", "control", "--reload")
    run("udevadm", "trigger", *(f"--subsystem-match={name}" for name in ("drm", "dma_heap", "video4linux", "media")))
    run("udevadm", "trigger", *(f"--sysname-match={name}" for name in ("rknpu", "rga", "mpp_service")))
    run("udevadm", "settle")
    return {}
