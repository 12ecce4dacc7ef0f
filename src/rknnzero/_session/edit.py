"""Writing into an input in place, by the CPU or another device."""

from __future__ import annotations

import contextlib
from typing import Any

from .._base.arrays import Array
from ..memory import Buffer
from .engine import Engine
from .slot import Slot


class Edit:
    """An input, lent to the function that `Tensor.edit` calls. The session does the cache syncs."""

    def __init__(self, engine: Engine, slot: Slot) -> None:
        assert slot.bound_slice is not None
        self._engine, self._slot, self._buffer = engine, slot, slot.bound_slice.slice(0, slot.bound_slice.size)
        self._notes: dict[object, Any] = {}
        self._device_has_it = False

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the array that `for_cpu` gives."""
        return self._slot.plan.storage.shape

    @property
    def notes(self) -> dict[object, Any]:
        """Yours, to remember what the input holds. It is emptied if anything but an edit may have written there."""
        return self._notes

    def for_cpu(self) -> Array:
        """The tensor's `array`, with what a device has written."""
        self._take_back()
        self._engine.note_cpu_write(self._slot)
        return self._slot.array().view()

    def for_device(self) -> Buffer:
        """The tensor's memory, with what the CPU has written. The device must be done before the edit goes on."""
        with self._buffer.cpu_access(read=False):
            self._device_has_it = True
        return self._buffer

    def _take_back(self) -> None:
        with self._buffer.cpu_access(write=False) if self._device_has_it else contextlib.nullcontext():
            self._device_has_it = False


def finish(edit: Edit) -> None:
    edit._take_back()  # noqa: SLF001
