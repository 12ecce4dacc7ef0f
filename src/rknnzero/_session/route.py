"""How a session's tensors reach the runtime. It is one way for all of them, since mixing goes wrong."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from rknnzero_sys import constants as c

from .._errors import UnsupportedError
from .._formats.attr import Attr
from .._runtime.traits import Traits
from .._tensors.plans import Plan, is_picture


class Route(enum.Enum):
    BOUND = enum.auto()
    COPIED = enum.auto()  # by `rknn_inputs_set` and `rknn_outputs_get`
    STAGED = enum.auto()  # by us, to and from the runtime's own memory, where those calls are broken


def choose_route(
    copying: bool | None,
    traits: Traits,
    batch: int,
    inputs: Sequence[Plan],
    outputs: Sequence[Attr],
    *,
    has_operators: bool = False,
) -> Route:
    """Unless the user has chosen, a session copies if binding its tensors is not known to be right."""
    stack = None if traits.binds_padded_stacks else next((plan for plan in inputs if is_stack(plan, batch)), None)
    if copying is None:
        copying = (
            stack is not None
            or (not traits.strides_converted_inputs and any(p.has_padded_rows and not p.zero_copy for p in inputs))
            or any(attr.type == c.RKNN_TENSOR_INT16 for attr in outputs)  # bound, they make runs of 1.6.0 fail
        )
    # Every runtime that was tried crashes on copying anything but pictures into a batch model.
    calls_break = batch > 1 and (traits.garbles_copied_batches or not all(is_picture(plan.attr) for plan in inputs))
    calls_break |= any(attr.type == c.RKNN_TENSOR_INT32 for attr in outputs)  # they copy none of it, and return 0
    # With custom operators, 1.6.0 leaks the inputs and outputs of a context that never bound them.
    calls_break |= has_operators and not stack
    route = Route.BOUND if not copying else Route.STAGED if calls_break else Route.COPIED
    if stack and route is not Route.COPIED and traits.binds_padded_stacks is False:
        raise UnsupportedError(
            f"this runtime can crash on the bind of an input like {stack.name!r}, whose first dimension is over 1. "
            "Pass copying=True, which needs a model without rknn_batch_size or int32 outputs"
        )
    return route


def is_stack(plan: Plan, batch: int) -> bool:
    """Whether each sample is a stack that the NPU reads in place. Only plain pixels in unpadded rows never crashed."""
    dims = plan.attr.dims
    if not dims or dims[0] <= batch:
        return False
    if len(dims) == 1:  # the library converts these itself, so they are always bound as they are stored
        return True
    npu_may_read = plan.zero_copy and plan.storage.dtype.itemsize <= 2
    return npu_may_read and (plan.pass_through or plan.has_padded_rows)
