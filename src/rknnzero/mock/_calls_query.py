"""rknn_query."""

from collections.abc import Callable
from typing import Any

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._formats.recording_manifest import CURRENT_QUERIES, QUERIES
from . import _attrs, _profile
from . import _layout_rules as rules
from ._calls_context import free_sram
from ._context import Context
from ._kernel import DRIVER_VERSION
from ._layout import OPAQUE
from ._misuse import Refused, bad_argument
from ._state import State, c_function, required

# Query: whether it is about inputs, and which view of the tensor it gives.
_ATTR_QUERIES = {
    c.RKNN_QUERY_INPUT_ATTR: (True, "normal"),
    c.RKNN_QUERY_OUTPUT_ATTR: (False, "normal"),
    c.RKNN_QUERY_NATIVE_INPUT_ATTR: (True, "native"),
    c.RKNN_QUERY_NATIVE_OUTPUT_ATTR: (False, "native"),
    c.RKNN_QUERY_NATIVE_NHWC_INPUT_ATTR: (True, "native"),
    c.RKNN_QUERY_NATIVE_NHWC_OUTPUT_ATTR: (False, "nhwc"),
    c.RKNN_QUERY_CURRENT_INPUT_ATTR: (True, "normal"),
    c.RKNN_QUERY_CURRENT_OUTPUT_ATTR: (False, "normal"),
    c.RKNN_QUERY_CURRENT_NATIVE_INPUT_ATTR: (True, "native"),
    c.RKNN_QUERY_CURRENT_NATIVE_OUTPUT_ATTR: (False, "native"),
}
_RECORDED_AS = {getattr(c, f"RKNN_QUERY_{name}_ATTR"): name for name in QUERIES + CURRENT_QUERIES}
_SHORT_MEM_SIZE = 8  # Its first two fields.


@c_function("rknn_context", "rknn_query_cmd", "void *", "uint32_t")
def rknn_query(state: State, handle: int, query: int, info: Any, size: int) -> None:
    context = state.context(handle)
    required(info)
    if query not in state.known_values("RKNN_QUERY_"):
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    if query in _ATTR_QUERIES:
        _tensor_attr(state, context, query, _struct("rknn_tensor_attr", info, size))
    elif query == c.RKNN_QUERY_MEM_SIZE:
        _mem_size(state, context, info, size)
    elif query in _OTHER_QUERIES:
        struct, answer = _OTHER_QUERIES[query]
        answer(state, context, _struct(struct, info, size))
    else:
        raise Refused(c.RKNN_ERR_FAIL if query == c.RKNN_QUERY_DEVICE_MEM_INFO else c.RKNN_ERR_PARAM_INVALID)


def _struct(name: str, info: Any, size: int) -> Any:
    if size < ffi.sizeof(name):
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    return ffi.cast(f"{name} *", info)


def _tensor_attr(state: State, context: Context, query: int, attr: Any) -> None:
    is_input, view = _ATTR_QUERIES[query]
    dynamic = context.model.description.dynamic
    if query >= c.RKNN_QUERY_CURRENT_INPUT_ATTR and not (dynamic and context.has_shape):
        raise Refused(c.RKNN_ERR_CTX_INVALID if dynamic or view == "native" else c.RKNN_ERR_MODEL_INVALID)
    follows_shape = view == "normal" or query >= c.RKNN_QUERY_CURRENT_INPUT_ATTR
    signature = context.signature if follows_shape else context.model.signatures[0]
    tensors = signature.inputs if is_input else signature.outputs
    if attr.index >= len(tensors) or context.flags & c.RKNN_FLAG_COLLECT_MODEL_INFO_ONLY:
        if query == c.RKNN_QUERY_NATIVE_OUTPUT_ATTR:
            raise bad_argument(f"This context has no native output {attr.index}. Check the index and the init flags.")
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    tensor = tensors[attr.index]
    binding = (context.inputs if is_input else context.outputs)[attr.index].binding
    changed_by_binding = view == "native" and binding and rules.native(tensor).fmt != OPAQUE
    if context.model.replay and not changed_by_binding:
        manifest, shape = context.model.replay.manifest, context.model.signatures.index(context.signature)
        answers = manifest["dynamic_attributes"][shape] if dynamic and context.has_shape else manifest["attributes"]
        _attrs.fill_recorded(attr, answers[_RECORDED_AS[query]][attr.index])
        return
    if view == "normal":
        _attrs.fill_normal(
            attr, tensor, pads_all=state.quirks.pads_all_inputs or query == c.RKNN_QUERY_CURRENT_INPUT_ATTR
        )
    elif view == "native":
        _attrs.fill_native(attr, tensor, binding.mode.layout if binding else None)
    elif dynamic:
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    else:
        _attrs.fill_native_nhwc_output(attr, tensor)
    if state.quirks.garbles_copied_batches and tensor.batch_size > 1 and not is_input:
        attr.dims[0] = tensor.batch_size  # Even if a sample's first dimension is not 1.
    if tensor.is_one_of(state.quirks.unknown_types) and view == "normal":
        attr.type = state.quirks.unknown_type_code


def _mem_size(state: State, context: Context, info: Any, size: int) -> None:
    if size < _SHORT_MEM_SIZE:
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    model = context.model
    sizes = (model.weight_size, model.internal_size, context.allocated, model.soc.sram, free_sram(state, context))
    answer = ffi.new("rknn_mem_size *", sizes)
    whole = ffi.sizeof("rknn_mem_size")
    ffi.memmove(info, answer, whole if size >= whole else _SHORT_MEM_SIZE)


def _in_out_num(state: State, context: Context, answer: Any) -> None:
    answer.n_input, answer.n_output = len(context.inputs), len(context.outputs)


def _sdk_version(state: State, context: Context, answer: Any) -> None:
    answer.api_version = f"{state.version} (mock)".encode()
    answer.drv_version = DRIVER_VERSION.encode()


def _custom_string(state: State, context: Context, answer: Any) -> None:
    answer.string = context.model.description.custom_string.encode()[: len(answer.string) - 1]


def _perf_run(state: State, context: Context, answer: Any) -> None:
    answer.run_duration = context.run_microseconds


def _perf_detail(state: State, context: Context, answer: Any) -> None:
    profiled = context.flags & c.RKNN_FLAG_COLLECT_PERF_MASK and context.runs
    text = _profile.table(context, state.quirks.profile_form) if profiled else ""
    context.perf_text = ffi.new("char[]", text.encode())
    answer.perf_data, answer.data_len = context.perf_text, len(text)


def _input_range(state: State, context: Context, answer: Any) -> None:
    if not context.model.description.dynamic:
        raise Refused(c.RKNN_ERR_MODEL_INVALID)
    if answer.index >= len(context.inputs):
        raise Refused(c.RKNN_ERR_PARAM_INVALID)
    tensors = [signature.inputs[answer.index] for signature in context.model.signatures]
    for row, tensor in enumerate(tensors):
        layout = rules.interleaved(tensor, tensor.dtype)
        answer.fmt, answer.n_dims = layout.fmt, len(layout.dims)
        answer.dyn_range[row] = layout.dims
    answer.name = tensors[0].name.encode()[: c.RKNN_MAX_NAME_LEN - 1]
    answer.shape_number = len(tensors)


_OTHER_QUERIES: dict[int, tuple[str, Callable[[State, Context, Any], None]]] = {
    c.RKNN_QUERY_IN_OUT_NUM: ("rknn_input_output_num", _in_out_num),
    c.RKNN_QUERY_PERF_DETAIL: ("rknn_perf_detail", _perf_detail),
    c.RKNN_QUERY_PERF_RUN: ("rknn_perf_run", _perf_run),
    c.RKNN_QUERY_SDK_VERSION: ("rknn_sdk_version", _sdk_version),
    c.RKNN_QUERY_CUSTOM_STRING: ("rknn_custom_string", _custom_string),
    c.RKNN_QUERY_INPUT_DYNAMIC_RANGE: ("rknn_input_range", _input_range),
}
