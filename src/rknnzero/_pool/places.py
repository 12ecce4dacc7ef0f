"""The bound on a pool's requests, and the line of callers that wait for room."""

from __future__ import annotations

from collections import OrderedDict

from .request import Request

Line = OrderedDict[Request, None]  # unlike a deque or a dict, it drops its first member or any other in constant time


class Places:
    """A place belongs to a request, never to a caller, so one that cannot wake up holds nobody back."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.unfinished: set[Request] = set()
        self.outside = Line()  # those of them that have no place yet

    def enter(self, request: Request) -> bool:
        """Whether there was room. If not, the request rings when there is."""
        self.unfinished.add(request)
        if len(self.unfinished) <= self.capacity:
            return True
        self.outside[request] = None
        self._admit()  # room may have come meanwhile
        return False

    def leave(self, request: Request) -> bool:
        """Whether this call took it off the books. It can be repeated."""
        if self.outside:
            self.outside.pop(request, None)
        try:
            self.unfinished.remove(request)
        except KeyError:
            return False
        finally:
            if self.outside:
                self._admit()
        return True

    def _admit(self) -> None:
        while self.outside:
            try:
                oldest = next(iter(self.outside))
            except (StopIteration, RuntimeError, KeyError):  # another thread changed it
                continue
            if len(self.unfinished) - len(self.outside) >= self.capacity:
                return
            self.outside.pop(oldest, None)
            oldest.ring()


def snapshot(line: Line) -> list[Request]:
    while True:
        try:
            return list(line)
        except (RuntimeError, KeyError):  # another thread changed it
            continue
