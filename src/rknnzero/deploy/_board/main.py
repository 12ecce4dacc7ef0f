"""One request in, one answer out, both JSON."""

from __future__ import annotations

import contextlib
import errno
import json
import os
from functools import partial
from typing import Any, Callable

from .facts import access, gather
from .health import await_success, await_text
from .journal import follow, last_entries
from .layout import Layout
from .sensors import readings
from .service import describe, restart
from .staging import compare, stage
from .system import installed, open_devices
from .wire import Dropped, Refusal, answer, read_line


def survey(layout: Layout, unit: str, rule: str, nodes: list[str], verify: bool) -> dict[str, Any]:
    summary, unit_text = layout.summary(), installed(unit)
    return {
        **gather(layout.root),
        **summary,
        "nodes": {node: access(node) for node in nodes},
        "rule": installed(rule),
        "unit": unit_text,
        "service": describe(os.path.basename(unit)) if unit_text and verify else None,
        "npu": readings() if verify else None,
        "damage": layout.damage(summary["live"]) if summary["live"] and verify else None,
    }


def _serve(request: dict[str, Any]) -> dict[str, Any]:
    layout = Layout(request["name"], request["path"])
    actions: dict[str, Callable[..., dict[str, Any]]] = {
        "survey": partial(survey, layout),
        "compare": partial(compare, layout),
        "stage": partial(stage, layout),
        "switch": layout.switch,
        "finish": layout.finish,
        "ping": dict,
        "open_devices": open_devices,
        "restart": restart,
        "await_text": await_text,
        "await_success": partial(await_success, layout),
        "logs": last_entries,
        "follow": follow,
    }
    step = request["action"]
    try:
        return actions[step](**request["arguments"])
    except Refusal as error:
        return {"error": str(error)}
    except Dropped:
        return {"error": f"the connection dropped or stalled during the step '{step}'. Try again"}
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return {"error": f"the disk of {layout.root} is full ({error.strerror}). Free some space and try again"}
        return {"error": f"the step '{step}' failed on the board: {type(error).__name__}: {error}"}


def main() -> None:
    with contextlib.suppress(Dropped, BrokenPipeError):
        answer(_serve(json.loads(read_line())))
