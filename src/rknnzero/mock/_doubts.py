"""What the mock cannot know of a model's tensors, and what would settle it."""

from __future__ import annotations

from collections.abc import Iterator

from .._formats.description import TensorDescription, lost_normalisation, source_offset
from .._formats.model_file import DECLARED_FORMAT
from ._endings import merged_products, scale_doubt, selected_from
from ._facts import Facts
from ._outline import Outline
from ._tensor import STORED_TYPES

SCALE, MEAN = "the scale and zero_point", "the mean and std"


class MockWarning(UserWarning):
    """The mock may differ from a board on this model. The message says why, and what would settle it."""


def unknown(tensor: TensorDescription, *, is_input: bool, shapes: int) -> str | None:
    """What the mock needs to know of a tensor and the file does not say."""
    if tensor.dtype not in STORED_TYPES:
        return "the dtype"
    if tensor.layout not in (None, "NCHW", "NHWC"):
        return "the layout"
    if 0 < len(tensor.shapes) < shapes:
        return "every shape"
    if tensor.dtype in ("int8", "int16") and tensor.scale is None:
        return SCALE
    if is_input and (tensor.mean is None or tensor.std is None):
        plain_integers = tensor.scale is None and "float" not in tensor.dtype
        return None if plain_integers or len(tensor.shape) < 2 else MEAN
    return None


def doubts(facts: Facts, outline: Outline) -> Iterator[str]:
    model = facts.description
    for tensor in model.inputs:
        if lost := lost_normalisation(tensor):
            yield f"{lost} The mock does as they do. A recording shows what a board's runtime does."
    if model.format == DECLARED_FORMAT:
        return
    for tensor in model.outputs:
        if model.batch_size > 1 and tensor.shape[:1] not in ((), (1,)):
            yield (
                f"Runtimes 1.5.2 and 1.6.0 misreport the shape of {tensor.name!r}, and a session there refuses this "
                "batch model. Give that output a first dimension of 1, or record the model on a board."
            )
    for tensor in model.inputs:
        is_normalised = any(tensor.mean or ()) or any(std != 1 for std in tensor.std or ())
        is_calibrated = tensor.scale is not None and source_offset(tensor) is None
        if is_normalised and is_calibrated and len(tensor.source_shape or tensor.shape) != 4:
            yield (
                f"Toolkit 2.3.2 calibrates {tensor.name!r} without its mean and std, as it is not 4-D, and the runtime "
                "applies them, so a board may lose all precision. Normalise it in the graph, or record the model."
            )
    if products := list(merged_products(outline, [tensor.name for tensor in model.inputs])):
        yield (
            f"A board may compute {', '.join(repr(tensor.name) for tensor in model.outputs)} wrongly, and the mock "
            f"does not: toolkit 2.3.2 can lose a factor where a quantised source multiplies by two constants in a row, "
            f"as at {products[0]!r}. Merge them in the graph, or record the model on a board."
        )
    unsettled = {tensor.name for tensor in model.inputs if tensor.scale is not None and tensor.name not in facts.scaled}
    reasons: dict[str, list[str]] = {}
    for tensor in model.outputs:
        if tensor.scale is not None and tensor.name not in facts.scaled and (why := scale_doubt(outline, tensor)):
            inputs = [name for name in selected_from(outline, tensor) if name in unsettled]
            reasons.setdefault(why, []).extend([tensor.name, *inputs])
    for why, names in reasons.items():
        yield (
            f"A board may give {', '.join(map(repr, names))} another scale than the mock, and clip elsewhere: {why}. "
            f"A recording settles it, and so does add_model(path, tensors={{{names[0]!r}: {{'scale': ..., "
            "'zero_point': ...}})."
        )
