"""The model zoo's PP-OCR recogniser, unchanged, on a compiled model and on its graph."""

import re
import sys
from pathlib import Path

import onnx
from common import LAUNCH, OCR_SHAPES, ocr_model, output, verdict

graph, folder = ocr_model("rec"), Path(sys.argv[1], "examples/PPOCR/PPOCR-Rec/python")
fixed, static = onnx.load(graph), graph.with_name("ocr_rec_static.onnx")  # its ONNX path takes no symbolic shape
for dim, size in zip(fixed.graph.input[0].type.tensor_type.shape.dim, OCR_SHAPES["rec"]):
    dim.dim_value = size
onnx.save(fixed, static)
(text, score), (true_text, true_score) = (
    re.search(r"\[\('(.+)', \D*([\d.]+)", output([*LAUNCH, "ppocr_rec.py", "--model_path", model], cwd=folder)).groups()
    for model in (graph.with_suffix(".rknn"), static)
)
error = abs(float(score) - float(true_score))
verdict(text == true_text and error < 0.01, f"{text!r}, and on ONNX {true_text!r}: scores within {error:.4f}")
