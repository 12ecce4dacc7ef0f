#!/usr/bin/env python3
"""Hold Head to other projects' code and files. It is opt-in: docs/detection.md says what to install and fetch."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import json
import os
import runpy
import sys
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rknnzero as rz
from rknnzero import vision

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from support import planting  # noqa: E402

Verdicts = Iterator[tuple[bool, str]]
SIZE, GRIDS = (640, 640), (80, 40, 20)
SEEDS = range(5)


def head_for(arrays, size, kind=None, **options) -> vision.Head:
    return vision.Head(rz.describe(planting.model_of(size, arrays, int8=False)), kind, **options)


def compare(name: str, cases: list, size=SIZE) -> tuple[bool, str]:
    """Each case is our detections, and a dict of their arrays under the same names."""
    errors, boxes = {}, 0
    for found, theirs in cases:
        theirs["xyxy"] = np.clip(theirs["xyxy"], 0, size * 2)
        order = np.argsort(-np.asarray(theirs["confidence"]), kind="stable")
        order = order[(theirs["xyxy"][order, 2:] > theirs["xyxy"][order, :2]).all(1)]
        if not len(found) or len(order) != len(found):
            return False, f"{name}: {len(found)} boxes against {len(order)}"
        boxes += len(found)
        for field, values in theirs.items():
            ours, values = getattr(found, field), np.asarray(values)[order]
            if field == "keypoints":
                ours, values = ours[..., : values.shape[-1]], values.clip(0, (*size, 1)[: values.shape[-1]])
            error = (ours ^ values).sum() / (ours | values).sum() if field == "mask" else np.abs(ours - values).max()
            errors[field] = max(errors.get(field, 0), error)
    limits = {"xyxy": 0.01, "confidence": 1e-5, "class_id": 0, "keypoints": 0.01, "mask": 0.02}
    figures = ", ".join(f"{field} {error:.2g}" for field, error in errors.items())
    return all(error <= limits[field] for field, error in errors.items()), f"{name}: {boxes} boxes; errors: {figures}"


def rare(rng, *shape: int, share: float = 0.02) -> np.ndarray:
    """Scores of (1, channels, rows, columns): one class in a few cells is high."""
    is_best = np.arange(shape[1])[:, None, None] == rng.integers(0, min(shape[1], 4), shape[2:]) * 13 % shape[1]
    return rng.random(shape) * np.where(is_best & (rng.random(shape[2:]) < share), 1, 0.01)


def split(rng, bins: int = 16, total: bool = True, masks: bool = False, grids=GRIDS) -> list:
    outputs = []
    for grid in grids:
        sides = rng.uniform(1, 9, (1, 4, grid, grid)) if bins == 1 else rng.normal(0, 2, (1, 4 * bins, grid, grid))
        outputs += [sides, classes := rare(rng, 1, 80, grid, grid)]
        outputs += [classes.sum(1, keepdims=True).clip(0, 1)] * total + [rng.normal(size=(1, 32, grid, grid))] * masks
    return outputs + [np.kron(rng.normal(0, 0.3, (1, 32, 20, 20)), np.ones((8, 8)))] * masks


def with_objectness(rng, anchors: int) -> list:
    def part(grid):
        box, classes = (
            rng.uniform(0.3, 1 if anchors > 1 else 3, (1, 4, grid, grid)),
            rare(rng, 1, 80, grid, grid, share=1),
        )
        return np.concatenate((box, rare(rng, 1, 1, grid, grid), classes), 1)

    return [np.concatenate([part(grid) for _ in range(anchors)], 1) for grid in GRIDS]


def one_class_of_yolox(rng) -> list:
    """Its demo alone suppresses across classes."""
    outputs, winner = with_objectness(rng, 1), 5 + rng.integers(80)
    for output in outputs:
        output[:, winner] = output[:, 5:].max(1) + 0.001
    return outputs


def floats(arrays: list) -> list:
    return [array.astype(np.float32) for array in arrays]


def model_zoo(folder: Path) -> Verdicts:
    """On random outputs, with many boxes that overlap."""
    folder = folder.resolve()
    sys.modules["rknn.api"] = types.SimpleNamespace(RKNN=None)  # two demos import the toolkit, and need it only to run

    def demo(name):
        spec = importlib.util.spec_from_file_location(name, folder / "examples" / name / "python" / f"{name}.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    def anchors(name):
        return np.loadtxt(folder / "examples" / name / "model" / f"anchors_{name}.txt").reshape(3, 3, 2).tolist()

    families = {
        "yolov5": ("yolov5", lambda rng: with_objectness(rng, 3)),
        "yolov7": ("yolov7", lambda rng: with_objectness(rng, 3)),
        "yolox": ("yolox", one_class_of_yolox),
        "yolov6": (None, lambda rng: split(rng, bins=1)),
        "yolov8": (None, split),
        "yolo11": (None, split),
        "yolov10": ("yolov10", lambda rng: split(rng, total=False)),
        "ppyoloe": (None, lambda rng: split(rng, bins=17, grids=GRIDS[::-1])),
        "yolov8_seg": (None, lambda rng: split(rng, masks=True)),
    }
    for name, (kind, make) in families.items():
        module, cases = demo(name), []
        process = module.post_process_yolov10 if name == "yolov10" else module.post_process
        for seed in SEEDS:
            arrays = floats(make(np.random.default_rng(seed)))
            theirs = process(
                [array.copy() for array in arrays], *[anchors(name)] if kind in ("yolov5", "yolov7") else []
            )
            fields = dict(zip(("xyxy", "class_id", "confidence", "mask"), theirs))
            cases.append((head_for(arrays, SIZE, kind).read(outputs=arrays), fields))
        yield compare(name, cases)
    yield compare("yolov8_pose", [zoo_pose(demo("yolov8_pose"), np.random.default_rng(seed)) for seed in SEEDS])
    yield compare("RetinaFace", [zoo_faces(demo("RetinaFace"), np.random.default_rng(seed)) for seed in SEEDS])


def zoo_pose(module, rng) -> tuple:
    maps = [np.concatenate((rng.normal(0, 2, (1, 64, g, g)), rng.normal(-4, 2, (1, 1, g, g))), 1) for g in GRIDS]
    points = rng.integers(0, 640, (1, 17, 3, 8400)) / np.array([[1], [1], [640]])  # the demo rounds them down
    *maps, points = arrays = floats([*maps, points])
    boxes = []
    for output, first, grid in zip(maps, (0, 6400, 8000), GRIDS):
        boxes += module.process(output.reshape(1, 65, -1), points.copy(), first, grid, grid, 640 // grid)
    boxes = module.NMS(boxes)
    return head_for(arrays, SIZE, confidence=module.objectThresh, iou=module.nmsThresh).read(outputs=arrays), {
        "xyxy": [(box.xmin, box.ymin, box.xmax, box.ymax) for box in boxes],
        "confidence": [box.score for box in boxes],
        "keypoints": [box.keypoint[0] for box in boxes],
    }


def zoo_faces(module, rng) -> tuple:
    """Without suppression: the demo's counts a box as one pixel larger, and first rounds it down."""
    scores = rare(rng, 1, 1, 16800, 1, share=0.01)[0]
    arrays = floats([rng.normal(size=(1, 16800, 4)), np.dstack((1 - scores, scores)), rng.normal(size=(1, 16800, 10))])
    with contextlib.redirect_stdout(None):
        priors, passing = module.PriorBox(SIZE), arrays[1][0, :, 1] > 0.25
    return head_for(arrays, SIZE, "retinaface", iou=1).read(outputs=arrays), {
        "xyxy": module.box_decode(arrays[0][0], priors)[passing] * 640,
        "confidence": arrays[1][0, passing, 1],
        "keypoints": module.decode_landm(arrays[2][0], priors)[passing].reshape(-1, 5, 2) * 640,
    }


def ultralytics() -> Verdicts:
    """Untrained networks, through its export and `predict`. Ours gets the exported graph through the mock."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_VERBOSE="0", YOLO_AUTOINSTALL="0")
    import onnxruntime
    import torch
    import yaml
    from ultralytics import YOLO

    size = (256, 160)
    pictures = [np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8) for seed in SEEDS]
    batch = np.stack(pictures).transpose(0, 3, 1, 2) / np.float32(255)
    for name in ("yolov8n", "yolo11n", "yolov8n-pose", "yolov8n-seg"):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            torch.manual_seed(0)
            network = YOLO(f"{name}.yaml")
            for layer in network.model.modules():  # or an untrained network gives every cell the same score
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.momentum = 1.0
            network.model.train()(torch.from_numpy(batch))
            path = network.export(format="onnx", imgsz=size[::-1], simplify=False)
            graph = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
            metadata = {
                key: yaml.safe_load(text)
                for key, text in graph.get_modelmeta().custom_metadata_map.items()
                if key in ("task", "names", "kpt_shape")
            }
            Path("metadata.yaml").write_text(yaml.safe_dump(metadata))
            outputs = [graph.run(None, {"images": picture[None]}) for picture in batch]
            planting.model_of(size, outputs[0], int8=False).save("model.rknn")
            confidence = float(np.quantile(outputs[0][0][0, 4 : 4 + len(metadata["names"])].max(0), 0.8))
            with rz.Session("model.rknn", backend="mock") as session:
                head = vision.Head(session, confidence=confidence)
            theirs, cases = YOLO(path, task=metadata["task"]), []
            for picture, arrays in zip(pictures, outputs):
                options = {"conf": confidence, "iou": 0.45, "imgsz": size[::-1], "retina_masks": True}
                (result,) = theirs.predict(picture[..., ::-1].copy(), **options)
                # It enlarges a mask before the sigmoid, and we after it, like the model zoo. Near 0 that is the same.
                arrays[1:] = [prototypes / 100 for prototypes in arrays[1:]]
                boxes, found = result.boxes.numpy(), head.read(outputs=arrays)
                fields = {"xyxy": boxes.xyxy, "confidence": boxes.conf, "class_id": boxes.cls}
                if result.keypoints is not None:
                    fields["keypoints"] = result.keypoints.data.numpy()
                if result.masks is not None:
                    found = found[found.mask.any((1, 2))]  # it gives no box whose mask is empty
                    fields["mask"] = result.masks.data.numpy().astype(bool)
                cases.append((found, fields))
        yield compare(f"Ultralytics {name}", cases, size)


def tracker() -> Verdicts:
    """In the example's clip, each shape must keep one number."""
    example = ROOT / "examples" / "shapes"
    track, numbers = runpy.run_path(str(example / "track.py"))["track"], {}
    frames = track(example / "shapes.rknn", example / "clip.mp4")
    for (tracked, _), shapes in zip(frames, json.loads((example / "clip.json").read_text())):
        for box, number in zip(tracked.xyxy, tracked.tracker_id.tolist()):
            numbers.setdefault(int(np.abs(np.array(shapes)[:, :4] - box).sum(1).argmin()), set()).add(number)
    seen = sorted(number for each in numbers.values() for number in each - {-1})  # -1 is a track not yet confirmed
    yield len(numbers) == len(seen) == len(set(seen)) == 5, f"ByteTrack: numbers {seen} for {len(numbers)} shapes"


def public_models(files: list[Path]) -> Verdicts:
    """On the mock, boxes planted in a file's own shapes and scales must come back, unless it is refused."""
    for file in files:
        description = rz.describe(file)
        kind = next((kind for kind in ("yolov5", "yolov7", "yolox", "retinaface") if kind in file.name.lower()), None)
        try:
            head = vision.Head(description, kind)
        except rz.Error as error:
            yield True, f"{file.name}: refused: {error}"
            continue
        size, shapes = description.inputs[0].shape[:1:-1], [output.shape for output in description.outputs]
        boxes = [planting.Box((70, 9, 131, 70), 0.6, head.classes - 1, 1), planting.Box((21, 52, 150, 125), 0.4, 0, 1)]
        planted = (plant(size, head.classes, boxes) for name, plant in planting.FAMILIES.values() if name == kind)
        arrays = next((arrays for arrays in planted if [array.shape for array in arrays] == shapes), None)
        if arrays is None:
            yield False, f"{file.name}: {head}, but no family is planted in these shapes"
            continue
        mock = rz.mock.MockRuntime(soc=description.platforms[0])
        mock.add_model(file, function=lambda image, arrays=arrays: arrays)
        with vision.Detector(file, head=kind, workers=1, backend=mock) as detector:
            found = detector.detect(np.zeros((*size[::-1], 3), np.uint8))
        error = np.abs(found.xyxy - [box.xyxy for box in boxes]).max() if len(found) == len(boxes) else np.inf
        yield error < 4, f"{file.name}: {head}; planted boxes within {error:.1f} pixels"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", type=Path, metavar="FOLDER", help="a clone of rknn_model_zoo, under that name")
    parser.add_argument("--ultralytics", action="store_true", help="run the installed Ultralytics")
    parser.add_argument("--tracker", action="store_true", help="run examples/shapes/track.py")
    parser.add_argument("--models", type=Path, nargs="+", default=[], metavar="FILE", help=".rknn files to read")
    options = parser.parse_args()
    checks = [model_zoo(options.zoo) if options.zoo else [], ultralytics() if options.ultralytics else []]
    verdicts = []
    for check in (*checks, tracker() if options.tracker else [], public_models(options.models)):
        for passed, line in check:
            print("ok    " if passed else "FAILED", line, flush=True)
            verdicts.append(passed)
    if not verdicts:
        parser.error("name something to check")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
