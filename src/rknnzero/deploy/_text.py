"""Text from a board, as lines for people."""

import time
from collections.abc import Iterable, Sequence
from typing import Any


def log_lines(entries: Iterable[Sequence[Any]], *, timestamps: bool = False) -> list[str]:
    """The journal's entries, each a time, a text and whether systemd wrote it."""
    lines = []
    for seconds, text, from_systemd in entries:
        start = time.strftime("%Y-%m-%dT%H:%M:%SZ ", time.gmtime(seconds)) if timestamps else ""
        lines += [f"{start}{'systemd: ' if from_systemd else ''}{line}" for line in text.split("\n")]
    return lines


def harmless(text: str) -> str:
    """With control characters spelt out, so that they cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else letter.encode("unicode_escape").decode() for letter in text)
