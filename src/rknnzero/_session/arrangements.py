"""The binds that an engine has checked before, so that a ring of buffers pays for its checks once.

An arrangement is what every tensor is bound to. Whether a bind is allowed, and which syncs a run then needs, depend
only on the arrangement before it and on the place that is bound. Nothing here keeps memory allocated, and all of it is
forgotten when a descriptor is destroyed, so it keeps none mapped either.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Callable

from .._handover.caches import Step
from .._handover.descriptors import Descriptor
from .slot import Slot

# A bound on their memory, in units of about 100 bytes. One that has run weighs one more for each tensor.
_HEAVIEST = 1 << 16
_WEIGHT_OF_A_MOVE = 16

Steps = tuple[list[Step], list[Step], Callable[[], int]]  # before a run, after it, and the job that makes all three


class Arrangement:
    __slots__ = ("moves", "steps")

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.moves: dict[Hashable, Move] = {}


# A bind that succeeded: where it led, its descriptor, the steps before `rknn_set_io_mem`, and that call.
Move = tuple[Arrangement, Descriptor, list[Step], Callable[[], int]]

_UNKNOWN = Arrangement(([], [], int))


class Arrangements:
    """A bind leads to a new arrangement, and only a run looks whether that is an old one: the look costs every slot."""

    def __init__(self) -> None:
        self.current = _UNKNOWN
        self._by_key: dict[Hashable, Arrangement] = {}
        self._all: set[Arrangement] = set()
        self._weight = 0

    def knows_current(self) -> bool:
        return self.current is not _UNKNOWN

    def enter(self, slots: list[Slot], steps: Steps, *, tracks_cpu_writes: bool) -> None:
        """Make the slots' arrangement the current one, if it can be remembered."""
        self.current = _UNKNOWN
        if any(slot.descriptor is None or slot.recheck or (slot.staged and slot.is_foreign) for slot in slots):
            return
        key = tuple(
            (slot.descriptor, slot.is_foreign, slot.exposed, slot.is_flushed, tracks_cpu_writes and slot.cpu_wrote)
            for slot in slots
        )
        if key not in self._by_key:
            arrangement = self._keep(Arrangement(steps), _WEIGHT_OF_A_MOVE + len(slots))
            self._by_key[key] = arrangement
        self.current = self._by_key[key]

    def follow(self, place: Hashable, move: Move) -> None:
        """Note a bind that leads from the current arrangement to a new one."""
        self.current.moves[place] = move
        self.current = self._keep(move[0], _WEIGHT_OF_A_MOVE)

    def recognize(self, reached: Arrangement) -> None:
        """It has turned out to be the current one."""
        if reached in self._all and self.knows_current():
            reached.steps, reached.moves = self.current.steps, self.current.moves

    def forget(self) -> None:
        self.current, self._by_key, self._weight = _UNKNOWN, {}, 0
        while self._all:  # they refer to each other, and must not wait for the cycle collector
            arrangement = self._all.pop()
            arrangement.steps, arrangement.moves = _UNKNOWN.steps, {}

    def _keep(self, arrangement: Arrangement, weight: int) -> Arrangement:
        if self._weight >= _HEAVIEST:
            self.forget()
        self._all.add(arrangement)
        self._weight += weight
        return arrangement
