"""Where versions of the runtime differ. The library's traits are a separate table, so that this one can check it."""

from typing import Literal, NamedTuple

from rknnzero_sys import constants as c


class Quirks(NamedTuple):
    """The defaults are the least that the manuals promise, and none of the faults that only old versions showed."""

    syncs_what_it_is_given: bool = False  # Through rknn_create_mem_from_fd, its own memory included.
    uses_a_in_place: bool = False  # Of a matrix product. The manuals want a new bind after each change.
    refusal_leaves_a_context: bool = False
    refusal_code: int = 0  # In place of the code for the cause.
    refuses_format_6: bool = False
    unknown_types: tuple[str, ...] = ()  # It cannot convert such tensors. Bools only as outputs.
    unknown_type_code: int = c.RKNN_TENSOR_INT4  # "Unknown" is the code after the last that it knows.
    swaps_fused_shapes: bool = False
    garbles_copied_batches: bool = False
    pads_all_inputs: bool = False  # In the size that it reports.
    profile_form: Literal["1.5", "1.6", "2"] = "2"
    packs_native_rows: bool = False
    crashes_on_padded_stacks: bool = False
    fails_bound_int16: bool = False
    wants_exact_dynamic_outputs: bool = False
    copies_whole_memory: bool = False  # Of an input that it does not convert, and that is not 4-D.
    copies_out_int32: bool = True


_1_5_2 = Quirks(
    syncs_what_it_is_given=True,
    uses_a_in_place=True,
    refusal_leaves_a_context=True,
    unknown_types=("int16", "bool"),
    swaps_fused_shapes=True,
    garbles_copied_batches=True,
    pads_all_inputs=True,
    profile_form="1.5",
    copies_out_int32=False,
)
QUIRKS = {
    "1.4.0": _1_5_2._replace(syncs_what_it_is_given=False, refusal_code=c.RKNN_ERR_FAIL, refuses_format_6=True),
    "1.5.2": _1_5_2,
    "1.6.0": _1_5_2._replace(
        unknown_types=("bool",),
        unknown_type_code=c.RKNN_TENSOR_BFLOAT16,
        swaps_fused_shapes=False,
        pads_all_inputs=False,
        profile_form="1.6",
        packs_native_rows=True,
        crashes_on_padded_stacks=True,
        fails_bound_int16=True,
        wants_exact_dynamic_outputs=True,
        copies_whole_memory=True,
    ),
    "2.0.0b0": Quirks(),
    "2.1.0": Quirks(),
    "2.3.2": Quirks(),
}
