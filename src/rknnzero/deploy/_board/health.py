"""Waiting for a live release to show that it works. Each answer's `problem` is None once it has."""

from __future__ import annotations

import time
from contextlib import closing, suppress
from typing import Any

from .journal import batches
from .layout import Layout
from .running import run_in
from .service import has_ended
from .wire import Refusal

_PAUSE_SECONDS = 1.0
_ENDED = "the service ended meanwhile"


def await_text(unit: str, invocation: str, text: str, seconds: float) -> dict[str, Any]:
    deadline = time.monotonic() + seconds
    try:
        with closing(batches(unit, "all", invocation)) as source:
            for batch in source:
                printed = any(text in entry.text for entry in batch if not entry.from_systemd)
                late = time.monotonic() > deadline
                if (printed or late or not batch) and _seen_to_end(unit, invocation):
                    return {"problem": _ENDED}
                if printed or late:
                    break
    except (Refusal, OSError) as error:
        return {"problem": f"its log cannot be read: {error}"}
    silent = f"the service did not print {text!r} within {seconds:g} s. If it needs longer, raise `health_timeout`"
    return {"problem": None if printed else silent}


def await_success(
    layout: Layout, release: str, unit: str, invocation: str | None, command: list[str], seconds: float
) -> dict[str, Any]:
    deadline, reason = time.monotonic() + seconds, "It did not end"
    while (left := deadline - time.monotonic()) > 0:
        result = run_in(layout.releases / release, command, left)
        if invocation and _seen_to_end(unit, invocation):
            return {"problem": _ENDED}
        if result.code == 0:
            return {"problem": None}
        if result.code is not None:  # an attempt that the deadline cut short says less than the one before it
            reason = f"It last ended with code {result.code}: {result.last_words}"
            time.sleep(_PAUSE_SECONDS)
    return {"problem": f"`health` did not succeed within {seconds:g} s. {reason}"}


def _seen_to_end(unit: str, invocation: str) -> bool:
    with suppress(Refusal):  # on a board without D-Bus, systemd answers only root
        return has_ended(unit, invocation)
    return False
