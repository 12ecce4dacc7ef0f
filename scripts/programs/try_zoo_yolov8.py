"""The model zoo's YOLOv8 example, unchanged, on a compiled model and on its graph."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from common import LAUNCH, output
from detectors import compare, split

zoo, weights, picture = sys.argv[1:]


def boxes(model):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(picture, folder)
        arguments = ["--model_path", model, "--target", "rk3588", "--img_folder", folder, "--img_save"]
        printed = output([*LAUNCH, Path(zoo, "examples/yolov8/python/yolov8.py"), *arguments], cwd=folder)
    rows = re.findall(r"^(.+) @ \((.+)\) ([\d.]+)$", printed, re.MULTILINE)
    return [(hash(label) % 2**32, score, *sides.split()) for label, sides, score in rows]


graph, model = split(weights)
compare(boxes(model), boxes(graph))
