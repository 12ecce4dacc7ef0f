"""Seeded random graphs that vary what users vary: shapes, types, last operators, cuts and the toolkit's options."""

import contextlib
import math
import random

import numpy as np
import onnx
from onnx import TensorProto

from .graph import Input, Model

CHANNELS = (1, 1, 2, 3, 3, 3, 4, 5, 8, 12, 16, 17, 24, 33, 40, 80)
SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 17)
# The CPU operators that runtimes 1.5.2 and 1.6.0 have, as far as these graphs need them.
CPU_TAILS = ("Sigmoid", "Softmax", "Transpose", "Reshape", "Concat", "Slice", "Mul", "Add", "ReduceMean")
NPU_TAILS = (
    *CPU_TAILS,
    *("Sigmoid", "Tanh", "Relu", "LeakyRelu", "Clip", "Exp", "Softplus", "HardSigmoid", "Swish", "Elu"),
    *("ReduceMax", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Pad"),
)
SHAPE_FREE = ("Sigmoid", "Softmax", "Tanh", "Relu", "Clip", "Mul", "Add")
OPTIONS = (
    {"optimization_level": 0},
    {"optimization_level": 2},
    {"quantized_method": "layer"},
    {"quantized_algorithm": "kl_divergence"},
    {"quant_img_RGB2BGR": True},
    {"compress_weight": True},
    {"single_core_mode": True},
    {"custom_string": "random"},
    {"remove_reshape": True},
    {"remove_reshape": True},
    {"inputs_yuv_fmt": ["nv12"]},
)
PRECISIONS = (  # weight, whether it is quantised, options
    (36, False, {}),
    (50, True, {}),
    (4, True, {"quantized_dtype": "w16a16i"}),
    (3, True, {"quantized_dtype": "w16a16i_dfp"}),
    (2, False, {"target_platform": "rk3576", "float_dtype": "bfloat16"}),
    (1, True, {"target_platform": "rk3576", "quantized_dtype": "w4a16"}),
    (2, True, {"target_platform": "rk3576"}),
    (2, True, {"target_platform": "rk3566"}),
)
SOURCES = {"float": 40, "image": 25, "float16": 3, "uint8": 7, "int8": 4, "qdq": 5, "cast": 4, "ids": 4, "int32": 3}


class Builder:
    def __init__(self, name):
        self.random = random.Random(name)
        _, int8, config = self.random.choices(PRECISIONS, [row[0] for row in PRECISIONS])[0]
        self.m = Model(name, [], int8, dict(config))
        self.on_cpu = "target_platform" not in config and self.chance(0.45)
        self.source = self.random.choices(list(SOURCES), list(SOURCES.values()))[0]
        self.came_quantised = self.source in ("uint8", "int8", "qdq")
        self.dynamic = False

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *choices):
        return self.random.choice(choices)

    def shape_of(self, x):
        return self.m.type_and_shape(x)[1]

    def ints(self, *values):
        return self.m.const(values, np.int64)

    def build(self):
        m = self.m
        m.int8 &= not self.came_quantised
        first = self.first_input()
        body = self.body(first)
        if not (self.came_quantised or self.dynamic) and self.chance(0.12):
            m.inputs.append(Input("x1", self.shape_of(body), "float"))
            body = m.op(self.pick("Add", "Mul"), body, "x1")
        ends = [self.tail(body) for _ in range(self.pick(1, 1, 1, 2))]
        if self.chance(0.35):
            ends[0] = self.tail(ends[0])
        for end in dict.fromkeys(ends):
            m.output(self.typed(end))
        self.options(body)
        return m

    def first_input(self):
        m, kind = self.m, {"qdq": self.pick("float", "image"), "cast": "uint8"}.get(self.source, self.source)
        rank = self.pick(1, 2, 3) if kind in ("ids", "int32") else self.pick(1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 4, 4, 5)
        channels = self.pick(1, 3, 3, 3, 4) if kind in ("image", "uint8") else self.pick(*CHANNELS)
        shape = [self.pick(1, 1, 1, 1, 2), channels, *(self.pick(*SIDES) for _ in range(3))]
        x = Input("x", shape[:rank] if rank > 1 else [channels + 1], kind)
        m.inputs.append(x)
        if rank > 1 and self.source in ("float", "image", "qdq", "cast", "uint8"):
            self.normalisation(x)
        if rank in (2, 3, 4) and self.source in ("float", "image") and self.chance(0.1):
            self.dynamic, axis = True, self.pick(0, rank - 1, rank - 1) if rank > 2 else 0
            sizes = (x.shape[axis], x.shape[axis] + self.pick(1, 4, 7))
            m.config["dynamic_input"] = [[[*x.shape[:axis], size, *x.shape[axis + 1 :]]] for size in sizes]
            x.shape[axis] = "n"
        if kind in ("ids", "int32"):
            return m.op("Gather", m.normal((100, self.pick(*SIDES)), 1), "x")
        if self.source in ("cast", "float16"):
            return m.op("Mul", m.op("Cast", "x", to=TensorProto.FLOAT), m.const(1 / 128 if kind == "uint8" else 1.5))
        if self.source == "qdq":
            return self.requantised("x", 1.0 if kind == "image" and not x.mean else 1 / 40)
        if self.came_quantised:
            zero = m.const(self.pick(0, 0, 100, 128) - 128 * (kind == "int8"), kind)
            return m.op("DequantizeLinear", "x", m.const(self.pick(1 / 255, 1 / 128, 0.02)), zero)
        return "x"

    def normalisation(self, x):
        top, count = 2 if x.kind == "float" else 255, x.shape[1]
        if self.chance(0.25 if x.kind in ("float", "uint8") else 0.5):
            x.mean, x.std = ([round(self.random.uniform(0.2, 0.6) * top, 2) for _ in range(count)] for _ in "ms")
        elif self.chance(0.2 if x.kind in ("float", "uint8") else 0.8):
            x.mean, x.std = [self.pick(0, 0, top / 2)] * count, [top] * count

    def requantised(self, x, scale):
        dtype = np.int8 if self.source == "int8" else np.uint8
        steps = self.m.const(scale), self.m.const(self.pick(100, 128) - 128 * (dtype is np.int8), dtype)
        return self.m.op("DequantizeLinear", self.m.op("QuantizeLinear", x, *steps), *steps)

    def weight(self, shape, scale):
        m = self.m
        if not self.came_quantised:
            return m.normal(shape, scale)
        stored = m.const(np.clip(m.rng.normal(0, 40, shape), -127, 127), np.int8)
        return m.op("DequantizeLinear", stored, m.const(scale / 40), m.const(0, np.int8))

    def body(self, x):
        """A layer whose results may lie far from zero, as the logits of rare classes do."""
        m, shape = self.m, self.shape_of(x)
        gain = 1 / 100 if m.inputs[0].kind == "image" and not m.inputs[0].mean else 1
        shift = 0 if self.came_quantised else self.pick(0, 0, 0, -4, 4)
        gain *= 0.3 if shift else 1
        if len(shape) == 4 and self.chance(0.75):
            channels, k = self.pick(*CHANNELS), self.pick(1, 3)
            w = self.weight((channels, shape[1], k, k), gain / math.sqrt(shape[1] * k * k))
            bias = [] if self.came_quantised else [m.const(m.rng.normal(shift, 0.1, channels))]
            y = m.op("Conv", x, w, *bias, kernel_shape=[k, k], pads=[k // 2] * 4, strides=[self.pick(1, 1, 2)] * 2)
        elif len(shape) in (2, 3) and shape[-1] != "n" and not self.on_cpu and self.chance(0.5):
            y = m.op("MatMul", x, self.weight((shape[-1], self.pick(*CHANNELS)), gain / math.sqrt(shape[-1])))
        else:
            each = [1 if self.dynamic and axis != 1 else size for axis, size in enumerate(shape)]
            y = m.op("Mul", x, self.weight(each, gain))
            y = m.op("Add", y, m.const(m.rng.normal(shift, 0.2, each))) if shift else y
        return self.requantised(y, 1 / 30) if self.came_quantised else y

    def tail(self, x):
        if self.chance(0.15):
            return x
        names = CPU_TAILS if self.on_cpu else NPU_TAILS
        y = self.operator(self.pick(*(name for name in names if name in SHAPE_FREE or not self.dynamic)), x)
        return self.requantised(y, 1 / 30) if self.came_quantised and y != x else y

    def operator(self, name, x):
        m, shape = self.m, self.shape_of(x)
        rank = len(shape)
        axis = self.random.randrange(min(1, rank - 1), rank)
        if name in ("Mul", "Add"):
            return m.op(name, x, m.const(self.pick(0.5, 3.0, -2.0)))
        if name == "Swish":
            return m.op("Mul", x, m.op("Sigmoid", x))
        if name == "Clip":
            return m.op(name, x, m.const(self.pick(0.0, -1.0)), m.const(self.pick(1.0, 6.0)))
        if name == "Softmax":
            return m.op(name, x, axis=axis)
        if name == "Transpose":
            return m.op(name, x, perm=[0, *self.random.sample(range(1, rank), rank - 1)])
        if name == "Reshape":
            return m.op(name, x, self.ints(*self.pick([-1], [shape[0], -1], [1, shape[-1], -1], [1, -1, 1, shape[-1]])))
        if name == "Concat":
            return m.op(name, x, m.op("Sigmoid", x), axis=axis)
        if name == "Slice":
            return m.op(name, x, self.ints(0), self.ints((shape[axis] + 1) // 2), self.ints(axis))
        if name.startswith("Reduce"):
            return m.op(name, x, axes=[axis], keepdims=self.pick(0, 1) if rank > 1 else 1)
        if name not in ("MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Pad"):
            return m.op(name, x)
        if rank != 4:
            return x
        if name == "Resize":
            return m.op(name, x, "", m.const([1, 1, 2, 2]), mode=self.pick("nearest", "linear"))
        if name == "Pad":
            return m.op(name, x, self.ints(0, 0, 1, 1, 0, 0, 1, 1))
        return m.op(name, x, **({} if "Global" in name else {"kernel_shape": [min(2, side) for side in shape[2:]]}))

    def typed(self, x):
        """Now and then an output that is no float."""
        m = self.m
        if self.came_quantised:
            last = next(node for node in m.nodes if x in node.output)
            return last.input[0] if last.op_type == "DequantizeLinear" and self.chance(0.4) else x
        if not self.chance(0.15):
            return x
        kind = self.pick("ArgMax", "ArgMax", "Greater", "INT32", "UINT8", "FLOAT16")
        if kind == "ArgMax":
            return m.op(kind, x, axis=min(1, len(self.shape_of(x)) - 1), keepdims=1)
        if kind == "Greater":
            return m.op(kind, x, m.const(0.1))
        return m.op("Cast", m.op("Mul", m.op("Sigmoid", x), m.const(100)), to=getattr(TensorProto, kind))

    def options(self, body):
        m, x = self.m, self.m.inputs[0]
        if self.on_cpu:
            types = {node.op_type for node in m.nodes} - {"QuantizeLinear", "DequantizeLinear"}
            if any(len(shape) != 4 for shape in (x.shape, *m.outputs.values())):
                types.add("Reshape")  # The toolkit makes every tensor 4-D.
            if "ReduceMean" in types:
                types = types - {"ReduceMean"} | {"Conv", "Transpose"}
            if self.came_quantised:  # Then the toolkit knows a layer only by its dequantised output.
                made = {name for node in m.nodes if node.op_type == "QuantizeLinear" for name in node.output}
                types = {node.output[0] for node in m.nodes if node.input[0] in made}
            m.config["op_target"] = dict.fromkeys(sorted(types), "cpu")
        if self.chance(0.3):
            options = self.pick(*OPTIONS)
            is_rgb = x.kind == "image" and len(x.shape) == 4 and x.shape[1] == 3 and len(m.inputs) == 1
            if is_rgb or not {"inputs_yuv_fmt", "quant_img_RGB2BGR"} & set(options):
                m.config.update(options)
        if self.dynamic:
            return
        if len(x.shape) > 1 and x.shape[0] == 1 and self.chance(0.08):
            m.batch = self.pick(2, 3, 4)
        if body in m.outputs or self.came_quantised:
            return
        if self.chance(0.08):
            m.load["outputs"] = self.pick([body], [*m.outputs, body])
        elif self.chance(0.06):
            m.cut_at(Input(body, self.shape_of(body), "float"))


def random_model(name):
    for attempt in range(100):
        with contextlib.suppress(onnx.shape_inference.InferenceError):
            return Builder(name + "'" * attempt).build()
    raise RuntimeError(f"no valid graph for {name}")
