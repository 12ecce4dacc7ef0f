"""Whether a buffer that the user brings can serve a tensor."""

from __future__ import annotations

from .._errors import InputError
from .._handover.descriptors import check_reachable
from ..memory._buffer import Buffer, mapping_of
from .loading import Loaded
from .slot import Contents, Slot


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


def check_apart(buffer: Buffer, slot: Slot, inputs: list[Slot], outputs: list[Slot], scratch: Buffer | None) -> None:
    """Only two inputs may be bound to the same memory, since the NPU writes neither."""
    others = [(other.bound_slice, other.plan.name) for other in outputs if other is not slot]
    others += [(other.own_buffer, other.plan.name) for other in inputs + outputs if other is not slot]
    if not slot.is_input:
        others += [(other.bound_slice, other.plan.name) for other in inputs]
    start, end = buffer.address, buffer.address + slot.least_size
    for other, name in [*others, (scratch, "the scratch memory")]:
        if other and (address := other.address) < end and start < address + other.size:
            raise InputError(f"this buffer overlaps that of {name!r}, so {slot.plan.name!r} cannot use it")
