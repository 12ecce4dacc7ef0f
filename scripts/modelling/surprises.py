"""The models of tests/surprises: one for each kind on which the mock once differed from a real runtime."""

import numpy as np
from onnx import TensorProto

from .graph import UNIT, Input, Model

PICTURE = [1, 3, 8, 12]
SIX_MEANS = {"mean": [0.5, -1.0, 1.0, -2.0, 2.0, -2.0], "std": [2, 1, 3, 4, 1, 1]}
SURPRISES = {}


def surprise(fill):
    """A function's name is its model's."""
    SURPRISES[fill.__name__] = lambda: fill(Model(fill.__name__, [], int8=False))
    return fill


def _given(m, shape, kind="float", *, int8=False, on_cpu=(), **normalisation):
    m.inputs.append(Input("x", list(shape), kind, **normalisation))
    m.int8 = int8
    if on_cpu:
        m.config["op_target"] = dict.fromkeys(on_cpu, "cpu")
    return "x"


def _picture(m, **options):
    return _given(m, PICTURE, "image", **UNIT, **options)


def _dequantised(m, x, scale, zero_point, dtype=np.uint8, out=None):
    return m.op("DequantizeLinear", x, m.const(scale), m.const(zero_point, dtype), out=out)


def _quantised_weights(m, shape):
    return _dequantised(m, m.const(m.rng.integers(-127, 128, shape), np.int8), 0.002, 0, np.int8)


def _requantised(m, x):
    return _dequantised(m, m.op("QuantizeLinear", x, m.const(0.02), m.const(120, np.uint8)), 0.02, 120, out="y")


def _quantised_convolution(m, on_cpu):
    x = _dequantised(m, _given(m, PICTURE, "uint8", on_cpu=on_cpu), 1 / 255, 0)
    y = m.op("Conv", x, _quantised_weights(m, (5, 3, 3, 3)), kernel_shape=[3, 3], pads=[1] * 4)
    return m.output(_requantised(m, y))


@surprise
def uint8_source(m):
    return _quantised_convolution(m, on_cpu=())


@surprise
def uint8_source_cpu(m):
    return _quantised_convolution(m, on_cpu=["y"])


@surprise
def uint8_source_1d(m):
    """The library itself converts a 1-D input."""
    x = _dequantised(m, _given(m, [8], "uint8", on_cpu=["y", "y-rs", "x_rs"]), 1 / 64, 100)
    return m.output(_requantised(m, m.op("Sigmoid", x)))


@surprise
def means_2d(m):
    x = _given(m, [1, 6], on_cpu=["Sigmoid", "Reshape"], **SIX_MEANS)
    return m.output(m.op("Sigmoid", x))


@surprise
def std_5d(m):
    x = _given(m, [1, 3, 2, 3, 4], "image", on_cpu=["Sigmoid", "Reshape"], **UNIT)
    return m.output(m.op("Sigmoid", x))


@surprise
def miscalibrated_3d(m):
    """The toolkit calibrates it without the std, and the runtime applies that."""
    return m.output(m.op("Sigmoid", _given(m, [1, 3, 8], "image", int8=True, **UNIT)))


@surprise
def six_means(m):
    x = _given(m, [1, 6, 2, 4], on_cpu=["Sigmoid"], **SIX_MEANS)
    return m.output(m.op("Sigmoid", x))


@surprise
def low_sigmoid(m):
    logits = m.op(
        "Conv", _picture(m, int8=True, on_cpu=["Conv", "Sigmoid"]), m.normal((4, 3, 1, 1), 0.3), m.const([-5] * 4)
    )
    return m.output(m.op("Sigmoid", logits))


def _two_layers(m):
    inner = m.op("Relu", m.conv(_picture(m, int8=True), 3, 6), out="inner")
    m.output(m.op("Sigmoid", m.conv(inner, 6, 5, out="logits")))
    return m


@surprise
def cut_outputs(m):
    _two_layers(m).load["outputs"] = ["logits", "inner"]
    return m


@surprise
def cut_inputs(m):
    _two_layers(m).cut_at(Input("inner", [1, 6, 8, 12], "float"))
    return m


@surprise
def reshape_removed(m):
    m.config["remove_reshape"] = True
    x = m.op("Reshape", _given(m, [1, 96]), m.const([1, 8, 3, 4], np.int64))
    return m.output(m.op("Reshape", m.conv(x, 8, 16), m.const([1, 16, 12], np.int64)))


def _convolution(m, *, int8=True, **config):
    m.config.update(config)
    return m.output(m.conv(_picture(m, int8=int8), 3, 5))


@surprise
def yuv_input(m):
    return _convolution(m, inputs_yuv_fmt=["nv12"])


@surprise
def w16a16i(m):
    return _convolution(m, quantized_dtype="w16a16i")


@surprise
def bfloat16(m):
    return _convolution(m, int8=False, target_platform="rk3576", float_dtype="bfloat16")


@surprise
def channel_groups(m):
    """A class map of 80 channels, and a map of one."""
    x = m.conv_relu(_picture(m), 3, 8)
    m.output(m.op("Sigmoid", m.conv(x, 8, 80, k=1), out="classes"))
    return m.output(m.op("ReduceMax", x, axes=[1], out="best"))


@surprise
def int32_output(m):
    x = _given(m, [1, 6, 2, 4], on_cpu=["Sigmoid", "Mul", "Cast"])
    return m.output(m.op("Cast", m.op("Mul", m.op("Sigmoid", x), m.const(100)), to=TensorProto.INT32))


@surprise
def native_stack(m):
    """Its first layer is on the NPU, and is no convolution."""
    return m.output(m.op("Mul", _given(m, [2, 33, 2, 16], int8=True), m.normal((2, 33, 2, 16), 1)))


@surprise
def dynamic_3d(m):
    """Its smaller shape leaves a part of the input's buffer unused."""
    m.config["dynamic_input"] = [[[1, 5, 4]], [[1, 5, 4096]]]
    return m.output(m.op("Sigmoid", _given(m, [1, 5, "n"], on_cpu=["Sigmoid", "Reshape"])))


@surprise
def dynamic_classes(m):
    """Runtime 1.6.0 garbles or crashes on its outputs, if their memory is larger than they are."""
    m.config["dynamic_input"] = [[[1, 24, 3, 2]], [[8, 24, 3, 2]]]
    x = _given(m, ["n", 24, 3, 2], int8=True, on_cpu=["Conv", "Mul", "ArgMax"])
    y = m.op(
        "Conv",
        x,
        m.normal((4, 24, 1, 1), 0.2),
        m.const([0.0, 0.2, 0.4, 0.6]),
        kernel_shape=[1, 1],
        pads=[0] * 4,
        strides=[1, 1],
    )
    scores = m.op("Mul", y, m.const(-2.0))
    m.output(m.op("ArgMax", scores, axis=1, keepdims=1))
    return m.output(scores)


@surprise
def sliced_input(m):
    """The runtime gives the input the scale of the slice."""
    x = _given(m, [1, 8, 2, 3], int8=True)
    return m.output(m.op("Slice", x, *(m.const([k], np.int64) for k in (0, 1, 3))))


@surprise
def two_products(m):
    """The toolkit merges them, and not into their product."""
    x = _dequantised(m, _given(m, [1, 8, 2, 4], "uint8"), 1 / 128, 128)
    y = m.op("Mul", x, _quantised_weights(m, (1, 8, 2, 4)))
    y = _dequantised(m, m.op("QuantizeLinear", y, m.const(0.002), m.const(128, np.uint8)), 0.002, 128)
    return m.output(_requantised(m, m.op("Mul", y, m.const(3.0))))


@surprise
def saturated_sigmoid(m):
    x = _given(m, [1, 5, 4, 4], int8=True)
    return m.output(m.op("Sigmoid", m.op("Mul", x, m.const(np.linspace(4.9, 5.1, 80).reshape(1, 5, 4, 4)))))


@surprise
def idle_product(m):
    """A low sigmoid, then an operator that the toolkit drops."""
    logits = m.op("Conv", _picture(m, int8=True), m.normal((4, 3, 1, 1), 0.3), m.const([-5] * 4))
    return m.output(m.op("Mul", m.op("Sigmoid", logits), m.const(1.0)))


@surprise
def idle_mean(m):
    """The mean of one value, which the source quantises anew."""
    x = _dequantised(m, _given(m, [1, 4, 4, 1], "uint8"), 1 / 255, 0)
    y = m.op("Conv", x, _quantised_weights(m, (5, 4, 1, 1)), kernel_shape=[1, 1])
    y = _dequantised(m, m.op("QuantizeLinear", y, m.const(0.02), m.const(128, np.uint8)), 0.02, 128)
    return m.output(_requantised(m, m.op("ReduceMean", y, axes=[3])))


@surprise
def flat_batch(m):
    """Its output has no batch axis."""
    m.batch = 2
    x = _given(m, [1, 5, 2, 4], on_cpu=["Sigmoid", "Reshape"])
    return m.output(m.op("Reshape", m.op("Sigmoid", x), m.const([-1], np.int64)))
