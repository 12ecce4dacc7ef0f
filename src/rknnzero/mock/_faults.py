"""Failures on demand."""

# ruff: noqa: SLF001  (`Faults` keeps the counts of each `Fault`, which hides them from users)

from __future__ import annotations

import threading
import time


class Fault:
    """A failure from `MockRuntime.fail`. It ends when it is used up, on `cancel()`, or with its `with` block."""

    def __init__(self, call: str, code: int, times: int | None, after: int, delay: float) -> None:
        self._call, self._code, self._times, self._after, self._delay = call, code, times, after, delay
        self._hits = 0

    @property
    def hits(self) -> int:
        """How many calls it has failed."""
        return self._hits

    def cancel(self) -> None:
        self._times = self._hits

    def __enter__(self) -> Fault:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    def __repr__(self) -> str:
        return f"<Fault of {self._call} with {self._code}, {self._hits} hits>"


class Faults:
    def __init__(self) -> None:
        self._faults: list[Fault] = []
        self._lock = threading.RLock()

    def add(self, fault: Fault) -> Fault:
        with self._lock:
            self._faults = [*(known for known in self._faults if known._hits != known._times), fault]
        return fault

    def code_for(self, call: str) -> int:
        """Count a call. The code that it must fail with, or 0. The oldest fault that is due wins."""
        if not self._faults:
            return 0
        chosen = None
        with self._lock:
            for fault in self._faults:
                if fault._call != call or fault._hits == fault._times:
                    continue
                if fault._after:
                    fault._after -= 1
                elif chosen is None:
                    chosen = fault
                    fault._hits += 1
        if chosen is None:
            return 0
        time.sleep(chosen._delay)
        return chosen._code
