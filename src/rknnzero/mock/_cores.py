"""The NPU's cores, which jobs hold for a time."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

MOST_CORES = 3


class Cores:
    def __init__(self) -> None:
        self.job_times = (0.0,) * MOST_CORES
        self.jobs = [0] * MOST_CORES
        self._busy: set[int] = set()
        self._waiting: list[tuple[object, set[int]]] = []
        self._changed = threading.Condition()

    @contextmanager
    def job(self, mask: int, count: int) -> Iterator[None]:
        """Hold the cores of `mask`, or any idle one of `count` for 0, for the block and at least the job time."""
        allowed = {core for core in range(count) if not mask or mask >> core & 1}
        if not any(self.job_times):  # Jobs that take no time never queue.
            with self._changed:
                for core in allowed if mask else [0]:
                    self.jobs[core] += 1
            yield
            return
        held = self._take(allowed, every=bool(mask))
        try:
            end = time.monotonic() + max(self.job_times[core] for core in held)
            yield
            time.sleep(max(0, end - time.monotonic()))
        finally:
            with self._changed:
                self._busy -= held
                self._changed.notify_all()

    def _take(self, allowed: set[int], *, every: bool) -> set[int]:
        """First come, first served."""
        ticket = (object(), allowed)
        with self._changed:
            self._waiting.append(ticket)
            try:
                while True:
                    ahead = self._waiting[: self._waiting.index(ticket)]
                    idle = allowed.difference(self._busy, *(wanted for _, wanted in ahead))
                    if idle == allowed or (idle and not every):
                        break
                    self._changed.wait()
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
            held = idle if every else {min(idle)}
            self._busy |= held
            for core in held:
                self.jobs[core] += 1
            return held
