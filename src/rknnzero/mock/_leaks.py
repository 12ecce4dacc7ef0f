"""What a program has left open."""

from ._context import Context
from ._kernel import RUNTIME_HEAP
from ._span import Place, place_of
from ._state import State


def find(state: State) -> list[str]:
    with state.lock:
        leaks = [f"context {handle:#x} of {_subject(context)}" for handle, context in list(state.contexts.items())]
        leaks += [f"context {handle:#x}, left by a failed rknn_init" for handle in sorted(state.stillborn)]
        leaks += [_descriptor(place_of(mem)) for mem in list(state.memory.descriptors.values())]
        leaks += [f"output of {len(data)} bytes from rknn_outputs_get" for data in list(state.output_buffers.values())]
        leaks += [f"fence fd {fd}" for fd in list(state.fences) if state.is_open_fence(fd)]
    buffers = [block for block in state.kernel.open_buffers() if block.heap != RUNTIME_HEAP]
    return leaks + [f"dma-buf of {block.size} bytes from {block.heap}" for block in buffers]


def _subject(context: Context) -> str:
    return (context.model.path or "a model given as bytes") if context.inputs else "a matrix product"


def _descriptor(place: Place) -> str:
    where = f"fd {place.fd}" if place.physical_address is None else f"physical address {place.physical_address:#x}"
    return f"descriptor of {place.size} bytes at offset {place.offset} of {where}"
