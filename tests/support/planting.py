"""Outputs that hold known boxes, built from each family's definition and from nothing in the library."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

import rknnzero as rz

STRIDES = (8, 16, 32)
V5_ANCHORS = [[(10, 13), (16, 30), (33, 23)], [(30, 61), (62, 45), (59, 119)], [(116, 90), (156, 198), (373, 326)]]
V7_ANCHORS = [[(12, 16), (19, 36), (40, 28)], [(36, 75), (76, 55), (72, 146)], [(142, 110), (192, 243), (459, 401)]]


class Box(NamedTuple):
    xyxy: tuple
    confidence: float
    class_id: int = 0
    scale: int = 0  # which of the strides gives it

    @property
    def centre(self):
        return np.add(self.xyxy[:2], self.xyxy[2:]) / 2

    @property
    def size(self):
        return np.subtract(self.xyxy[2:], self.xyxy[:2])

    def points(self, count):
        """Where its keypoints are: along its diagonal, with rising confidence."""
        along = np.linspace(0.2, 0.8, count)[:, None]
        return np.hstack((self.xyxy[:2] + along * self.size, along))


def grids(size, strides=STRIDES):
    return [(math.ceil(size[1] / stride), math.ceil(size[0] / stride)) for stride in strides]


def maps(size, channels, value=0.0, strides=STRIDES):
    return [np.full((1, channels, *grid), value, np.float32) for grid in grids(size, strides)]


def cell_of(box, strides=STRIDES):
    """Its column and row."""
    return (box.centre // strides[box.scale]).astype(int)


def number_of(box, size):
    (x, y), shapes = cell_of(box), grids(size)
    return sum(map(math.prod, shapes[: box.scale])) + y * shapes[box.scale][1] + x


def sides(box, bins, strides=STRIDES):
    centre = cell_of(box, strides) + 0.5
    xyxy = np.divide(box.xyxy, strides[box.scale])
    distances = np.r_[centre - xyxy[:2], xyxy[2:] - centre]
    if bins == 1:
        return distances
    assert 0 <= distances.min() <= distances.max() <= bins - 1
    weights = np.maximum(1 - np.abs(np.arange(bins) - distances[:, None]), 1e-6)
    return np.log(weights).reshape(-1) + 3


def split(size, classes, boxes, bins=16, total=True, strides=STRIDES, coarsest_first=False):
    distances, scores = maps(size, 4 * bins, 0, strides), maps(size, classes, 0, strides)
    for box in boxes:
        x, y = cell_of(box, strides)
        distances[box.scale][0, :, y, x] = sides(box, bins, strides)
        scores[box.scale][0, box.class_id - 1, y, x] = box.confidence / 2  # a runner-up, which must give no box
        scores[box.scale][0, box.class_id, y, x] = box.confidence
    scales = [[d, s, s.sum(1, keepdims=True).clip(0, 1)][: 2 + total] for d, s in zip(distances, scores)]
    return list(itertools.chain(*scales[:: -1 if coarsest_first else 1]))


def prototypes(size, boxes, count=32):
    """One for each box: positive in the ellipse that fills it."""
    y, x = (np.mgrid[: size[1] // 4, : size[0] // 4] + 0.5) * 4
    planes = np.zeros((1, count, *x.shape), np.float32)
    for plane, box in zip(planes[0], boxes):
        plane[...] = (ellipse(box, x, y) * 3).clip(-3, 3)
    return planes


def ellipse(box, x, y):
    return 1 - np.hypot((x - box.centre[0]) * 2 / box.size[0], (y - box.centre[1]) * 2 / box.size[1])


def segmentation(size, classes, boxes):
    parts, coefficients = split(size, classes, boxes), maps(size, 32)
    for number, box in enumerate(boxes):
        x, y = cell_of(box)
        coefficients[box.scale][0, number, y, x] = 1
    scales = [[*parts[3 * scale : 3 * scale + 3], coefficients[scale]] for scale in range(3)]
    return [*itertools.chain(*scales), prototypes(size, boxes)]


def pose(size, classes, boxes, count=17):
    outputs = maps(size, 64 + classes, -9)
    points = np.zeros((1, count, 3, sum(map(math.prod, grids(size)))), np.float32)
    for box in boxes:
        x, y = cell_of(box)
        outputs[box.scale][0, :64, y, x] = sides(box, 16)
        outputs[box.scale][0, 64 + box.class_id, y, x] = math.log(box.confidence / (1 - box.confidence))
        points[0, :, :, number_of(box, size)] = box.points(count)
    return [*outputs, points]


def split_pose(size, classes, boxes):
    return [*split(size, classes, boxes, bins=1), pose(size, classes, boxes)[-1]]


def scored(box, classes):
    """An objectness and the classes' scores, whose product is its confidence."""
    values = np.zeros(1 + classes)
    values[[0, 1 + box.class_id]] = box.confidence**0.25, box.confidence**0.75
    return values


def anchored(size, classes, boxes, anchors=V5_ANCHORS, strides=STRIDES):
    length = 5 + classes
    outputs = maps(size, len(anchors[0]) * length, 0, strides)
    for box in boxes:
        (x, y), shapes = cell_of(box, strides), np.array(anchors[box.scale])
        which = np.abs(np.log(box.size / shapes)).max(1).argmin()
        encoded = np.r_[(box.centre / strides[box.scale] - (x, y) + 0.5) / 2, np.sqrt(box.size / shapes[which]) / 2]
        assert encoded.max() <= 1
        outputs[box.scale][0, which * length : (which + 1) * length, y, x] = np.r_[encoded, scored(box, classes)]
    return outputs


def yolox(size, classes, boxes):
    outputs = maps(size, 5 + classes)
    for box in boxes:
        (x, y), stride = cell_of(box), STRIDES[box.scale]
        encoded = np.r_[box.centre / stride - (x, y), np.log(box.size / stride)]
        outputs[box.scale][0, :, y, x] = np.r_[encoded, scored(box, classes)]
    return outputs


def single(size, classes, boxes, normalised=False, points=0, masks=False):
    output = np.zeros((1, 4 + classes + 3 * points + 32 * masks, sum(map(math.prod, grids(size)))), np.float32)
    for number, box in enumerate(boxes):
        column = output[0, :, number_of(box, size)]
        column[:4] = np.r_[box.centre, box.size] / (size * 2 if normalised else 1)
        column[4 + box.class_id] = box.confidence
        column[4 + classes :] = np.arange(32) == number if masks else box.points(points).reshape(-1)
    return [output, prototypes(size, boxes)] if masks else [output]


def retinaface(size, classes, boxes):
    count = 2 * sum(map(math.prod, grids(size)))
    offsets, scores, landmarks = (np.zeros((1, count, width), np.float32) for width in (4, 2, 10))
    scores[..., 0] = 1
    for number, box in enumerate(boxes):
        prior, side = 2 * number_of(box, size) + number % 2, 16 * 4**box.scale * (1 + number % 2)
        centre = (cell_of(box) + 0.5) * STRIDES[box.scale]
        offsets[0, prior] = np.r_[(box.centre - centre) / side / 0.1, np.log(box.size / side) / 0.2]
        scores[0, prior] = 1 - box.confidence, box.confidence
        landmarks[0, prior] = ((box.points(5)[:, :2] - centre) / side / 0.1).reshape(-1)
    return [offsets, scores, landmarks]


# By name: the kind to give, and the function of (size, classes, boxes).
FAMILIES = {
    "yolov5": ("yolov5", anchored),
    "yolov7": ("yolov7", functools.partial(anchored, anchors=V7_ANCHORS)),
    "yolox": ("yolox", yolox),
    "yolov6": (None, functools.partial(split, bins=1)),
    "yolov8": (None, split),
    "yolov10": ("yolov10", functools.partial(split, total=False)),
    "ppyoloe": (None, functools.partial(split, bins=17, coarsest_first=True)),
    "segmentation": (None, segmentation),
    "pose": (None, pose),
    "split pose": (None, split_pose),
    "ultralytics": (None, single),
    "retinaface": ("retinaface", retinaface),
}


def calibrated(array):
    """As the toolkit would declare it in int8. Keypoints in pixels stay float16, as in the model zoo."""
    if array.ndim == 4 and array.shape[2] == 3 and array.max() > 10:
        return array.shape
    low, high = min(float(array.min()), 0), max(float(array.max()), 1)
    scale = (high - low) / 255
    return {"shape": array.shape, "dtype": "int8", "scale": scale, "zero_point": round(-128 - low / scale)}


def model_of(size, arrays, int8=True, function=None):
    """A mock model that gives these outputs, or those of `function` for pictures of values from 0 to 1."""
    picture = {"shape": (1, 3, size[1], size[0]), "dtype": "int8", "scale": 1 / 255, "zero_point": -128}
    outputs = {f"out{number}": calibrated(array) if int8 else array.shape for number, array in enumerate(arrays)}
    inputs = {"images": {**picture, "mean": [0] * 3, "std": [255] * 3}}
    return rz.mock.declare(inputs, outputs, function or (lambda image: arrays))


def assert_found(found, boxes, pixels=1.0, score=0.02):
    boxes = sorted(boxes, key=lambda box: -box.confidence)
    assert found.class_id.tolist() == [box.class_id for box in boxes]
    np.testing.assert_allclose(found.xyxy, np.reshape([box.xyxy for box in boxes], (-1, 4)), atol=pixels)
    np.testing.assert_allclose(found.confidence, [box.confidence for box in boxes], atol=score)


COLOURS = ["red", "green", "blue"]
COLOUR_SIZE = (96, 64)


def colour_finder(before=lambda: None):
    """A mock detector that does look at its input: a box around each pure colour. It calls `before` at each run."""

    def look(image):
        before()
        boxes = []
        for class_id, plane in enumerate(image[0]):
            rows, columns = np.nonzero(2 * plane - image[0].sum(0) > 0.4)
            if len(rows):
                xyxy = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
                boxes.append(Box(xyxy, 0.9 - class_id / 10, class_id))
        return split(COLOUR_SIZE, 3, boxes, bins=1, strides=(8,))

    return model_of(COLOUR_SIZE, split(COLOUR_SIZE, 3, [], bins=1, strides=(8,)), int8=False, function=look)


def painted(boxes, size=(192, 96)):
    picture = np.zeros((size[1], size[0], 3), np.uint8)
    for box in boxes:
        left, top, right, bottom = box.xyxy
        picture[top:bottom, left:right, box.class_id] = 255
    return picture
