"""Whether a buffer that the user brings can serve a tensor."""

from __future__ import annotations

import numpy as np

from .._errors import InputError
from .._handover.descriptors import check_reachable
from ..memory._buffer import Buffer, mapping_of
from .loading import Loaded
from .slot import Contents, Slot

_OWN, _BOUND = 0, 1  # the rows of an `Occupancy`


def check_contents(name: str, ours: Contents, theirs: Contents | None, row_pitch: int | None) -> None:
    if row_pitch not in (None, ours.storage.row_pitch):
        raise InputError(
            f"the buffer's rows are {row_pitch} bytes apart, and {name!r} can take only {ours.storage.row_pitch}. "
            "Have the producer use that pitch, or copy with write()"
        )
    if theirs is not None and theirs.storage != ours.storage:
        raise InputError(f"that buffer holds {theirs.storage}, and {name!r} takes {ours.storage}. Use write()")


def check_memory(buffer: Buffer, slot: Slot, loaded: Loaded) -> None:
    name = slot.plan.name
    if buffer.size < slot.least_size:
        need = "its largest shape" if len(slot.plans) > 1 else slot.plan.storage
        raise InputError(f"tensor {name!r} needs {slot.least_size} bytes ({need}); the buffer has {buffer.size}")
    if not slot.is_input and not buffer.writable:
        raise InputError(f"output {name!r} needs a writable buffer, and this fd was opened read-only")
    check_reachable(buffer, buffer.size, loaded.iommu)
    mapping_of(buffer).syncs_ranges(loaded.context.backend.kernel)  # refuses what is no dma-buf


class Occupancy:
    """The addresses that a session uses, in a table, so that a bind is compared with all of them in one step."""

    def __init__(self, slots: list[Slot], scratch: Buffer | None) -> None:
        self.moved = set(slots)  # whoever gives a slot other memory adds it here
        self._columns = {slot: column for column, slot in enumerate(slots)}
        self._names = [*(slot.plan.name for slot in slots), "the scratch memory"]
        self._inputs = sum(slot.is_input for slot in slots)  # they come first
        self._starts, self._ends = np.zeros((2, 2, len(self._names)), np.uint64)
        self._note(_OWN, -1, scratch)

    def check_apart(self, buffer: Buffer, slot: Slot) -> None:
        """Only two inputs may be bound to the same memory, since the NPU writes neither."""
        for moved in self.moved:
            self._note(_OWN, self._columns[moved], moved.own_buffer)
            self._note(_BOUND, self._columns[moved], moved.bound_slice)
        self.moved = set()
        overlaps = (self._starts < buffer.address + slot.least_size) & (self._ends > buffer.address)
        overlaps[:, self._columns[slot]] = False
        if slot.is_input:
            overlaps[_BOUND, : self._inputs] = False
        if overlaps.any():
            name = self._names[overlaps.any(axis=0).argmax()]
            raise InputError(f"this buffer overlaps that of {name!r}, so {slot.plan.name!r} cannot use it")

    def _note(self, row: int, column: int, buffer: Buffer | None) -> None:
        if buffer is not None:
            self._starts[row, column], self._ends[row, column] = buffer.address, buffer.address + buffer.size
