"""Who holds what: a record of every buffer that is out, and the line that asked for it."""

from __future__ import annotations

import weakref
from typing import Callable

from .._base.checks import one_of
from .._errors import users_frame
from ._buffer import Buffer, is_pinned

_tracing = False
_traced: set[weakref.WeakMethod[Callable[[], list[str]]]] = set()


class Loan:
    """Memory that an allocator has handed out. It refers to buffers only weakly, or they could never come back."""

    __slots__ = ("allocated_at", "borrower", "fd", "handle", "holder", "kind", "offset", "size")

    def __init__(self, kind: str, fd: int | None, offset: int, size: int, handle: weakref.ref[Buffer] | None) -> None:
        self.kind, self.fd, self.offset, self.size = kind, fd, offset, size
        self.handle = handle
        self.holder = ""
        self.borrower: weakref.ref[Buffer] | None = None  # the holder's own handle on it
        self.allocated_at = _calling_line() if _tracing else ""

    @property
    def bound(self) -> bool:
        buffer = self._open_buffer()
        return buffer is not None and is_pinned(buffer)

    @property
    def stray(self) -> bool:
        """Whether the buffer was closed or dropped, so that only its views and slices hold the memory."""
        return self.handle is not None and self._open_buffer() is None

    def _open_buffer(self) -> Buffer | None:
        reference = self.borrower or self.handle
        buffer = reference() if reference else None
        return None if buffer is None or buffer.closed else buffer

    def __str__(self) -> str:
        place = "physical memory" if self.fd is None else f"fd {self.fd}"
        notes = [
            self.kind,
            self.holder and f"for {self.holder}",
            "bound to a tensor" if self.bound else "",
            "freed, but views or slices remain" if self.stray else "",
            self.allocated_at and f"allocated at {self.allocated_at}",
        ]
        return ", ".join([f"{place} offset {self.offset}: {self.size} bytes", *filter(None, notes)])


def set_tracing(enabled: bool) -> None:
    """Whether allocators note the line of your code behind each allocation, for `leak_report` and `memory_map`."""
    global _tracing
    one_of("enabled", enabled, (True, False))
    _tracing = enabled


def leak_report() -> str:
    """Everything that was allocated while tracing was on and has not come back. Empty if there is nothing."""
    reporters = filter(None, (reference() for reference in _traced.copy()))
    return "\n".join(sorted(line for report in reporters for line in report()))


def watch(report: Callable[[], list[str]]) -> None:
    """`report` is an allocator's method that gives its lines of `leak_report`. It does not keep the allocator alive."""
    _traced.add(weakref.WeakMethod(report, _traced.discard))


def _calling_line() -> str:
    frame, _ = users_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno} in {frame.f_code.co_name}" if frame else "an unknown line"
