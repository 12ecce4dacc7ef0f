"""Whose turn it is, at a cost that hardly grows with the number of sources."""

from __future__ import annotations

import heapq
import itertools

from .lane import Lane

_CREDIT = 2  # the turns that a source may make up for, after it had no frame at its own


class Turns:
    """The lanes that may have a frame. The least served is first, and of equals the one that has waited longest."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Lane]] = []
        self._tickets = itertools.count()
        self._waiting: set[Lane] = set()
        self._live: set[Lane] = set()
        self._round = 0

    @property
    def first(self) -> Lane | None:
        return self._heap[0][2] if self._heap else None

    @property
    def has_live(self) -> bool:
        return bool(self._live)

    def join(self, lane: Lane) -> None:
        if lane not in self._waiting:
            self._waiting.add(lane)
            heapq.heappush(self._heap, (lane.turns, next(self._tickets), lane))
        (self._live.add if lane.feed and lane.feed.live else self._live.discard)(lane)

    def serve_first(self) -> None:
        lane = self._heap[0][2]
        self._round = max(self._round, lane.turns)
        lane.turns = max(lane.turns, self._round - _CREDIT) + 1
        heapq.heapreplace(self._heap, (lane.turns, next(self._tickets), lane))

    def remove_first(self) -> None:
        lane = heapq.heappop(self._heap)[2]
        self._waiting.remove(lane)
        self._live.discard(lane)
