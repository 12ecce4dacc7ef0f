"""Keeping a live video at the present: neither ahead of it nor behind."""

from __future__ import annotations

import time
from typing import Any

_JUMP_SECONDS = 5.0  # timestamps that move by more have started afresh
_MOST_LAG_SECONDS = 2.0
_WAITED_SECONDS = 0.01  # a packet that took this long to read had not arrived yet


class Pace:
    """Plays stored pictures at the speed of their timestamps."""

    def __init__(self) -> None:
        self._offset: float | None = None

    def wait_for(self, timestamp: float) -> float:
        now = time.monotonic()
        if self._offset is None or abs(timestamp + self._offset - now) > _JUMP_SECONDS:
            self._offset = now - timestamp
        return timestamp + self._offset - now


class Backlog:
    """When decoding is slower than the stream, packets pile up in the network. It skips them up to a key frame."""

    def __init__(self) -> None:
        self._least_delay = float("inf")
        self._skipping = False

    def skips(self, packet: Any, asked: float) -> bool:
        """`asked` is when the reading of this packet began."""
        behind, now = False, time.monotonic()
        if packet.dts is not None:
            delay = now - float(packet.dts * packet.time_base)
            # Whenever nothing was piled up, start afresh: the camera's clock drifts from ours, and may jump.
            self._least_delay = delay if now - asked > _WAITED_SECONDS else min(delay, self._least_delay)
            behind = delay - self._least_delay > _MOST_LAG_SECONDS
        self._skipping = behind or (self._skipping and not packet.is_keyframe)
        return self._skipping
