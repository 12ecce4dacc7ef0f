"""Writing into an input in place, by the CPU or another device."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

from .._base.arrays import Array
from .._errors import InputError, StateError
from ..memory._buffer import Buffer, revoke
from .engine import Engine
from .slot import Slot

Result = TypeVar("Result")


class Edit:
    """An input, lent to the function that `Tensor.edit` calls. The session makes the cache syncs that are due."""

    _engine: Engine | None
    _slot: Slot
    _hand_out: Callable[[Array], Array]
    _hand_out_slice: Callable[[Buffer], Buffer]
    _buffer: Buffer | None = None
    _earlier: tuple[object, dict[Any, Any]] | None
    _notes: tuple[object, dict[Any, Any]] | None = None

    def __init__(self) -> None:
        raise InputError("get an Edit from Tensor.edit()")

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the array that `for_cpu` gives."""
        return self._slot.plan.storage.shape

    def notes(self, owner: object) -> dict[Any, Any]:
        """A dict in which to remember what the input holds.

        It is the last edit's if that named the same `owner`, and nothing else can have written since. Otherwise it
        is empty.
        """
        kept = self._notes or self._earlier
        self._notes = kept if kept and kept[0] is owner else (owner, {})
        return self._notes[1]

    def for_cpu(self) -> Array:
        """The tensor's `array`, with what a device has written."""
        self._open().note_cpu_write(self._slot)
        return self._hand_out(self._slot.lend())

    def for_device(self) -> Buffer:
        """The tensor's memory, with what the CPU has written. Wait for the device before the edit goes on or ends."""
        self._open().note_device_write(self._slot)
        if self._buffer is None or self._buffer.closed:
            assert self._slot.bound_slice is not None
            self._buffer = self._hand_out_slice(self._slot.bound_slice)
        return self._buffer

    def _open(self) -> Engine:
        if self._engine is None:
            raise StateError("this edit has ended. Use it only inside the function that was given to Tensor.edit")
        return self._engine


def run_edit(
    engine: Engine,
    slot: Slot,
    hand_out: Callable[[Array], Array],
    hand_out_slice: Callable[[Buffer], Buffer],
    change: Callable[[Edit], Result],
) -> Result:
    slot.shortcuts = {}  # `run` would write through one unnoticed
    edit = object.__new__(Edit)
    edit._engine, edit._slot, edit._hand_out, edit._hand_out_slice = engine, slot, hand_out, hand_out_slice
    edit._earlier, slot.notes = slot.notes, None
    try:
        result = change(edit)
    finally:
        edit._engine = None
        if edit._buffer is not None:
            revoke(edit._buffer)
        is_private = slot.is_private()
        engine.end_edit(slot, is_private=is_private)
    slot.notes = edit._notes if is_private else None
    return result
