"""Judging what a board is doing."""

from __future__ import annotations

import datetime
import shlex
from typing import Any

from . import _system_files
from ._errors import DeployError
from ._outcome import Outcome, Status
from ._steps import Board

_SEE_LOGS = "See why with `rknnzero logs`"


def judge(board: Board) -> str:
    """The result, with the findings in the board's log. Raises DeployError for a board that needs attention."""
    board.survey(verify=True)
    facts = board.facts
    if not facts["live"]:
        board.log.append(board.nothing_deployed)
        return "empty"
    state = _state(board)
    if not facts["damage"]:
        board.log.append("files match their SHA-256")
    if facts["finished"] != facts["live"]:
        board.log.append("the last deploy did not finish after its switch: deploy again")
    if state == "running":
        service = facts["service"]
        uptime = datetime.timedelta(seconds=int(service["uptime"]))
        board.log.append(f"service active since {_since(service)} (up {uptime}), {_restarts(service)}")
        if not board.manifest.service:
            board.log.append("the manifest has no `service`, so deploys do not restart it: it may run an older release")
    elif state == "installed" and not board.manifest.service:
        board.log.append(board.nothing_started)
    board.log.append(_npu(facts["npu"]))
    if problem := _problem(board, state):
        raise DeployError(problem)
    return "ok"


def detailed(outcome: Outcome, board: Board) -> Status:
    status = Status(*outcome)
    if board.facts:
        npu = board.facts["npu"]
        status.npu_load = npu["load"] and tuple(npu["load"])
        status.npu_hz, status.npu_celsius = npu["hz"], npu["celsius"]
    if board.facts.get("live"):
        status.state = _state(board)
        if status.state not in ("installed", "unknown"):
            status.since, status.restarts = _since(board.facts["service"]), board.facts["service"]["restarts"]
    return status


def _state(board: Board) -> str:
    service = board.facts["service"]
    if not _system_files.starts(board.facts["unit"] or "", board.facts["root"]):
        return "installed"
    if service["problem"]:
        return "unknown"
    if service["waits_to_restart"]:
        return "crashing"
    if service["active"] != "active":
        return "stopped" if board.manifest.service else "installed"
    # Between its crashes a service is active. It is trusted again after a minute for each restart, ten at most.
    looping = service["restarts"] > 1 and service["uptime"] < 60 * min(service["restarts"], 10)
    return "crashing" if looping else "running"


def _problem(board: Board, state: str) -> str | None:
    facts, service = board.facts, board.facts["service"]
    if facts["damage"]:
        return f"{facts['damage']}. Deploy again to repair it"
    if state == "crashing":
        now = "it waits for the next" if service["uptime"] is None else f"the last {service['uptime']:.0f} s ago"
        return f"the service is in a crash loop: {_restarts(service)}, and {now}. {_SEE_LOGS}"
    if state == "stopped":
        start = shlex.join(["systemctl", "restart", _system_files.unit_name(board.manifest.name)])
        return f"the service is {service['active']}. {_SEE_LOGS}, and start it on the board with `{start}`"
    if board.manifest.service and state == "unknown":
        return f"the service's state is unknown: {service['problem']}"
    if board.manifest.service and state == "installed":
        return f"no service runs from {facts['root']}, so nothing was started. Deploy again to install it"
    if facts["health"] and facts["finished"] != facts["live"]:
        return f"release {facts['live']} has not passed its health check. Deploy again"
    return None


def _since(service: dict[str, Any]) -> str | None:
    """By this machine's clock, since many boards have none that survives a power cut."""
    if service["uptime"] is None:
        return None
    started = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(seconds=service["uptime"])
    return started.astimezone().isoformat(timespec="seconds")


def _restarts(service: dict[str, Any]) -> str:
    return f"{service['restarts']} restart{'' if service['restarts'] == 1 else 's'}"


def _npu(npu: dict[str, Any]) -> str:
    load = " ".join(f"{percent}%" for percent in npu["load"] or ())
    parts = [f"load {load}" if load else "load not readable (most boards show it only to root)"]
    parts += [] if npu["hz"] is None else [f"{npu['hz'] / 1e6:.0f} MHz"]
    parts += [] if npu["celsius"] is None else [f"{npu['celsius']:.0f} °C"]
    return f"NPU {', '.join(parts)}"
