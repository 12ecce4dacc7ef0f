"""The C functions that make, configure, run and destroy contexts."""

import os
import tempfile
import warnings
from typing import Any

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._errors import ModelError, users_frame
from .._formats.model_file import DECLARED_FORMAT
from . import _layout_rules as rules
from ._context import SCRATCH_OUTSIDE, Context, new_handle
from ._doubts import MockWarning
from ._layout import NHWC
from ._misuse import Refused, bad_argument, bad_state
from ._model import Model
from ._state import State, c_function, required
from ._tensor import Signature

_FIRST_FORMAT_TOO_NEW_FOR_1_4 = 6
_WATCHED_BYTES = 1 << 16


@c_function("rknn_context *", "void *", "uint32_t", "uint32_t", "rknn_init_extend *")
def rknn_init(state: State, result: Any, model: Any, size: int, flags: int, options: Any) -> None:
    required(result)[0] = 0
    required(model)
    _check_flags(state, flags)
    owner = state.context(required(options).ctx) if flags & c.RKNN_FLAG_SHARE_WEIGHT_MEM else None
    try:
        context = Context(_load(state, model, size, options), flags)
    except Refused as refusal:
        if state.quirks.refusal_leaves_a_context:
            result[0] = new_handle()
            state.stillborn.add(result[0])
        raise Refused(state.quirks.refusal_code or refusal.code) from None
    if owner and (owner.model.description.dynamic or context.model.description.dynamic):
        raise bad_argument("A dynamic model cannot share weights. Load it without RKNN_FLAG_SHARE_WEIGHT_MEM.")
    if owner and owner.flags & SCRATCH_OUTSIDE == c.RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE:
        raise bad_argument("The weights' owner has external scratch. Load it without RKNN_FLAG_INTERNAL_ALLOC_OUTSIDE.")
    context.weight_owner = owner
    if size and flags & c.RKNN_FLAG_MEM_ALLOC_OUTSIDE:
        context.model_bytes = model, ffi.buffer(model, min(size, _WATCHED_BYTES))[:]
    result[0] = _admit(state, context)


def _check_flags(state: State, flags: int) -> None:
    for known in state.known_values("RKNN_FLAG_"):
        flags &= ~known
    if flags:
        raise bad_argument(f"Runtime {state.version} does not know the flags {flags:#x}. Leave them out.")


def _load(state: State, model: Any, size: int, options: Any) -> Model:
    if size:
        loaded = Model(memoryview(ffi.buffer(model, size)), 0, None, state.soc, state.evaluators, state.facts)
    else:
        path = os.fsdecode(ffi.string(ffi.cast("char *", model)))
        offset, length = (options.real_model_offset, options.real_model_size) if options else (0, 0)
        loaded = Model(path, offset, length or None, state.soc, state.evaluators, state.facts)
    too_new = _FIRST_FORMAT_TOO_NEW_FOR_1_4 <= loaded.description.format < DECLARED_FORMAT
    if too_new and state.quirks.refuses_format_6 and state.checks_model_format:
        raise Refused(c.RKNN_ERR_FAIL)
    if loaded.description.custom_ops and not state.knows("rknn_register_custom_ops"):
        raise ModelError(
            f"The model needs the custom operators {', '.join(loaded.description.custom_ops)}, on which runtime "
            f"{state.version} aborts. They need 1.6.0 or later."
        )
    for doubt in loaded.doubts:
        if (loaded.fingerprint, doubt) not in state.warned:
            warnings.warn(f"{loaded.path}: {doubt}" if loaded.path else doubt, MockWarning, stacklevel=users_frame()[1])
            state.warned.add((loaded.fingerprint, doubt))
    return loaded


def _admit(state: State, context: Context) -> int:
    if context.flags & c.RKNN_FLAG_ENABLE_SRAM and not context.flags & SCRATCH_OUTSIDE:
        context.sram = min(context.model.internal_size, free_sram(state, context))
    if not state.kernel.has_room(context.allocated):
        raise Refused(c.RKNN_ERR_MALLOC_FAIL)
    state.kernel.reserved[context.handle] = context.allocated
    state.contexts[context.handle] = context
    return context.handle


def free_sram(state: State, context: Context) -> int:
    taken = sum(other.sram for other in list(state.contexts.values()))
    return max(0, context.model.soc.sram - taken)


def check_model_is_kept(context: Context) -> None:
    """The kernel does the reading, because it survives memory that has been unmapped."""
    if context.model_bytes is None:
        return
    pointer, expected = context.model_bytes
    with tempfile.TemporaryFile(buffering=0) as file:
        try:
            file.write(ffi.buffer(pointer, len(expected)))
            kept = os.pread(file.fileno(), len(expected), 0) == expected
        except OSError:
            kept = False
    if not kept:
        raise bad_state("The model's bytes were freed or changed. Keep them until rknn_set_weight_mem has read them.")


@c_function("rknn_context *", "rknn_context *")
def rknn_dup_context(state: State, original: Any, result: Any) -> None:
    required(result)[0] = _admit(state, state.context(required(original)[0]).duplicate())


@c_function("rknn_context")
def rknn_destroy(state: State, handle: int) -> None:
    if handle in state.stillborn:
        state.stillborn.remove(handle)
        return
    context = state.idle_context(handle)
    del state.contexts[handle]
    state.kernel.reserved.pop(handle, None)
    context.destroyed = True
    context.model.destroy_operators()
    state.memory.release_context(handle)


@c_function("rknn_context", "rknn_core_mask")
def rknn_set_core_mask(state: State, handle: int, mask: int) -> None:
    context = state.context(handle)
    if mask not in context.model.soc.core_masks or (
        mask == c.RKNN_NPU_CORE_ALL and not state.knows("RKNN_NPU_CORE_ALL")
    ):
        context.core_mask = c.RKNN_NPU_CORE_AUTO
        raise Refused(c.RKNN_ERR_FAIL)
    context.core_mask = mask


@c_function("rknn_context", "int")
def rknn_set_batch_core_num(state: State, handle: int, cores: int) -> None:
    context = state.context(handle)
    if not 1 <= cores <= context.model.soc.cores:
        raise Refused(c.RKNN_ERR_FAIL)
    context.batch_cores = cores


@c_function("rknn_context", "uint32_t", "rknn_tensor_attr *")
def rknn_set_input_shapes(state: State, handle: int, count: int, attrs: Any) -> None:
    context = state.idle_context(handle)
    if not context.model.description.dynamic:
        raise Refused(c.RKNN_ERR_MODEL_INVALID)
    if count != len(context.inputs):
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    wanted = []
    for attr in required(attrs)[0:count]:
        if attr.n_dims > c.RKNN_MAX_DIMS or (attr.n_dims == 4 and attr.fmt != NHWC):
            raise Refused(c.RKNN_ERR_PARAM_INVALID)
        wanted.append(tuple(attr.dims[0 : attr.n_dims]))
    for position, signature in enumerate(context.model.signatures):
        if wanted == _known_as(signature, fused=state.quirks.swaps_fused_shapes and position in context.fused_shapes):
            context.signature, context.has_shape = signature, True
            context.clear_ports()
            return
    raise Refused(c.RKNN_ERR_FAIL)


def _known_as(signature: Signature, *, fused: bool) -> list[tuple[int, ...]]:
    """After a zero-copy uint8 bind, 1.5.2 knows an image's shape only in NCHW order."""
    return [
        tensor.shape if fused and rules.is_image(tensor) else rules.interleaved(tensor, tensor.dtype).dims
        for tensor in signature.inputs
    ]


@c_function("rknn_context", "rknn_tensor_attr *")
def rknn_set_input_shape(state: State, handle: int, attr: Any) -> None:
    """Still exported, but withdrawn since 1.5.2."""
    state.context(handle)
    raise Refused(c.RKNN_ERR_FAIL)
