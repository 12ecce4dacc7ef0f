"""Replacing the views of a worker's tensors in a function's result with copies."""

from __future__ import annotations

import bisect
import dataclasses
from typing import Any

import numpy as np

from ..memory import Buffer

# A view that lies beyond these is left where it is, and keeps its memory. So no result costs more than a small one.
_MOST_ITEMS = 256
_DEEPEST = 8


def detached(result: Any, memories: list[Buffer]) -> Any:
    """It looks inside tuples, lists, dicts and dataclasses."""
    return _Search(memories).visit(result, 0)


class _Search:
    def __init__(self, memories: list[Buffer]) -> None:
        # They do not overlap, so an address lies in one of them if an odd number of these are at or below it.
        self._edges = sorted(edge for memory in memories for edge in (memory.address, memory.address + memory.size))
        self._items_left = _MOST_ITEMS + 4 * len(memories)
        self._seen: set[int] = set()

    def visit(self, value: Any, depth: int) -> Any:
        if isinstance(value, np.ndarray):
            return value.copy() if bisect.bisect(self._edges, value.__array_interface__["data"][0]) % 2 else value
        if isinstance(value, memoryview):
            array = np.asarray(value)
            return value if (copied := self.visit(array, depth)) is array else copied.data
        if isinstance(value, (tuple, list, dict)):
            return self._visit_items(value, depth) if self._may_enter(value, len(value), depth) else value
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = dataclasses.fields(value)
            for field in fields if self._may_enter(value, len(fields), depth) else ():
                if (copied := self.visit(old := getattr(value, field.name, None), depth + 1)) is not old:
                    object.__setattr__(value, field.name, copied)
        return value

    def _may_enter(self, container: object, size: int, depth: int) -> bool:
        if size > self._items_left or depth == _DEEPEST or id(container) in self._seen:
            return False
        self._items_left -= size
        if not isinstance(container, tuple):  # a tuple is made anew wherever it stands, and the others change in place
            self._seen.add(id(container))
        return True

    def _visit_items(self, container: Any, depth: int) -> Any:
        if isinstance(container, tuple):
            items = [self.visit(item, depth + 1) for item in container]
            changed = any(new is not old for new, old in zip(items, container))
            return getattr(container, "_make", tuple)(items) if changed else container
        for key, old in list(container.items() if isinstance(container, dict) else enumerate(container)):
            if (new := self.visit(old, depth + 1)) is not old:
                container[key] = new
        return container
