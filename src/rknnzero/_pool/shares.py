"""Equal shares of an overloaded pool for callers that wait little or not at all.

Refusing only when the queue is full favours whoever asks first after a place comes free: of four cameras read in one
loop, the last would get nothing. So once the queue has overflowed, each thread's requests are thinned evenly, down to
a share that leaves the queue some room. A thread that asks for less than its share loses nothing.

A race here, or a signal, can cost one request its turn and no more.
"""

from __future__ import annotations

import math
from threading import get_ident
from time import monotonic

# Steps of this size round a circle never fall into a rhythm, so every camera of a loop is passed as often.
_GOLDEN = (math.sqrt(5) - 1) / 2
_SHORTEST_ROUND = 6
_MEMORY = 0.8  # how much of one round's counts the next inherits. Frames come in bursts, so one round tells little
# An overload ends when the pool runs empty, unless it has overflowed this often between doing so. Then the requests
# come in bursts that are longer than the queue, and the end of each would be lost.
_BURSTS = 3
_PAUSE = 1.0  # seconds without a request, after which an empty pool forgets that too


class _Caller:
    __slots__ = ("asked", "passing", "phase")

    def __init__(self, phase: float) -> None:
        self.asked = 0.0
        self.passing = 1.0  # the part of its requests that may pass
        self.phase = phase


class Shares:
    def __init__(self, workers: int, queue_size: int) -> None:
        self._workers, self._capacity = workers, workers + queue_size
        self._wanted_load = workers + queue_size / 4
        self._round = max(workers, _SHORTEST_ROUND)  # in finished requests
        self._callers: dict[int, _Caller] = {}  # empty unless the pool is overloaded
        self._finished = self._loads = 0  # in this round
        self._rounds = 0.0  # that the callers' counts cover
        self._bursts = 0
        self._last_asked = 0.0

    @property
    def overloaded(self) -> bool:
        return bool(self._callers)

    def admits(self, load: int) -> bool:
        """`load` is the number of unfinished requests."""
        has_room = load < self._capacity
        if has_room and not self._callers:
            return True
        return self.take_turn(load) and has_room

    def take_turn(self, load: int) -> bool:
        """Count a request under overload, and say whether it is within its thread's share."""
        before, self._last_asked = self._last_asked, monotonic()
        if not load and self._last_asked - before > _PAUSE:
            self._callers, self._bursts = {}, 0
            return True
        if not self._callers:
            self._finished = self._loads = self._rounds = 0
        if (caller := self._callers.get(get_ident())) is None:  # out of step with the others, so that they take turns
            caller = self._callers[get_ident()] = _Caller(len(self._callers) * math.sqrt(2))
        caller.asked += 1
        caller.phase = (caller.phase + _GOLDEN) % 1
        # With two workers to a core, a smaller load would leave a core idle.
        return caller.phase < caller.passing or (load < self._workers / 2 and self._bursts < _BURSTS)

    def note_finished(self, load: int) -> None:
        if not load:
            self._bursts = self._bursts + 1 if self._callers else 0
        if not self._callers:
            return
        self._finished += 1
        self._loads += load
        if not load and self._bursts < _BURSTS:
            self._callers = {}
        elif self._finished >= self._round:
            self._share_out()

    def _share_out(self) -> None:
        """Divide the next round among those who asked in this one, the most modest first."""
        finished, loads, self._finished, self._loads = self._finished or 1, self._loads, 0, 0
        self._rounds = self._rounds * _MEMORY + 1
        # What the workers finish, less a step towards the load that is wanted.
        places = max(finished + (self._wanted_load - loads / finished) / 4, finished / 2) * self._rounds
        callers = sorted(self._callers.copy().items(), key=lambda item: item[1].asked)
        callers = [(ident, caller) for ident, caller in callers if caller.asked > 0.1]  # the others have gone quiet
        for served, (_, caller) in enumerate(callers):
            share = min(caller.asked, places / (len(callers) - served))
            caller.passing = share / caller.asked
            caller.asked *= _MEMORY
            places -= share
        self._callers = dict(callers)
