"""What the trials share. They run in the folder of compiled models."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LAUNCH = [sys.executable, "-m", "rknnzero.compat"]
OCR_SHAPES = {"det": [1, 3, 736, 736], "cls": [1, 3, 48, 192], "rec": [1, 3, 48, 320]}

_COMPILE = """
import json, sys
from rknn.api import RKNN
graph, model, config, load = sys.argv[1], sys.argv[2], *map(json.loads, sys.argv[3:])
rknn = RKNN()
sys.exit(
    rknn.config(target_platform="rk3588", **config) or rknn.load_onnx(graph, **load)
    or rknn.build(do_quantization=False) or rknn.export_rknn(model)
)
"""


def compiled(graph, load=None, **config):
    """The float16 model beside the graph, made unless it is there."""
    graph = Path(graph).absolute()
    model = graph.with_suffix(".rknn")
    if not model.exists():
        with tempfile.TemporaryDirectory() as scratch:  # the toolkit litters
            arguments = [graph, model, json.dumps(config), json.dumps(load or {})]
            output([os.environ["RKNNZERO_TOOLKIT"], "-c", _COMPILE, *arguments], cwd=scratch)
    return model


def output(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def installed(package):
    return Path(importlib.util.find_spec(package).origin).parent


def ocr_model(kind):
    """One of RapidOCR's graphs, with a compiled model beside it."""
    (source,) = (installed("rapidocr_onnxruntime") / "models").glob(f"*_{kind}_infer.onnx")
    graph = Path(shutil.copy(source, f"ocr_{kind}.onnx")).absolute()
    compiled(graph, {"inputs": ["x"], "input_size_list": [OCR_SHAPES[kind]]})
    return graph


def verdict(agrees, finding):
    print(finding)
    sys.exit(0 if agrees else 1)
