"""What a pool has done."""

from collections.abc import Sequence
from typing import NamedTuple, Optional

from .._base.exports import publish
from .worker import Worker


class CoreStats(NamedTuple):
    """The part of `PoolStats` that one core's workers account for."""

    workers: int
    running: int
    completed: int
    failed: int
    waiting_time: float
    running_time: float


class PoolStats(NamedTuple):
    """Requests since the pool was made. Times are in seconds, summed over those that completed or failed."""

    waiting: int  # now, with those whose callers wait for room
    running: int  # now
    completed: int
    failed: int
    cancelled: int
    refused: int  # with `QueueFullError`, or because the pool closed while they waited for room
    waiting_time: float  # from being submitted until a worker took them
    running_time: float  # on a worker, which includes the wait for a core that another worker is using
    cores: dict[Optional[int], CoreStats]  # by the core's number, or None for workers that are not pinned


publish("rknnzero", CoreStats, PoolStats)


def summarize(workers: Sequence[Worker], waiting: int, cancelled: int, refused: int) -> PoolStats:
    rows: dict[Optional[int], list[CoreStats]] = {}
    for worker in workers:
        counts = int(worker.running), worker.completed, worker.failed
        rows.setdefault(worker.core, []).append(CoreStats(1, *counts, worker.waiting_time, worker.running_time))
    cores = {core: CoreStats._make(map(sum, zip(*own))) for core, own in rows.items()}
    _, running, completed, failed, waiting_time, running_time = CoreStats._make(map(sum, zip(*cores.values())))
    return PoolStats(waiting, running, completed, failed, cancelled, refused, waiting_time, running_time, cores)
