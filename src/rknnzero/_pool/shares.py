"""Equal shares of an overloaded pool for callers that do not wait.

Refusing only when the queue is full favours whoever asks first after a place comes free: of four cameras read in one
loop, the last would get nothing. So once the queue has overflowed, each thread's requests are thinned evenly, down to
a share that leaves the queue some room. A thread that asks for less than its share loses nothing.

A race here, or a signal, can cost one request its turn and no more.
"""

from __future__ import annotations

import math
import threading

# Steps of this size round a circle never fall into a rhythm, so every camera of a loop is passed as often.
_GOLDEN = (math.sqrt(5) - 1) / 2
_SHORTEST_ROUND = 12


class _Caller:
    __slots__ = ("asked", "passing", "phase")

    def __init__(self) -> None:
        self.asked = 0  # in this round
        self.passing = 1.0  # the part of its requests that may pass
        self.phase = 0.0


class Shares:
    def __init__(self, workers: int, queue_size: int) -> None:
        self._workers, self._capacity = workers, workers + queue_size
        self._wanted_load = workers + queue_size / 4
        self._round = max(self._capacity, _SHORTEST_ROUND)  # in finished requests
        self._callers: dict[int, _Caller] = {}  # empty unless the pool is overloaded
        self._finished = self._loads = 0

    def admits(self, load: int) -> bool:
        """`load` is the number of unfinished requests."""
        has_room = load < self._capacity
        if has_room and not self._callers:
            return True
        caller = self._callers.get(ident := threading.get_ident()) or self._callers.setdefault(ident, _Caller())
        caller.asked += 1
        caller.phase = (caller.phase + _GOLDEN) % 1
        return has_room and (caller.phase < caller.passing or load < self._workers)  # no worker idles for fairness

    def note_finished(self, load: int) -> None:
        if not self._callers:
            return
        self._finished += 1
        self._loads += load
        if not load:
            self._callers, self._finished, self._loads = {}, 0, 0
        elif self._finished >= self._round:
            self._share_out()

    def _share_out(self) -> None:
        """Divide the next round among those who asked in this one, the most modest first."""
        finished, loads, self._finished, self._loads = self._finished or 1, self._loads, 0, 0
        places = finished + (self._wanted_load - loads / finished) / 2
        asking = sorted((caller.asked, ident, caller) for ident, caller in self._callers.copy().items() if caller.asked)
        for served, (asked, _, caller) in enumerate(asking):
            share = min(asked, places / (len(asking) - served))
            caller.asked, caller.passing = 0, share / asked
            places -= share
        overloaded = any(caller.passing < 1 for _, _, caller in asking)
        self._callers = {ident: caller for _, ident, caller in asking if overloaded}
