"""Compiling a graph with rknn-toolkit2, which litters the working directory."""

import re
from pathlib import Path

import numpy as np
import onnx

CALIBRATION_SAMPLES = 8


def check(status, step):
    if status != 0:
        raise RuntimeError(f"{step} returned {status}")


def shape_sets(m):
    return m.config.get("dynamic_input") or [[i.shape for i in m.inputs]]


def samples(m, shapes, count):
    """The stored inputs are the first of the calibration set, so they do not saturate."""
    rng = np.random.default_rng(1)
    return [[i.sample(rng, shape) for i, shape in zip(m.inputs, shapes)] for _ in range(count)]


def write_calibration_set(m, shapes):
    lines = []
    for n, values in enumerate(samples(m, shapes, CALIBRATION_SAMPLES)):
        files = [f"calibration_{n}_{k}.npy" for k in range(len(values))]
        for file, value in zip(files, values):
            np.save(file, value)
        lines.append(" ".join(files))
    Path("dataset.txt").write_text("\n".join(lines) + "\n")
    return "dataset.txt"


def build(m, stem, graph):
    """Write stem.onnx and stem.rknn, and return the toolkit's object."""
    from rknn.api import RKNN

    onnx.save(graph, f"{stem}.onnx")
    onnx.save(graph, f"{m.name}.onnx")
    config = {"target_platform": "rk3588", **m.config}
    if any(i.mean for i in m.inputs):
        config["mean_values"] = [i.mean or [0] * i.shape[1] for i in m.inputs]
        config["std_values"] = [i.std or [1] * i.shape[1] for i in m.inputs]

    rknn = RKNN(verbose=True)
    check(rknn.config(**config), "config")
    for operator in m.custom_op if isinstance(m.custom_op, tuple) else filter(None, [m.custom_op]):
        check(rknn.reg_custom_op(operator), "reg_custom_op")
    check(rknn.load_onnx(f"{m.name}.onnx", **m.load), "load_onnx")
    # A dynamic model is calibrated at its largest shape, the last here.
    dataset = write_calibration_set(m, shape_sets(m)[-1]) if m.int8 else None
    check(rknn.build(do_quantization=m.int8, dataset=dataset, rknn_batch_size=m.batch), "build")
    check(rknn.export_rknn(f"{stem}.rknn"), "export_rknn")
    return rknn


def as_fed(m, shapes):
    """The stored inputs as the runtime takes them."""
    values = [np.concatenate(parts) for parts in zip(*samples(m, shapes, m.batch or 1))]
    return [np.ascontiguousarray(v.transpose(0, 2, 3, 1)) if v.ndim == 4 else v for v in values]


def simulate(rknn, fed):
    return rknn.inference([v.copy() for v in fed], data_format=["nhwc" if v.ndim == 4 else "nchw" for v in fed])


def in_onnxruntime(m, graph, shapes):
    """The source graph's outputs for the stored inputs."""
    import onnxruntime

    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    batch = samples(m, shapes, m.batch or 1)
    outputs = [session.run(None, {i.name: i.normalise(v) for i, v in zip(m.inputs, one)}) for one in batch]
    return [np.concatenate(parts) for parts in zip(*outputs)]


def compile_model(m, stem):
    """Write stem.onnx, .rknn and .npz."""
    graph = m.to_onnx()
    rknn = build(m, stem, graph)
    check(rknn.init_runtime(), "init_runtime")  # no target: the simulator
    if m.custom_op:
        graph = m.custom_op.in_standard_ops(graph)
    arrays = {}
    for n, shapes in enumerate(shape_sets(m)):
        fed, ort = as_fed(m, shapes), in_onnxruntime(m, graph, shapes)
        prefix = f"shape{n}_" if len(shape_sets(m)) > 1 else ""
        for key, group in (("input", fed), ("sim", simulate(rknn, fed)), ("ort", ort)):
            arrays.update({f"{prefix}{key}_{k}": array for k, array in enumerate(group)})
    rknn.release()
    np.savez_compressed(f"{stem}.npz", **arrays)


def layers(log):
    """(operator, target) for each row of the build log's layer table."""
    return re.findall(r"^D RKNN: \[[^]]*\] \d+ +(\w+) +\w+ +(CPU|NPU|GPU) ", log, re.M)
