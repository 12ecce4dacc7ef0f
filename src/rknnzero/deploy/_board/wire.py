"""The board's end of the connection."""

from __future__ import annotations

import base64
import json
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

ANSWER = "rknnzero-answer "  # A login shell may print other lines.
ITEM = "rknnzero-item "
IDLE_SECONDS = 60


class Refusal(Exception):
    """A failure whose text is for the user."""


class Dropped(Exception):
    """The laptop has gone, or fallen silent."""


def _give_up(*_: object) -> None:
    raise Dropped


def read_line() -> bytes:
    # A laptop that vanishes without closing its connection must not keep the lock.
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(IDLE_SECONDS)
    try:
        line = sys.stdin.buffer.readline()
    finally:
        signal.alarm(0)
    if not line.endswith(b"\n"):
        raise Dropped
    return line


def read_file() -> Iterator[bytes]:
    while (line := read_line()) != b".\n":
        yield base64.b64decode(line)


def check_listener() -> None:
    """Raises Dropped once nobody waits for the answer."""
    try:
        os.write(1, b"\n")
    except OSError:
        raise Dropped from None


def send_item(item: object) -> None:
    """A part of an answer that has no end."""
    try:
        print(f"{ITEM}{json.dumps(item)}", flush=True)
    except OSError:
        raise Dropped from None


def answer(fields: dict[str, Any]) -> None:
    try:
        while True:  # The laptop reads only when it has sent everything.
            read_line()
    except Dropped:
        print(f"\n{ANSWER}{json.dumps(fields)}", flush=True)
