"""The model zoo's PP-OCR recogniser, unchanged, on a compiled model and on its graph."""

import re
import sys
from pathlib import Path

from common import LAUNCH, ocr_model, output, verdict

graph, folder = ocr_model("rec"), Path(sys.argv[1], "examples/PPOCR/PPOCR-Rec/python")
(text, score), (true_text, true_score) = (
    re.search(r"\[\('(.+)', \D*([\d.]+)", output([*LAUNCH, "ppocr_rec.py", "--model_path", model], cwd=folder)).groups()
    for model in (graph.with_suffix(".rknn"), graph)
)
error = abs(float(score) - float(true_score))
verdict(text == true_text and error < 0.01, f"{text!r}, and on ONNX {true_text!r}: scores within {error:.4f}")
