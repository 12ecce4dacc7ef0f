"""From a dma-buf to boxes, with models that the toolkit compiled, in the layouts that the runtime chooses."""

import functools
from pathlib import Path

import numpy as np
import pytest

import rknnzero as rz
from rknnzero import memory, vision
from support import pictures, planting
from support.planting import Box, assert_found, painted

cv2 = pytest.importorskip("cv2")

MODELS = Path(__file__).parent / "models"
BOXES = [Box((10.5, 20, 41, 44.25), 0.6, 0, 0), Box((70, 9, 131, 70), 0.9, 2, 1), Box((21, 52, 150, 125), 0.4, 1, 2)]
FACES = [box._replace(class_id=0) for box in BOXES]


def plant(tensor, values):
    """As the NPU would have written them, with junk in any spare lanes."""
    if tensor.quantization:
        values = np.rint(values / tensor.quantization.scale + tensor.quantization.zero_point).clip(-128, 127)
    stored = tensor.buffer.view(tensor.dtype, tensor.array.shape)
    if stored.ndim == 5:
        _, blocks, height, width, lanes = stored.shape
        padded = np.full((blocks * lanes, height, width), 127.0)
        padded[: values.shape[1]] = values[0]
        values = padded.reshape(blocks, lanes, height, width).transpose(0, 2, 3, 1)
    stored[...] = values.reshape(stored.shape)


@pytest.mark.parametrize(
    ("model", "kind", "outputs", "classes", "boxes", "blocked"),
    [
        ("split_i8", None, planting.split, 80, BOXES, 9),
        ("anchored_i8", "yolov5", planting.anchored, 3, BOXES, 1),
        ("pose_fp16", None, planting.pose, 3, BOXES, 1),
        ("single_fp16", None, planting.single, 3, BOXES, 0),
        ("single_i8", None, functools.partial(planting.single, normalised=True), 3, BOXES, 0),
        ("retinaface_i8", "retinaface", planting.retinaface, 1, FACES, 0),
    ],
    ids=["yolov8", "yolov5", "pose", "ultralytics", "normalised", "retinaface"],
)
@pytest.mark.npu
@pytest.mark.emulated
def test_boxes_planted_in_the_runtimes_own_layouts(model, kind, outputs, classes, boxes, blocked, no_leaks):
    with rz.Session(MODELS / f"{model}.rknn") as session:
        head, (height, width) = vision.Head(session, kind), session.inputs[0].shape[1:3]
        with pictures.frame("nv12", 2 * width, 2 * height) as frame:
            placement = vision.fit(frame, session.inputs[0], engine="rga")
        session.invoke()
        assert sum(tensor.array.ndim == 5 for tensor in session.outputs) == blocked
        for tensor, values in zip(session.outputs, outputs((width, height), classes, boxes)):
            plant(tensor, values)
        found = head.read(placement)
    assert_found(found, [box._replace(xyxy=np.multiply(box.xyxy, 2)) for box in boxes], pixels=3)
    if found.keypoints is not None:
        expected = boxes[1].points(found.keypoints.shape[1])[:, :2] * 2
        np.testing.assert_allclose(found.keypoints[0, :, :2], expected, atol=3)


def cells_of(source, number):
    left = 32 * number
    return [Box((left, 32 * source, left + 32, 32 * source + 32), 0.98, 0), Box((64, 96, 96, 128), 0.95, 1)]


def camera(source, heap, frames):
    for number in range(frames):
        buffer = heap.allocate(256 * 128 * 3)
        with buffer.cpu_access():
            buffer.view(np.uint8, (128, 256, 3))[...] = painted(cells_of(source, number), (256, 128))
        yield vision.Frame.from_fd(buffer.fd, width=256, height=128, format="rgb", on_close=buffer.close)


@pytest.mark.npu
def test_cameras_in_and_true_boxes_out():
    """The model is made of CPU operators, so it computes on the emulated board too."""
    heap, seen = memory.DmaHeap(), []
    with vision.Detector(MODELS / "colours_i8.rknn", engine="rga") as detector:
        for result in detector.watch([camera(source, heap, 4) for source in range(3)]):
            assert_found(result.detections, cells_of(result.source, result.index), pixels=0.5)
            assert result.detections.class_name.tolist() == ["red", "grün"]
            seen.append((result.source, result.index))
    assert sorted(seen) == [(source, number) for source in range(3) for number in range(4)]


def test_a_second_stage_classifies_each_box(backend):
    boxes, picture = cells_of(0, 1), painted(cells_of(0, 1), (256, 128))
    model = MODELS / "colours_i8.rknn"
    with vision.Detector(model, workers=1, backend=backend) as detector, rz.Session(model, backend=backend) as second:
        named = []
        for result in detector.watch([[picture]]):
            for box in result.detections.xyxy:
                vision.fit(result.frame, second.inputs[0], region=box.round(), mode="stretch")
                second.invoke()
                scores = second.outputs[1].numpy()[0].min((1, 2))  # so the region must fill the input
                named += np.flatnonzero(scores > 0.5).tolist()
    assert named == [box.class_id for box in boxes]
