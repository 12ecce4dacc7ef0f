"""The plans of all a model's tensors, at each of its shapes. They are made before anything is bound."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rknnzero_sys import constants as c
from rknnzero_sys import ffi

from .._board.soc import core_count
from .._errors import InputError, ModelError, UnsupportedError
from .._formats.attr import Attr
from .._runtime.calls import require
from .._runtime.context import Context
from .._runtime.cores import assign_cores
from .._tensors.plans import NATIVE, Plan, plan_input, plan_output
from .._tensors.states import check_pair, plan_state, state_pairs, swapping
from .loading import Loaded
from .route import Route, choose_route, is_stack

Shape = tuple[int, ...]

_SIDES = ("INPUT", "NATIVE_INPUT", "OUTPUT", "NATIVE_OUTPUT")
_QUERIES = [getattr(c, f"RKNN_QUERY_{side}_ATTR") for side in _SIDES]
_CURRENT_QUERIES = [getattr(c, f"RKNN_QUERY_CURRENT_{side}_ATTR") for side in _SIDES]


class ModelPlans(NamedTuple):
    """Indexed by tensor, then by shape. A static model has one shape."""

    inputs: list[list[Plan]]
    outputs: list[list[Plan]]
    route: Route


def plan_model(loaded: Loaded) -> ModelPlans:
    context, description, options = loaded.context, loaded.description, loaded.options
    counts = context.query(c.RKNN_QUERY_IN_OUT_NUM, "rknn_input_output_num")
    lengths = (counts.n_input, counts.n_input, counts.n_output, counts.n_output)
    if description.dynamic:
        require(context.runtime, "rknn_set_input_shapes", "a model with dynamic shapes")
        answers = [
            [context.attrs(*query) for query in zip(_CURRENT_QUERIES, lengths)]
            for _ in at_each_shape(context, counts.n_input)
        ]
    else:
        answers = [[context.attrs(*query) for query in zip(_QUERIES, lengths)]]
    if not answers:
        raise ModelError("the model has dynamic shapes, and the runtime lists none")

    names = [attr.name for attr in answers[0][0] + answers[0][2]]
    if len(set(names)) < len(names):
        raise UnsupportedError("the runtime binds tensors by name, and two of this model's have the same. Rename one")
    described = {tensor.name: tensor for tensor in description.inputs + description.outputs}
    wanted = _dtype_per_input(options.input_dtypes, names[: counts.n_input])

    sources = state_pairs(options.state, names[: counts.n_input], names[counts.n_input :])

    def binds_natively(plan: Plan) -> bool:
        is_risky = not context.traits.binds_padded_stacks and is_stack(plan, 1)
        return not (options.copying or description.batch_size > 1 or is_risky)

    def input_(k: int) -> list[Plan]:
        shapes, about = [(attrs[k], native[k]) for attrs, native, _, _ in answers], described.get(names[k])
        if k in sources:
            return plan_state(shapes, about, answers[0][2][sources[k]], binds_natively)
        return [plan_input(attr, native, about, wanted[k]) for attr, native in shapes]

    inputs = [input_(k) for k in range(counts.n_input)]

    def output(k: int, mode: str) -> list[Plan]:
        about, batch = described.get(answers[0][2][k].name), description.batch_size
        traits = {"packed_rows": context.traits.packs_native_rows, "repacks_on_cpu": context.traits.repacks_on_cpu}
        plans = [
            plan_output(attrs[k], native[k], about, mode=mode, batch=batch, **traits) for _, _, attrs, native in answers
        ]
        # A tensor cannot change between zero-copy and converted, so if any shape is converted, all are.
        return plans if len({plan.zero_copy for plan in plans}) == 1 else output(k, "repacked")

    every_input = [plan for plans in inputs for plan in plans]
    route = choose_route(
        options.copying,
        context.traits,
        description.batch_size,
        every_input,
        answers[0][2],
        has_operators=bool(options.operators),
    )
    mode = "float32" if options.float_outputs else NATIVE if route is Route.BOUND else "repacked"
    outputs = [output(k, mode) for k in range(counts.n_output)]
    may_swap = route is Route.BOUND and not description.dynamic and description.batch_size == 1
    for target, source in sources.items():
        check_pair(inputs[target], outputs[source])
        if may_swap and list(sources.values()).count(source) == 1:
            inputs[target], outputs[source] = swapping(inputs[target][0], outputs[source][0])
    for option, tensors in (("flush_inputs", inputs), ("flush_outputs", outputs)):
        converted = [plans[0].name for plans in tensors if not plans[0].zero_copy]
        if not getattr(options, option) and (converted or description.batch_size > 1):
            cause = f"the runtime converts {converted[0]!r} on the CPU" if converted else "this is a batch model"
            raise UnsupportedError(f"{option}=False needs zero-copy tensors, and {cause}")
    return ModelPlans(inputs, outputs, route)


def check_options(loaded: Loaded) -> None:
    """Everything that could refuse the options, so that a mistake costs no memory: an arena gives none back."""
    assign_cores(loaded.context, loaded.options.cores, loaded.options.batch_cores, core_count(loaded.soc))
    plan_model(loaded)


def set_shapes(context: Context, inputs: Sequence[Attr], shapes: Sequence[Shape]) -> None:
    attrs = ffi.new("rknn_tensor_attr[]", len(inputs))
    for attr, known, shape in zip(attrs, inputs, shapes):
        attr.index, attr.name, attr.fmt, attr.type = known.position, known.name.encode(), known.fmt, known.type
        attr.n_dims, attr.dims = len(shape), shape
    context.call("rknn_set_input_shapes", len(inputs), attrs, doing=f"for {list(shapes)}")


def at_each_shape(context: Context, input_count: int) -> Iterator[None]:
    """Set a dynamic model to each of its shapes in turn."""
    inputs = context.attrs(c.RKNN_QUERY_INPUT_ATTR, input_count)
    for shapes in zip(*(_listed_shapes(context, attr) for attr in inputs)):
        set_shapes(context, inputs, shapes)
        yield


def _listed_shapes(context: Context, attr: Attr) -> list[Shape]:
    listed = context.query(c.RKNN_QUERY_INPUT_DYNAMIC_RANGE, "rknn_input_range", index=attr.position)
    return [tuple(listed.dyn_range[row][0 : listed.n_dims]) for row in range(listed.shape_number)]


def _dtype_per_input(wanted: Any, names: list[str]) -> list[Any]:
    if isinstance(wanted, Mapping):
        for key in wanted:
            if key not in names and key not in range(len(names)):
                raise InputError(f"input_dtypes names {key!r}, and the inputs are {', '.join(map(repr, names))}")
        return [wanted.get(name, wanted.get(position)) for position, name in enumerate(names)]
    if isinstance(wanted, (list, tuple)):
        if len(wanted) != len(names):
            raise InputError(f"input_dtypes has {len(wanted)} entries, and the model has {len(names)} inputs")
        return list(wanted)
    return [wanted] * len(names)
