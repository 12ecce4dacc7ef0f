"""Doing something while no other thread of this process runs a model."""

from __future__ import annotations

import time
from typing import Callable, TypeVar

from .._base.guard import Guard, runtime_guards
from .._base.interrupts import uninterrupted

Result = TypeVar("Result")

# Seconds to wait for runs to end. A thread may hold a session while it waits for this one, so there must be a limit.
_PATIENCE = 2.0
_POLL = 0.01

_turn = Guard(survives_fork=True)
_waiting: set[Guard] = set()  # held by threads that are in here, and so run nothing


@uninterrupted
def between_runs(work: Callable[[], Result]) -> Result:
    """Wait for other threads' runs to end, and hold back their next ones during `work`."""
    mine = {guard for guard in _contexts() if guard.held_by_this_thread()} - _waiting
    held: list[Guard] = []
    try:
        _waiting.update(mine)
        with _turn.lock:
            deadline = time.monotonic() + _PATIENCE
            for guard in _contexts():
                while guard not in _waiting:
                    if guard.lock.acquire(timeout=_POLL):
                        held.append(guard)
                        break
                    if time.monotonic() > deadline:
                        break
            try:
                return work()
            finally:
                _waiting.difference_update(mine)  # before the next turn begins
    finally:
        _waiting.difference_update(mine)
        _release(held)


@uninterrupted
def if_no_runs(work: Callable[[], object]) -> None:
    """For finalizers, which may not wait: do `work` only if no other thread is using a context."""
    held: list[Guard] = []
    try:
        for guard in _contexts():
            if not guard.lock.acquire(blocking=False):
                return
            held.append(guard)
        work()
    finally:
        _release(held)


def _contexts() -> list[Guard]:
    return [guard for guard in runtime_guards() if not guard.survives_fork]


def _release(held: list[Guard]) -> None:
    for guard in held:
        guard.lock.release()
    for guard in held:
        guard.drain()
