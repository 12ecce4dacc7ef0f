"""Models with state, several lengths or custom operators. Their layers are on the CPU, for the emulated board."""

import numpy as np
from onnx import helper

from .graph import Input, Model


class OnCpu(Model):
    def __post_init__(self):
        super().__post_init__()
        if any(len(each.shape) != 4 and each.kind == "float" for each in self.inputs):  # the toolkit makes them 4-D
            self.config["op_target"] = {"Reshape": "cpu"}

    def op(self, op_type, *inputs, **options):
        if not op_type.startswith("cst"):  # the toolkit refuses a target for a type that the graph lacks
            self.config.setdefault("op_target", {})[op_type] = "cpu"
        return super().op(op_type, *inputs, **options)


def _on_cpu(name, shapes, int8=False, **config):
    return OnCpu(name, [Input(name, shape, "float") for name, shape in shapes.items()], int8, config)


def _states(name, int8):
    """Each element has a factor of its own, so that a transposed state shows. `k` has equal C, H and W."""
    shapes = {"h": [1, 16], "c": [2, 3, 4], "k": [1, 6, 6, 6], "m": [1, 5, 4, 8], "v": [1, 2, 3, 4, 5]}
    m = _on_cpu(name, {"x": [1, 16], **shapes}, int8)
    m.output(m.op("Sub", "x", "h", out="y"))
    for state, shape in shapes.items():
        shift = "x" if state == "h" else m.normal(shape, 1)
        m.output(m.op("Sigmoid", m.op("Add", m.op("Mul", state, m.normal(shape, 2)), shift), out=f"new_{state}"))
    return m


def states_fp16():
    return _states("states_fp16", False)


def states_i8():
    """No output has the scale of its input."""
    return _states("states_i8", True)


def dynamic_state():
    """The first two sets of shapes have the same state."""
    sets = [[[1, 5, rows, 8], [1, 5, state_rows, 8]] for rows, state_rows in ((2, 2), (4, 2), (6, 4))]
    m = _on_cpu("dynamic_state", {"x": [1, 5, "rows", 8], "h": [1, 5, "state_rows", 8]}, dynamic_input=sets)
    m.output(m.op("Sigmoid", "x", out="y"))
    return m.output(m.op("Sigmoid", "h", out="new_h"))


def _lengths(name, order):
    kinds = {"ids": "ids", "mask": "float"}
    sets = [[[1, length]] * 2 for length in (32, 8, 16)]
    m = OnCpu(name, [Input(each, [1, "length"], kinds[each]) for each in order], False, {"dynamic_input": sets})
    for each in order:
        if each == "ids":
            m.output(m.op("Gather", m.normal((100, 8), 1), "ids", out="rows"))
        else:
            m.output(m.op("Sigmoid", "mask", out="gate"))
    return m


def three_lengths():
    return _lengths("three_lengths", ("mask", "ids"))


def ids_before_mask():
    """Runtimes 1.5.2 and 1.6.0 crash at load, but not with static shapes, nor with the Reshapes on the NPU."""
    return _lengths("ids_before_mask", ("ids", "mask"))


class Blend:
    op_type = "cstBlend"

    def shape_infer(self, node, in_shapes, in_dtypes):
        return in_shapes[:1], in_dtypes[:1]

    def compute(self, node, inputs):
        return [inputs[0] + inputs[1]]


class Halves:
    op_type = "cstHalves"

    def shape_infer(self, node, in_shapes, in_dtypes):
        *leading, last = in_shapes[0]
        return [[*leading, last // 2]] * 2, in_dtypes[:1] * 2

    def compute(self, node, inputs):
        return np.split(inputs[0], 2, -1)


def two_operators():
    """Two nodes of one operator with different attributes, a standard one between them, and one with two outputs."""
    m = _on_cpu("two_operators", dict.fromkeys("ab", (1, 5, 2, 8)))
    m.custom_op = Blend(), Halves()
    first = m.op("cstBlend", "a", "b", weight=0.25, count=3, name_of="first", factors=[1.5, 2.5], axes=[1, 2])
    second = m.op("cstBlend", m.op("Sigmoid", first), "b", weight=2.0, note='"grün"\\\n', labels=["a", "b, c"])
    m.nodes.append(helper.make_node("cstHalves", [second], ["left", "right"], name="halves"))
    m.outputs.update(left=[1, 5, 2, 4], right=[1, 5, 2, 4])
    return m


def operator_constant():
    """Runtime 1.6.0 never gives the operator its second input."""
    m = Model("operator_constant", [Input("a", [1, 6], "float")], False)
    m.custom_op = Blend()
    m.outputs[m.op("cstBlend", "a", m.normal([1, 6], 1), out="y")] = [1, 6]
    return m


def dynamic_operator():
    """Runtimes 1.5.2 and 1.6.0 crash at load, and the file does not list the operator."""
    sets = [[[1, 5, rows, 8]] * 2 for rows in (2, 4)]
    m = _on_cpu("dynamic_operator", dict.fromkeys("ab", (1, 5, "rows", 8)), dynamic_input=sets)
    m.custom_op = Blend()
    m.outputs[m.op("cstBlend", "a", "b", out="y")] = [1, 5, "rows", 8]
    return m


NETWORKS = (
    *(states_fp16, states_i8, dynamic_state, three_lengths, ids_before_mask),
    *(two_operators, operator_constant, dynamic_operator),
)
