"""Small ONNX graphs with seeded weights."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
UNIT = {"mean": [0, 0, 0], "std": [255, 255, 255]}

ONNX_TYPES = {
    "ids": onnx.TensorProto.INT64,
    **{kind: getattr(onnx.TensorProto, kind.upper()) for kind in ("bool", "float16", "int8", "uint8", "int32")},
}


@dataclass
class Input:
    name: str
    shape: list  # as in ONNX: NCHW if 4-D; a string is a symbolic dimension
    kind: str = "image"  # image (fed as uint8), float, mask (float 0/1), or a key of ONNX_TYPES
    mean: list | None = None
    std: list | None = None

    def sample(self, rng, shape):
        """One seeded value in the ONNX layout, before mean/std."""
        if self.kind in ("int8", "uint8") or (self.kind == "image" and len(shape) != 4):
            dtype = np.int8 if self.kind == "int8" else np.uint8
            return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        if self.kind == "int32":
            return rng.integers(0, 100, shape, np.int32)
        if self.kind == "image":  # coarse blocks under fine noise, so pooling leaves a signal
            n, c, h, w = shape
            blocks = rng.integers(0, 192, (n, c, 4, 4))
            blocks = blocks[:, :, np.arange(h) * 4 // h][:, :, :, np.arange(w) * 4 // w]
            return (blocks + rng.integers(0, 64, shape)).astype(np.uint8)
        if self.kind == "ids":
            return rng.integers(0, 100, shape, dtype=np.int64)
        if self.kind == "bool":
            return rng.random(shape) < 0.5
        if self.kind == "mask":
            return (np.arange(shape[-1]) < shape[-1] * 3 // 4).astype(np.float32).reshape(shape)
        return rng.uniform(-2, 2, shape).astype(np.float32)

    def normalise(self, value):
        if self.kind in ONNX_TYPES:
            return value.astype(helper.tensor_dtype_to_np_dtype(ONNX_TYPES[self.kind]))
        value = value.astype(np.float32)
        if self.mean is None:
            return value
        mean, std = (np.float32(v).reshape(-1, *[1] * (value.ndim - 2)) for v in (self.mean, self.std))
        return (value - mean) / std


@dataclass
class Model:
    """An ONNX graph under construction, and how to compile it."""

    name: str
    inputs: list[Input]
    int8: bool
    config: dict = field(default_factory=dict)  # more arguments for RKNN.config
    batch: int | None = None
    load: dict = field(default_factory=dict)  # more arguments for RKNN.load_onnx
    cpu_only: bool = False  # fail unless the layer table has no NPU layer
    custom_op: object = None
    output_type: int = onnx.TensorProto.FLOAT
    output_types: dict = field(default_factory=dict)  # by name, where they differ
    uncut_inputs: list = field(default_factory=list)
    nodes: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    outputs: dict = field(default_factory=dict)

    def __post_init__(self):
        self.rng = np.random.default_rng(zlib.crc32(self.name.encode()))

    def const(self, value, dtype=np.float32):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def normal(self, shape, scale):
        return self.const(self.rng.normal(0, scale, shape))

    def op(self, op_type, *inputs, out=None, **attrs):
        name = f"{op_type.lower()}{len(self.nodes)}"
        out = out or f"{name}_out"
        self.nodes.append(helper.make_node(op_type, inputs, [out], name=name, **attrs))
        return out

    def conv(self, x, c_in, c_out, k=3, stride=1, out=None):
        w = self.normal((c_out, c_in, k, k), (2 / (c_in * k * k)) ** 0.5)
        pad = (k - stride + 1) // 2 if k > stride else 0
        return self.op(
            "Conv", x, w, self.normal(c_out, 0.1), out=out, kernel_shape=[k, k], strides=[stride] * 2, pads=[pad] * 4
        )

    def conv_relu(self, *args, **kwargs):
        return self.op("Relu", self.conv(*args, **kwargs))

    def dense(self, x, n_in, n_out, out=None):
        w = self.normal((n_out, n_in), n_in**-0.5)
        return self.op("Gemm", x, w, self.normal(n_out, 0.1), out=out, transB=1)

    def pool(self, x):
        return self.op("Flatten", self.op("GlobalAveragePool", x))

    def type_and_shape(self, name):
        graph = onnx.shape_inference.infer_shapes(self.to_onnx(), strict_mode=True).graph
        tensor = next(v for v in (*graph.input, *graph.value_info, *graph.output) if v.name == name).type.tensor_type
        return tensor.elem_type, [dim.dim_value or dim.dim_param for dim in tensor.shape.dim]

    def output(self, name):
        self.output_types[name], self.outputs[name] = self.type_and_shape(name)
        return self

    def cut_at(self, inner):
        """Compile only what follows this inner tensor."""
        self.uncut_inputs, self.inputs = self.inputs, [inner]
        self.load.update(inputs=[inner.name], input_size_list=[inner.shape])

    def to_onnx(self):
        info, T = helper.make_tensor_value_info, onnx.TensorProto
        graph = helper.make_graph(
            self.nodes,
            self.name,
            [info(i.name, ONNX_TYPES.get(i.kind, T.FLOAT), i.shape) for i in self.uncut_inputs or self.inputs],
            [info(name, self.output_types.get(name, self.output_type), shape) for name, shape in self.outputs.items()],
            self.weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
