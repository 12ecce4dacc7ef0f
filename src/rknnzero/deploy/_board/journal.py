"""What a service printed, and what systemd said about it."""

from __future__ import annotations

import json
import os
import select
import subprocess
from collections.abc import Generator
from contextlib import closing
from typing import Any, NamedTuple

from .system import run
from .wire import Refusal, check_listener, send_item

# Without --all, a long message comes as null.
_JOURNALCTL = ("journalctl", "--quiet", "--no-pager", "--all", "--output=json", "--output-fields=MESSAGE,_PID")


class Entry(NamedTuple):
    time: float
    text: str
    from_systemd: bool


def _entry(line: str | bytes) -> Entry:
    fields = json.loads(line)
    message = fields.get("MESSAGE") or ""
    if isinstance(message, list) and isinstance(message[0], int):  # how the journal gives what is not printable
        message = bytes(message).decode(errors="backslashreplace")
    return Entry(int(fields["__REALTIME_TIMESTAMP"]) / 1e6, str(message), fields.get("_PID") == "1")


def _matches(unit: str, invocation: str | None) -> list[str]:
    if invocation:
        return [f"_SYSTEMD_INVOCATION_ID={invocation}", "+", f"INVOCATION_ID={invocation}"]
    return [f"--unit={unit}"]


def last_entries(unit: str, count: int, invocation: str | None = None) -> dict[str, Any]:
    output = run(*_JOURNALCTL, f"--lines={count}", *_matches(unit, invocation))
    return {"entries": [_entry(line) for line in output.split("\n") if line]}


def batches(unit: str, count: int | str, invocation: str | None = None) -> Generator[list[Entry], None, None]:
    """The last `count` entries, and all that follow. While none comes, an empty batch does each second."""
    command = [*_JOURNALCTL, "--follow", f"--lines={count}", *_matches(unit, invocation)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        assert child.stdout
        unfinished = b""
        try:
            while True:
                check_listener()
                lines: list[bytes] = []
                if select.select([child.stdout], [], [], 1)[0]:
                    if not (chunk := os.read(child.stdout.fileno(), 1 << 16)):
                        raise Refusal(f"journalctl ended with code {child.wait()}. Try it on the board")
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                yield [_entry(line) for line in lines]
        finally:
            child.kill()


def follow(unit: str, count: int) -> dict[str, Any]:
    """Ends only when the laptop stops listening."""
    with closing(batches(unit, count)) as source:
        for batch in source:
            for entry in batch:
                send_item(entry)
    return {}
