"""The C functions that copy tensors in and out."""

from typing import Any

import numpy as np

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._base.arrays import Array
from . import _layout_rules as rules
from ._context import Context, Port
from ._memory import bytes_at
from ._misuse import Refused, bad_argument, bad_state
from ._modes import Fed, Mode, check_batch_output, input_mode
from ._span import address_of
from ._state import State, c_function, required
from ._tensor import Tensor


@c_function("rknn_context", "uint32_t", "rknn_input *")
def rknn_inputs_set(state: State, handle: int, count: int, inputs: Any) -> None:
    context = state.idle_context(handle)
    if context.flags & c.RKNN_FLAG_DISABLE_FLUSH_INPUT_MEM_CACHE:
        raise bad_state("With DISABLE_FLUSH_INPUT_MEM_CACHE nothing flushes these inputs. Bind them instead.")
    if count > len(context.inputs):
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    given = {entry.index: _read_input(state, context, entry) for entry in required(inputs)[0:count]}
    if not context.used_inputs_set:
        context.used_inputs_set = True
        for tensor, port in context.ports():
            if port.binding and (port.binding.mode.zero_copy or not tensor.is_input):
                port.binding = None
    for index, fed in given.items():
        port = context.inputs[index]
        if port.binding and not port.binding.mode.native:
            raise bad_state(f"The {port.binding.mode.tensor.label} is bound. Write into its memory instead.")
        if port.binding:
            port.binding.mode.write(port.binding.memory(), fed.stored())
        port.fed, port.refused = fed, False


def _read_input(state: State, context: Context, entry: Any) -> Fed:
    if entry.index >= len(context.inputs):
        raise bad_argument(f"There is no input {entry.index}. Use an index below {len(context.inputs)}.")
    tensor = context.signature.inputs[entry.index]
    if entry.buf == ffi.NULL:
        raise bad_argument(f"The buf of {tensor.label} is NULL. Point it at the data.")
    if tensor.batch_size > 1 and (len(tensor.shape) != 4 or tensor.shape[1] not in rules.IMAGE_CHANNELS):
        raise bad_argument(f"The runtime copies only pictures into a batch model. Bind {tensor.label} instead.")
    mode = input_mode(tensor, entry.type, entry.fmt, entry.pass_through)
    mode.check_convertible(state.quirks)
    size = mode.layout.nbytes
    if not mode.native and entry.size < size // tensor.batch_size:
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    if entry.size < size or (mode.native and entry.size > size):
        raise bad_argument(f"The {tensor.label} takes {size} bytes in this mode, not {entry.size}. Give that many.")
    return mode.read(bytes_at(entry.buf, size))


@c_function("rknn_context", "uint32_t", "rknn_output *", "rknn_output_extend *", locked=False)
def rknn_outputs_get(state: State, handle: int, count: int, outputs: Any, options: Any) -> None:
    state.context(handle).finish_job()
    context = state.idle_context(handle)
    if context.flags & c.RKNN_FLAG_DISABLE_FLUSH_OUTPUT_MEM_CACHE:
        raise bad_state("With DISABLE_FLUSH_OUTPUT_MEM_CACHE nothing invalidates these outputs. Bind them instead.")
    if count > len(context.outputs):
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    # Entry k is output k, whatever its `index` says.
    for entry, tensor, port in zip(required(outputs)[0:count], context.signature.outputs, context.outputs):
        stored = _stored_output(tensor, port)
        if state.quirks.garbles_copied_batches:
            check_batch_output(tensor, tensor.dtype)
        layout = rules.graph_order(tensor, np.dtype(np.float32) if entry.want_float else tensor.dtype)
        mode = Mode(tensor, layout, native=False, zero_copy=False)
        if tensor.dtype == np.bool_:
            mode.check_convertible(state.quirks)
        if layout.dtype == np.int32 and not state.quirks.copies_out_int32:
            raise bad_argument(f"This runtime copies nothing of the int32 {tensor.label}. Bind it, or set want_float.")
        if not entry.is_prealloc:
            buffer = ffi.new("char[]", layout.nbytes)
            state.output_buffers[address_of(buffer)] = buffer
            entry.buf, entry.size = buffer, layout.nbytes
        elif entry.buf == ffi.NULL or entry.size < layout.nbytes:
            raise bad_argument(f"The buf of {tensor.label} is NULL or too small. Give it {layout.nbytes} bytes.")
        mode.write(bytes_at(entry.buf, layout.nbytes), stored)


def _stored_output(tensor: Tensor, port: Port) -> Array:
    if port.binding:
        memory = port.binding.memory()
        if port.binding.mode.native:
            return port.binding.mode.read(memory).stored()
    if port.stored is None:
        raise bad_state(f"The {tensor.label} has not been computed. Call rknn_run first.")
    return port.stored


@c_function("rknn_context", "uint32_t", "rknn_output *")
def rknn_outputs_release(state: State, handle: int, count: int, outputs: Any) -> None:
    if count > len(state.context(handle).outputs):
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    for entry in required(outputs)[0:count]:
        if entry.is_prealloc or entry.buf == ffi.NULL:
            continue
        if state.output_buffers.pop(address_of(entry.buf), None) is None:
            raise bad_state("This output was released before, or rknn_outputs_get did not make it. Release each once.")
