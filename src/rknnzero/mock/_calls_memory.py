"""The C functions that describe memory and bind it."""

from typing import Any

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from . import _layout_rules as rules
from ._calls_context import check_model_is_kept
from ._context import Binding, Port
from ._misuse import Refused, bad_argument, bad_state
from ._modes import Mode, check_batch_output, input_mode, output_mode
from ._quirks import Quirks
from ._span import NO_PHYSICAL_ADDRESS, Span, address_of
from ._state import State, c_function, required
from ._tensor import Tensor

_MEM = "rknn_tensor_mem *"
_SYNC_MODES = (c.RKNN_MEMORY_SYNC_TO_DEVICE, c.RKNN_MEMORY_SYNC_FROM_DEVICE, c.RKNN_MEMORY_SYNC_BIDIRECTIONAL)


@c_function("rknn_context", "uint32_t", returns_pointer=True)
def rknn_create_mem(state: State, handle: int, size: int) -> Any:
    state.context(handle)
    return state.memory.allocate(size)


@c_function("rknn_context", "uint64_t", "uint64_t", returns_pointer=True)
def rknn_create_mem2(state: State, handle: int, size: int, flags: int) -> Any:
    if not flags & c.RKNN_MEM_FLAG_ALLOC_NO_CONTEXT:
        state.context(handle)
    return state.memory.allocate(size, cached=not flags & c.RKNN_FLAG_MEMORY_NON_CACHEABLE)


@c_function("rknn_context", "int32_t", "void *", "uint32_t", "int32_t", returns_pointer=True)
def rknn_create_mem_from_fd(state: State, handle: int, fd: int, address: Any, size: int, offset: int) -> Any:
    state.context(handle)
    return state.memory.wrap(fd=fd, virt_addr=address, size=size, offset=offset, phys_addr=NO_PHYSICAL_ADDRESS)


@c_function("rknn_context", "uint64_t", "void *", "uint32_t", returns_pointer=True)
def rknn_create_mem_from_phys(state: State, handle: int, physical_address: int, address: Any, size: int) -> Any:
    state.context(handle)
    return state.memory.wrap(fd=-1, virt_addr=address, size=size, phys_addr=physical_address)


@c_function("rknn_context", _MEM)
def rknn_destroy_mem(state: State, handle: int, mem: Any) -> None:
    if handle:  # Memory made with no context may be destroyed with none.
        state.context(handle)
    state.memory.destroy(handle, required(mem))


@c_function("rknn_context", _MEM, "rknn_mem_sync_mode")
def rknn_mem_sync(state: State, handle: int, mem: Any, mode: int) -> None:
    if handle:
        state.context(handle)
    required(mem)
    if mode not in _SYNC_MODES:
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    state.memory.sync(mem, mode)


@c_function("rknn_context", _MEM)
def rknn_set_weight_mem(state: State, handle: int, mem: Any) -> None:
    context = state.context(handle)
    if not context.flags & c.RKNN_FLAG_MEM_ALLOC_OUTSIDE:
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    check_model_is_kept(context)
    context.set_weights(state.memory.attach(handle, mem))


@c_function("rknn_context", _MEM)
def rknn_set_internal_mem(state: State, handle: int, mem: Any) -> None:
    state.idle_context(handle).set_internal(state.memory.attach(handle, mem))


@c_function("rknn_context", _MEM, "rknn_tensor_attr *")
def rknn_set_io_mem(state: State, handle: int, mem: Any, attr: Any) -> None:
    context = state.idle_context(handle)
    name = ffi.string(required(attr).name)
    required(mem)
    for tensor, port in context.ports():
        if tensor.name.encode()[: c.RKNN_MAX_NAME_LEN - 1] != name:
            continue
        try:
            span = state.memory.attach(handle, mem)
            mode = _mode(tensor, attr, span, state.quirks)
        except Refused:
            port.binding, port.refused = None, True
            raise
        mode.check_convertible(state.quirks)
        shape = context.model.signatures.index(context.signature)
        if span.identity and not span.made_by_runtime and span.shapes.setdefault(address_of(mem), shape) != shape:
            raise bad_state(
                f"The memory for {tensor.label} was bound under another shape, so the runtime would never release its "
                "import, and would take a later buffer at that address for it. Make a new descriptor for each shape."
            )
        _check_known_faults(state.quirks, mode, span, dynamic=context.model.description.dynamic)
        _bind(port, mode, span)
        if mode.zero_copy and not mode.native:
            context.fused_shapes.add(shape)
        return
    raise Refused(c.RKNN_ERR_FAIL)


def _mode(tensor: Tensor, attr: Any, span: Span, quirks: Quirks) -> Mode:
    if not tensor.is_input:
        mode = output_mode(tensor, attr.type, attr.fmt, quirks)
        check_batch_output(tensor, mode.layout.dtype)
        return mode
    mode = input_mode(tensor, attr.type, attr.fmt, attr.pass_through, rules.w_stride(tensor), attr.h_stride)
    if not mode.native and span.place.size < mode.layout.nbytes // tensor.batch_size:
        raise Refused(c.RKNN_ERR_FAIL)
    return mode


def _check_known_faults(quirks: Quirks, mode: Mode, span: Span, *, dynamic: bool) -> None:
    tensor = mode.tensor
    if mode.zero_copy:
        span.first_tensor = span.first_tensor or tensor.name
        if span.first_tensor != tensor.name:
            raise bad_state(
                f"The memory for {tensor.label} was bound to {span.first_tensor!r}, and the runtime would give it that "
                "name. Destroy the descriptor before its memory changes roles."
            )
    is_padded = rules.is_image(tensor) and rules.w_stride(tensor) != tensor.shape[3]
    is_stack = tensor.is_input and tensor.shape[0] > tensor.batch_size and tensor.holds_reals and not tensor.on_cpu
    if quirks.crashes_on_padded_stacks and mode.zero_copy and is_stack and (is_padded or mode.native):
        raise bad_argument(
            f"This runtime can crash on the stack {tensor.label}, if it is native or has padded rows. Copy it in."
        )
    if quirks.fails_bound_int16 and not tensor.is_input and tensor.dtype.name == "int16":
        raise bad_argument(f"This runtime fails each run while the int16 {tensor.label} is bound. Copy it out.")
    is_copied_whole = not mode.native and len(tensor.shape) != 4 and mode.layout.dtype == tensor.dtype
    if quirks.copies_whole_memory and tensor.is_input and is_copied_whole and span.place.size > mode.layout.nbytes:
        raise bad_argument(
            f"This runtime overruns its memory unless {tensor.label} has exactly {mode.layout.nbytes} bytes."
        )
    oversized = mode.native and not tensor.is_input and span.place.size > mode.layout.nbytes
    if quirks.wants_exact_dynamic_outputs and dynamic and oversized:
        raise bad_argument(
            f"This runtime can fail, garble or crash unless {tensor.label} has exactly {mode.layout.nbytes} bytes."
        )


def _bind(port: Port, mode: Mode, span: Span) -> None:
    tensor, binding = mode.tensor, Binding(mode, span)
    if tensor.batch_size > 1 and span.place.offset:
        raise bad_argument(f"A batch model ignores the offset of its {tensor.label}. Give it a buffer of its own.")
    binding.memory()
    if tensor.is_input:
        earlier = port.first_mode
    else:  # An output's mode may change along with its buffer.
        earlier = port.binding.mode if port.binding and port.binding.span is span else None
    if earlier and (earlier.native, earlier.layout.dtype) != (mode.native, mode.layout.dtype):
        raise bad_state(
            f"The {tensor.label} was bound in another mode before, on this context or on the one it was duplicated "
            "from. Keep one type and one pass_through for each tensor."
        )
    port.binding, port.first_mode, port.refused = binding, port.first_mode or mode, False
