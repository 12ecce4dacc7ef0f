"""What the emulated board's driver saw. docs/emulated-board.md lists the events and their fields."""

import contextlib
import ctypes
import os
import tempfile
from typing import NamedTuple

_process = ctypes.CDLL(None)

EMULATED = hasattr(_process, "npu_standin_live_handles")


class Event(NamedTuple):
    kind: str
    fields: dict

    def __getattr__(self, name):
        """`event.fd` is `event.fields["fd"]`."""
        try:
            return self.fields[name]
        except KeyError:
            raise AttributeError(f"{self} has no field {name!r}") from None


def _parse(line):
    kind, *pairs = line.split()
    fields = dict(pair.split("=", 1) for pair in pairs)
    return Event(kind, {key: text if text[0].isalpha() else int(text, 0) for key, text in fields.items()})


def _standin():
    if not EMULATED:
        raise RuntimeError("The driver's stand-in is not loaded: mark this test `emulated`.")
    return _process


@contextlib.contextmanager
def trace():
    """Give a list that, after the block, holds the events of this process and of the children it started."""
    _standin()  # Elsewhere the trace would be empty, and "nothing was allocated" would always hold.
    outer = os.environ.get("NPU_TRACE_FILE")
    events = []
    with tempfile.NamedTemporaryFile("r") as file:
        os.environ["NPU_TRACE_FILE"] = file.name
        try:
            yield events
        finally:
            lines = file.readlines()
            events.extend(map(_parse, lines))
            del os.environ["NPU_TRACE_FILE"]
            if outer:
                os.environ["NPU_TRACE_FILE"] = outer
                with open(outer, "a") as outer_file:
                    outer_file.writelines(lines)


def has_partial_sync():
    """The emulated board's switch, which the mock of the `backend` fixture follows too."""
    return not os.environ.get("NPU_NO_PARTIAL_SYNC")


def live_handles():
    """How many buffers the driver holds for this process: the runtime's own, and imports."""
    return _standin().npu_standin_live_handles()


def rga_handles():
    """How many dma-bufs RGA holds for this process."""
    return _standin().npu_standin_rga_handles()


def requests():
    """How many requests this process has made to the NPU, RGA, the heaps and dma-bufs."""
    count = _standin().npu_standin_requests
    count.restype = ctypes.c_uint64
    return count()
