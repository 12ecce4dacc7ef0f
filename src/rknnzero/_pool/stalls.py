"""Waits by workers that could never end, within one pool or across several."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Callable, NamedTuple

from .._errors import StateError
from .request import Bell


class Wait(NamedTuple):
    is_over: Callable[[], bool]
    helpers: Callable[[], Iterable[int]]  # the workers of which any one could end it


# By the ident of its thread, every worker of every pool, and what it waits for with no timeout.
waits: dict[int, Wait | None] = {}


def sleep_unless_stuck(worker: int, wait: Wait, bell: Bell[None]) -> None:
    """The last worker to join a circle of waits is the one that is refused."""
    waits[worker] = wait
    try:
        if _is_stuck(worker):
            raise StateError(
                "this worker waits for a request that could never end: every worker that could answer it is waiting "
                "too, for its own pool or another. Use the session that call() lends, or wait outside the pool"
            )
        bell.get()
    finally:
        waits[worker] = None


def _is_stuck(worker: int) -> bool:
    reached: dict[int, Wait] = {}
    unseen = {worker}
    while unseen:
        if (wait := waits.get(ident := unseen.pop())) is None:
            return False
        reached[ident] = wait
        unseen |= {helper for helper in wait.helpers() if helper not in reached}
    return not any(wait.is_over() for wait in reached.values())  # last, since they may have moved on meanwhile
