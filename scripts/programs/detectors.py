"""A YOLOv8 in the forms that the programs take, and the comparison of their boxes."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import onnx
from common import compiled, verdict

SIZE = 640
PIXELS = {"mean_values": [[0] * 3], "std_values": [[255] * 3]}


def exported(weights):
    """Ultralytics' own graph with one output, in a folder named as it wants for a compiled model."""
    folder = Path(f"{hashlib.sha256(Path(weights).read_bytes()).hexdigest()[:12]}_rknn_model").absolute()
    graph = folder / "detector.onnx"
    if not graph.exists():
        from ultralytics import YOLO

        folder.mkdir(exist_ok=True)
        copy = shutil.copy(weights, graph.with_suffix(".pt"))
        YOLO(copy).export(format="onnx", imgsz=SIZE, opset=17)
    return graph


def split(weights):
    """The model zoo's form: for each stride, the box distributions and the classes' probabilities."""
    whole = exported(weights)
    graph = whole.parent.with_suffix(".split.onnx")
    model = onnx.load(whole)
    del model.graph.output[:]
    for level in range(3):
        boxes, logits = (f"/model.22/{branch}.{level}/{branch}.{level}.2/Conv_output_0" for branch in ("cv2", "cv3"))
        model.graph.node.append(onnx.helper.make_node("Sigmoid", [logits], [f"classes{level}"]))
        model.graph.node.append(onnx.helper.make_node("Identity", [boxes], [f"boxes{level}"]))
        for name in (f"boxes{level}", f"classes{level}"):
            model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    model = onnx.shape_inference.infer_shapes(model)
    extractor = onnx.utils.Extractor(model)
    onnx.save(extractor.extract_model(["images"], [output.name for output in model.graph.output]), graph)
    return graph, compiled(graph, **PIXELS)


def compare(ours, theirs):
    """Rows of class, score and four coordinates in pixels."""
    ours, theirs = (np.array(rows, float).reshape(-1, 6) for rows in (ours, theirs))
    if len(ours) != len(theirs) or not len(ours):
        verdict(False, f"{len(ours)} boxes, and {len(theirs)} on ONNX")
    errors = np.abs(ours[:, np.newaxis] - theirs)
    nearest = errors[:, :, 2:].max(2).argmin(0)
    wrong_class, score, *sides = errors[nearest, range(len(theirs))].max(0)
    finding = f"{len(ours)} boxes, as on ONNX: sides within {max(sides):.2f} pixels, scores within {score:.4f}"
    verdict(not wrong_class and score <= 0.01 and max(sides) <= 1, finding + ", but other classes" * bool(wrong_class))
