"""What an output's last operators do to its scale and native layout. Only the source graph names them."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from .._formats.description import TensorDescription
from ._outline import Outline
from ._tensor import Padding

_COPIES = {"Identity", "Dropout"}
# The toolkit drops these where they change nothing, as a product with 1 does. The outline has no constants to tell by.
_MAYBE_IDLE = {"Cast", "Mul", "Div", "Add", "Sub", "Pow", "Sum", "Mean", "Concat"}
_QUANTISERS = {"QuantizeLinear", "DequantizeLinear"}
_SATURATED = 0.9999  # The runtime gives a sigmoid that reaches this the whole range up to 1.
_RESHAPES = {*_COPIES, "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DepthToSpace", "SpaceToDepth"}
_REPEATS = {"Resize", "Upsample", "Tile", "Expand", "Pad"}
# These can narrow the range of their input, yet keep its scale. The file has only the narrow range.
_SELECTIONS = {"Slice", "Split", "Gather", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "AveragePool"}
_SELECTIONS |= {"ReduceMean"}

_CONVOLUTIONS = {"Conv", "ConvTranspose", "GlobalAveragePool", "ReduceMean", "ReduceSum"}  # as they are compiled
_FOLDED = {*_COPIES, *_QUANTISERS, "BatchNormalization", "Relu", "LeakyRelu", "PRelu", "Clip"}
# In float16, a convolution that ends in one of these reports so many times its channel groups.
_GROUP_COPIES = {"Sigmoid": 2, "Tanh": 2, "HardSigmoid": 2, "Elu": 3, "Softplus": 3, "HardSwish": 3, "Mish": 3}
_SWISH_COPIES = 3


def _back(outline: Outline, name: str, through: Collection[str]) -> Iterator[str]:
    """A tensor, and those before it for as long as these operators made them."""
    for _ in range(len(outline) + 1):  # A damaged graph may have a circle.
        yield name
        if _operator(outline, name) not in through:
            return
        name = outline[name].inputs[0]


def _operator(outline: Outline, name: str) -> str | None:
    return outline[name].operator if name in outline and outline[name].inputs else None


def _last_operators(outline: Outline, name: str, also: Collection[str] = ()) -> list[str | None]:
    """Back to the one that sets the scale."""
    return [_operator(outline, each) for each in _back(outline, name, {*_RESHAPES, *_REPEATS, *_SELECTIONS, *also})]


def with_true_scale(outline: Outline, output: TensorDescription) -> TensorDescription:
    """The range of a sigmoid's input is widened to hold 0, and so that of its output holds 0.5."""
    if output.scale is None or _last_operators(outline, output.name)[-1] != "Sigmoid":
        return output
    return output._replace(scale=_as_a_sigmoid(output, output.scale))


def _as_a_sigmoid(output: TensorDescription, scale: float) -> float:
    limits = np.iinfo(str(output.dtype))
    whole = 1 / (limits.max - limits.min if output.zero_point else limits.max)
    least = whole / 2 if output.zero_point and scale < _SATURATED * whole else whole
    return max(scale, least)


def _may_be_a_sigmoid(outline: Outline, name: str) -> bool:
    """Whether it is one, if the toolkit dropped each last operator that has only one computed input."""
    for _ in range(len(outline)):
        operator = _operator(outline, name)
        if operator not in {*_MAYBE_IDLE, *_RESHAPES, *_REPEATS}:
            return operator == "Sigmoid"
        computed = [each for each in outline[name].inputs if _operator(outline, each)]
        if not computed or (operator in _MAYBE_IDLE and len(computed) > 1):
            break
        name = computed[0]
    return False


def scale_doubt(outline: Outline, output: TensorDescription) -> str | None:
    """Why the runtime may report another scale than the file's."""
    if output.name not in outline:
        return "some last operators change it, and the mock has no ONNX graph that names them"
    # Where such an operator changes nothing, the toolkit drops it with the quantisation that the source gave it.
    for operator in _last_operators(outline, output.name, also=_QUANTISERS):
        if operator in _SELECTIONS:
            return f"{operator} may keep the scale of its input, which the file does not state"
    scale = with_true_scale(outline, output).scale
    if scale and _as_a_sigmoid(output, scale) != scale and _may_be_a_sigmoid(outline, output.name):
        return "it has a sigmoid's wider scale if the operators after that change nothing, as a product with 1 does"
    return None


def selected_from(outline: Outline, output: TensorDescription) -> list[str]:
    """The tensors before an output that the runtime may give the same scale."""
    return list(_back(outline, output.name, {*_RESHAPES, *_REPEATS, *_SELECTIONS}))[1:]


def merged_products(outline: Outline, inputs: Collection[str]) -> Iterator[str]:
    """Each product with a constant that follows another, with only the source's quantisers between them."""

    def source(name: str) -> str:
        return list(_back(outline, name, _QUANTISERS))[-1]

    def scales(name: str) -> bool:
        factors = map(source, outline[name].inputs) if _operator(outline, name) == "Mul" else ()
        return any(factor not in inputs and not _operator(outline, factor) for factor in factors)

    for name in filter(scales, outline):
        if any(source(factor) != factor and scales(source(factor)) for factor in outline[name].inputs):
            yield name


def padding(outline: Outline, output: TensorDescription) -> Padding:
    if output.name not in outline:
        return Padding()
    *_, name = _back(outline, output.name, _FOLDED)
    operator, copies = _operator(outline, name), 1
    if operator in _GROUP_COPIES:
        name, copies = outline[name].inputs[0], _GROUP_COPIES[operator]
    elif operator == "Mul" and (gated := _swish_input(outline, name)):
        name, copies = gated, _SWISH_COPIES
    *_, name = _back(outline, name, {*_COPIES, *_QUANTISERS, "BatchNormalization"})
    if _operator(outline, name) not in _CONVOLUTIONS:
        return Padding(multiple=1)
    return Padding(copies=copies if output.dtype == "float16" else 1)


def _swish_input(outline: Outline, product: str) -> str | None:
    factors = outline[product].inputs
    gated = [outline[name].inputs[0] for name in factors if _operator(outline, name) == "Sigmoid"]
    return next((name for name in gated if name in factors), None)
