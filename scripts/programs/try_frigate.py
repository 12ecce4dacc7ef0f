"""Frigate's RKNN detector, against its post-processing of onnxruntime's outputs."""

import sys
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from common import compiled
from detectors import PIXELS, SIZE, compare, exported
from posing import pose_as_rk3588

import rknnzero.compat

checkout, weights, picture = sys.argv[1:]


def main():
    graph = exported(weights)
    from frigate.detectors.detector_config import ModelConfig
    from frigate.detectors.plugins.rknn import Rknn, RknnDetectorConfig
    from frigate.util.model import post_process_yolo

    path, labels = str(compiled(graph, **PIXELS)), str(Path(checkout, "labelmap.txt"))
    model = ModelConfig(path=path, labelmap_path=labels, width=SIZE, height=SIZE, model_type="yolo-generic")
    pixels = cv2.resize(cv2.imread(picture), (SIZE, SIZE))[np.newaxis, ..., ::-1].copy()
    found = Rknn(RknnDetectorConfig(type="rknn", model=model)).detect_raw(pixels)
    outputs = onnxruntime.InferenceSession(graph).run(None, {"images": pixels.transpose(0, 3, 1, 2) / np.float32(255)})
    expected = post_process_yolo(outputs, SIZE, SIZE)
    compare(*(rows[rows[:, 1] > 0] * [1, 1, *[SIZE] * 4] for rows in (found, expected)))


sys.path.insert(0, checkout)
sys.dont_write_bytecode = True
rknnzero.compat.install()
pose_as_rk3588()
main()
