"""The models of tests/cases: each once showed a fault, and not all of them load on every runtime."""

import numpy as np
from onnx import TensorProto

from .graph import Input, Model

STATE_SHAPES = {
    "avg": [2, 1, 32],
    "key": [2, 16, 1, 24],
    "val": [2, 16, 1, 12],
    "val2": [2, 16, 1, 12],
    "conv1": [2, 1, 32, 30],
    "conv2": [2, 1, 32, 30],
}


def _decay(m, name):
    m.output(m.op("Add", m.op("Mul", name, m.const([0.5])), m.const([0.25]), out=f"new_{name}"))


def _count(m, name):
    m.output(m.op("Add", name, m.const([1], np.int64), out=f"new_{name}"))


def forty_inputs():
    on_cpu = {"op_target": {"Sigmoid": "cpu"}}
    m = Model("forty_inputs", [Input(f"x{k}", [1, 5, 2, 4], "float") for k in range(40)], False, on_cpu)
    for k in range(40):
        m.output(m.op("Sigmoid", f"x{k}", out=f"y{k}"))
    return m


def thirty_five_states():
    """The tensors of a streaming Zipformer."""
    counters = [Input(f"cached_len_{k}", [2, 1], "ids") for k in range(5)]
    states = [Input(f"cached_{kind}_{k}", shape, "float") for kind, shape in STATE_SHAPES.items() for k in range(5)]
    m = Model("thirty_five_states", [Input("x", [1, 8, 16], "float"), *counters, *states], False)
    m.output(m.op("MatMul", "x", m.normal((16, 16), 1), out="y"))
    for counter in counters:
        more = m.op("Add", m.op("Cast", counter.name, to=TensorProto.FLOAT), m.const([1]))  # see `int64_add`
        m.output(m.op("Cast", more, to=TensorProto.INT64, out=f"new_{counter.name}"))
    for state in states:
        _decay(m, state.name)
    return m


def native_3d():
    """The runtime reports its native dimensions with two more 1s."""
    m = Model("native_3d", [Input("k", [2, 1, 32], "float")], False)
    _decay(m, "k")
    return m


def npu_1d():
    """Runtime 1.6.0 crashes on the bind of its input."""
    m = Model("npu_1d", [Input("k", [24], "float")], False)
    _decay(m, "k")
    return m


def cpu_erf():
    """Runtime 1.5.2 aborts at load."""
    m = Model("cpu_erf", [Input("x", [1, 6, 4, 8], "float")], False, {"op_target": {"Erf": "cpu"}})
    return m.output(m.op("Erf", "x", out="y"))


def int64_add():
    """Runtime 1.5.2 aborts at the first run."""
    m = Model("int64_add", [Input("n", [2, 1], "ids")], False)
    _count(m, "n")
    return m


CASES = {build.__name__: build for build in (forty_inputs, thirty_five_states, native_3d, npu_1d, cpu_erf, int64_add)}
