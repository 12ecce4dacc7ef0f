"""Ultralytics' predict on a folder with a compiled model, and on its own ONNX export."""

import ast
import contextlib
import importlib
import os
import platform
import sys

import onnx
import yaml
from common import LAUNCH, compiled
from detectors import PIXELS, compare, exported
from posing import pose_as_rk3588

weights, picture, *launched = sys.argv[1:]
graph = exported(weights)
if not launched:
    os.execv(sys.executable, [*LAUNCH, __file__, weights, picture, "launched"])
importlib.import_module("torchvision")  # while the machine has its true name
platform.machine = lambda: "aarch64"
pose_as_rk3588()
compiled(graph, **PIXELS)
metadata = {entry.key: entry.value for entry in onnx.load(graph).metadata_props}
for key, value in metadata.items():
    with contextlib.suppress(ValueError, SyntaxError):
        metadata[key] = ast.literal_eval(value)
graph.with_name("metadata.yaml").write_text(yaml.safe_dump(metadata))


def boxes(model):
    from ultralytics import YOLO

    (result,) = YOLO(str(model), task="detect").predict(picture, verbose=False)
    return result.boxes.data[:, [5, 4, 0, 1, 2, 3]].tolist()


found = boxes(graph.parent)
assert sys.modules["rknnlite.api"].RKNNLite.__module__ == "rknnzero.compat"
compare(found, boxes(graph))
