"""The NPU's load, clock and temperature. Each is None where this user cannot read it."""

from __future__ import annotations

import re
from typing import Any

from .facts import listed, read


def _number(path: str) -> int | None:
    try:
        return int(read(path))
    except ValueError:
        return None


def _load() -> list[int] | None:
    # devfreq has a `load` too, but that is the governor's input and not the time that the cores work.
    text = read("sys/kernel/debug/rknpu/load") or read("proc/rknpu/load")
    return [int(percent) for percent in re.findall(rb"(\d+)\s*%", text)] or None


def _clock() -> int | None:
    names = [name for name in listed("sys/class/devfreq") if name.endswith(".npu")]
    return _number(f"sys/class/devfreq/{names[0]}/cur_freq") if names else None


def _temperature() -> float | None:
    folders = [f"sys/class/thermal/{name}" for name in listed("sys/class/thermal")]
    zones = {read(f"{folder}/type").strip().replace(b"_", b"-"): folder for folder in folders}
    zone = zones.get(b"npu-thermal") or zones.get(b"soc-thermal")  # the smaller SoCs have no sensor at the NPU
    millidegrees = _number(f"{zone}/temp") if zone else None
    return None if millidegrees is None else millidegrees / 1000


def readings() -> dict[str, Any]:
    return {"load": _load(), "hz": _clock(), "celsius": _temperature()}
