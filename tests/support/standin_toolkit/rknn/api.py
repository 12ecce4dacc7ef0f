"""Stands in for rknn-toolkit2 in `convert`'s child. It rounds only the outputs, and writes only a description.

STANDIN_SAYS is printed while it builds. STANDIN_THEN is "raise", "hang" or a signal's number. The tests that
use it also run against the real toolkit, where RKNNZERO_TOOLKIT names one.
"""

import json
import os
import struct
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


class RKNN:
    def __init__(self, verbose=False):
        self.ranges, self.batch = {}, 1

    def config(self, target_platform, mean_values=None, std_values=None, custom_string="", dynamic_input=None, **more):
        if unknown := set(more) - {"op_target", "optimization_level"}:
            raise ValueError(f"Invalid config {unknown}")
        self.soc, self.text, self.dynamic = target_platform, custom_string, dynamic_input
        self.mean, self.std, self.on_cpu = mean_values, std_values, more.get("op_target", {})

    def load_onnx(self, path):
        self.model = onnx.load(path)
        if (opset := self.model.opset_import[0].version) > 19:
            raise ValueError(f"Unsupport onnx opset {opset}, need <= 19!")
        self.session = onnxruntime.InferenceSession(path)
        self.inputs = self.session.get_inputs()
        self.names = [node.name for node in (*self.inputs, *self.session.get_outputs())]
        self.mean, self.std = self.mean or [[0]] * len(self.inputs), self.std or [[1]] * len(self.inputs)

    def _run(self, arrays):
        """The inputs as the graph gets them, then the outputs."""
        fed = [
            ((array - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))).astype(np.float32)
            if array.ndim == 4
            else array
            for array, mean, std in zip(arrays, self.mean, self.std)
        ]
        return fed + self.session.run(None, dict(zip(self.names, fed)))

    def build(self, do_quantization, dataset, rknn_batch_size):
        print("I Quantizating 1/3:  50%|#####     | 1/2\r", os.environ.get("STANDIN_SAYS", ""), sep="", flush=True)
        if (then := os.environ.get("STANDIN_THEN")) == "raise":
            raise ValueError("it went wrong")
        if then == "hang":
            Path(os.environ["STANDIN_PID"]).write_text(str(os.getpid()))
            time.sleep(600)
        elif then:
            os.kill(os.getpid(), int(then))
        for number, node in enumerate(self.model.graph.node):
            target = "CPU" if node.op_type in self.on_cpu else "NPU"
            print(
                f"D RKNN: [00:00:00.000] {number} {node.op_type} INT8 {target} (1) (1) 0 {node.op_type}:{node.name}  "
            )
            if node.op_type == "Atan":
                print(f"No lowering found for: {node.name}, node type = Atan, use CustomOperatorLower instead.")
        self.batch = rknn_batch_size or 1
        for line in Path(dataset).read_text().splitlines() if do_quantization else ():
            for name, array in zip(self.names, self._run([np.load(file) for file in line.split()])):
                if array.dtype.kind == "f":
                    low, high = self.ranges.get(name, (0, 1e-6))
                    self.ranges[name] = min(low, float(array.min())), max(high, float(array.max()))

    def hybrid_quantization_step1(self, dataset, batch, custom_hybrid):
        self.build(True, dataset, batch)
        for _, last in custom_hybrid:
            self.ranges.pop(last, None)
        RKNN.first_step = self

    def hybrid_quantization_step2(self, *files):
        vars(self).update(vars(RKNN.first_step))

    def export_rknn(self, path):
        dtypes = [np.int64 if "int64" in node.type else np.float32 for node in self.inputs]
        runs = [
            self._run(list(map(np.zeros, shapes, dtypes)))
            for shapes in self.dynamic or [[n.shape for n in self.inputs]]
        ]
        largest = max(runs, key=lambda arrays: arrays[0].size)
        attrs = {name: {"layout": "nchw"} for name in self.names}
        for name, mean, std in zip(self.names, self.mean, self.std):
            attrs[name].update(mean=mean, std=std)
        details = {
            "attrs": attrs,
            "quant_tab": {name: {"min": [a], "max": [b], "qtype": "asym"} for name, (a, b) in self.ranges.items()},
            "dynamic_shapes": self.dynamic and {n: [list(r[k].shape) for r in runs] for k, n in enumerate(self.names)},
        }
        count = len(self.inputs)
        types = [
            "int8" if name in self.ranges else "float16" if array.dtype.kind == "f" else array.dtype.name
            for name, array in zip(self.names, largest)
        ]
        block = {
            "version": "2.3.2",
            "target_platform": [self.soc],
            "input_num": count,
            "output_num": len(self.names) - count,
            "norm_tensor": [
                {"tensor_id": k, "url": name, "size": largest[k].shape, "dtype": {"vx_type": types[k]}}
                for k, name in enumerate(self.names)
            ],
            "graph": [
                {
                    "left": "input" if k < count else "output",
                    "left_tensor_id": k - count * (k >= count),
                    "right_tensor_id": k,
                }
                for k in range(len(self.names))
            ],
        }
        body = _table({1: "RKNPU v2", 3: repr(details), 8: self.soc, 11: self.text, 14: str(self.batch)})
        header, text = struct.pack("<8sQQ", b"RKNN", 6, len(body)).ljust(64, b"\0"), json.dumps(block).encode()
        Path(path).write_bytes(header + body + struct.pack("<Q", len(text)) + text)

    def init_runtime(self):
        pass

    def inference(self, arrays, data_format):
        arrays = [np.split(a.transpose(0, 3, 1, 2) if a.ndim == 4 else a, self.batch) for a in arrays]
        values = map(np.concatenate, zip(*(self._run(sample) for sample in zip(*arrays))))
        return [self._rounded(name, array) for name, array in zip(self.names, values)][len(self.inputs) :]

    def _rounded(self, name, array):
        if name not in self.ranges:
            return array.astype(np.float16).astype(np.float32)
        low, high = self.ranges[name]
        step = (high - low) / 255
        return np.float32(np.rint(array.clip(low, high) / step) * step)


def _table(texts):
    """A FlatBuffers root table with these texts in their slots."""
    slots = 16
    table = 8 + 4 + 2 * slots
    offsets = [4 + 4 * slot if slot in texts else 0 for slot in range(slots)]
    body = bytearray(struct.pack(f"<I4s{slots + 2}Hi", table, b"RKNN", 4 + 2 * slots, 0, *offsets, table - 8))
    body += bytes(4 * slots)
    for slot, text in texts.items():
        struct.pack_into("<I", body, table + offsets[slot], len(body) - table - offsets[slot])
        body += struct.pack("<I", len(text.encode())) + text.encode() + b"\0"
    return bytes(body)
