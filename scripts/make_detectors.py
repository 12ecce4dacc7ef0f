#!/usr/bin/env python3
"""Compile the detectors of tests/vision/models, with the toolkit that scripts/make_models.py describes."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from modelling.compiling import build
from modelling.graph import UNIT, Input, Model

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "vision" / "models"


def picture(width, height):
    return [Input("images", [1, 3, height, width], **UNIT)]


def features(m):
    """Eight channels at each of the strides 8, 16 and 32."""
    x = m.conv_relu(m.conv_relu("images", 3, 8, stride=2), 8, 8, stride=2)
    return [x := m.conv_relu(x, 8, 8, stride=2) for _ in range(3)]


def wide(m, x, channels):
    """A map whose calibrated range is at least -12 to 12, so that planted values fit."""
    return m.op("Conv", x, m.normal((channels, 8, 1, 1), 0.1), m.const(np.resize([-12, 12], channels)))


def flat(m, x, channels):
    return m.op("Reshape", x, m.const([1, channels, -1], np.int64))


class Cells(Input):
    def sample(self, rng, shape):
        return np.kron(rng.integers(0, 2, (1, 3, 6, 8)) * 255, np.ones((16, 16))).astype(np.uint8)


def colours():
    """Each 16x16 cell of one pure colour is a box. It is all on the CPU, so it computes on the emulated board.

    It is int8 because runtimes 1.5.2 and 1.6.0 give wrong numbers for this toolkit's float16 Conv on the CPU.
    """
    notes = json.dumps({"rknnzero": 1, "head": "yolov8", "labels": ["red", "grün", "blue"]}, ensure_ascii=False)
    config = {"op_target": {"Conv": "cpu", "Sigmoid": "cpu"}, "custom_string": notes}
    m = Model("colours", [Cells("images", [1, 3, 96, 128], **UNIT)], True, config)

    def per_block(x, weights, bias):
        kernel = np.tile(np.reshape(weights, (-1, 3, 1, 1)) / 16, (4, 4))
        return m.op("Conv", x, m.const(kernel), m.const(bias), kernel_shape=[4, 4], strides=[4, 4])

    means = per_block("images", np.eye(3), [0] * 3)
    m.output(m.op("Sigmoid", per_block(means, np.full((4, 3), 1e-3), [0] * 4)))  # half a cell to each side
    return m.output(m.op("Sigmoid", per_block(means, 24 * np.eye(3) - 12, [-8, -9, -10])))


def split():
    """YOLOv8's nine outputs, at the model zoo's size."""
    m = Model("split", picture(640, 640), True)
    for x in features(m):
        classes = m.op("Sigmoid", wide(m, x, 80))
        total = m.op("Clip", m.op("ReduceSum", classes, m.const([1], np.int64)), m.const(0), m.const(1))
        m.output(wide(m, x, 64)).output(classes).output(total)
    return m


def anchored():
    """YOLOv5's, with a coarsest map that is 5 wide, which is not bound in its native layout."""
    m = Model("anchored", picture(160, 128), True)
    for x in features(m):
        m.output(m.op("Sigmoid", wide(m, x, 24)))
    return m


def single(int8):
    m = Model("single", picture(160, 128), int8)
    return m.output(m.op("Sigmoid", m.op("Concat", *(flat(m, wide(m, x, 7), 7) for x in features(m)), axis=2)))


def pose():
    m = Model("pose", picture(160, 128), False)
    maps = features(m)
    for x in maps:
        m.output(wide(m, x, 67))
    points = m.op("Concat", *(flat(m, wide(m, x, 51), 51) for x in maps), axis=2)
    return m.output(m.op("Reshape", points, m.const([1, 17, 3, -1], np.int64)))


def retinaface():
    m = Model("retinaface", picture(160, 128), True)
    maps = features(m)
    for width in (4, 2, 10):
        rows = (m.op("Transpose", wide(m, x, 2 * width), perm=[0, 2, 3, 1]) for x in maps)
        table = m.op("Concat", *(m.op("Reshape", x, m.const([1, -1, width], np.int64)) for x in rows), axis=1)
        m.output(m.op("Softmax", table, axis=-1) if width == 2 else table)
    return m


def main():
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for m in (colours(), split(), anchored(), single(True), single(False), pose(), retinaface()):
            stem = f"{m.name}_{'i8' if m.int8 else 'fp16'}"
            build(m, stem, m.to_onnx()).release()
            for suffix in (".rknn", ".onnx")[: 1 + (m.name == "colours")]:  # the mock computes that one
                shutil.copy(stem + suffix, FOLDER)


if __name__ == "__main__":
    main()
