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

_MOST = 1 << 15  # an arrangement counts once for each tensor, and a move once. This bounds their memory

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
    def __init__(self) -> None:
        self.current = _UNKNOWN
        self._known: dict[Hashable, Arrangement] = {}
        self._count = 0

    def enter(self, slots: list[Slot], steps: Steps, *, tracks_cpu_writes: bool) -> Arrangement | None:
        """Make the slots' arrangement the current one, with `steps` if it is new. None if it cannot be remembered."""
        if any(slot.descriptor is None or slot.recheck or (slot.staged and slot.is_foreign) for slot in slots):
            self.current = _UNKNOWN
            return None
        key = tuple(
            (slot.descriptor, slot.is_foreign, slot.exposed, slot.is_flushed, tracks_cpu_writes and slot.cpu_wrote)
            for slot in slots
        )
        if key not in self._known:
            if self._count >= _MOST:
                self.forget()
            self._known[key] = Arrangement(steps)
            self._count += len(slots)
        self.current = self._known[key]
        return self.current

    def add(self, origin: Arrangement, key: Hashable, move: Move) -> None:
        if origin.steps is not _UNKNOWN.steps and self._count < _MOST:
            origin.moves[key] = move
            self._count += 1

    def forget(self) -> None:
        self.current = _UNKNOWN
        while self._known:
            _, arrangement = self._known.popitem()
            arrangement.steps, arrangement.moves = _UNKNOWN.steps, {}
        self._count = 0
