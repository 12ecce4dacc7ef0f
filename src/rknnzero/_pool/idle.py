"""The workers that have nothing to do."""

from __future__ import annotations

from collections.abc import Sequence

from .request import Bell

Sleepers = dict["Bell[None]", None]  # each by a bell that serves for one sleep, so that a late ring wakes nobody


class Idle:
    def __init__(self, cores: Sequence[int | None]) -> None:
        """`cores` has each worker's."""
        self.on_core: dict[int | None, Sleepers] = {core: {} for core in cores}
        self._cores = [(cores.count(core), sleepers) for core, sleepers in self.on_core.items()]

    def wake_one(self) -> bool:
        """Ring a worker of the core that has the fewest at work. False if that one turns out to be awake already."""
        chosen, fewest = None, 0
        for workers, sleepers in self._cores:
            if sleepers and (chosen is None or workers - len(sleepers) < fewest):
                chosen, fewest = sleepers, workers - len(sleepers)
        if chosen is None:
            return True  # each looks at the queue before it sleeps
        for bell in [*chosen][-1:]:  # the last to have worked has the warmest caches
            bell.put(None)  # first, so that no worker is ever asleep and off the list
            return chosen.pop(bell, True) is None
        return False

    def wake_all(self) -> None:
        for sleepers in self.on_core.values():
            for bell in list(sleepers):
                bell.put(None)
