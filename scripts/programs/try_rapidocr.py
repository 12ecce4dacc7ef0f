"""RapidOCR on ONNX, and again with its import of InferenceSession changed."""

import cv2
import numpy as np
from common import OCR_SHAPES, ocr_model, verdict
from rapidocr_onnxruntime import RapidOCR
from rapidocr_onnxruntime.utils import infer_engine

from rknnzero.compat import InferenceSession

LINES = ["Gate 9", "Exit left", "Sum 42.5", "No entry"]  # short, since it widens the input for a long line

page = np.full((*OCR_SHAPES["det"][2:], 3), 255, np.uint8)
for row, line in enumerate(LINES):
    cv2.putText(page, line, (60 + 40 * row, 120 + 150 * row), cv2.FONT_HERSHEY_DUPLEX, 2, (0, 0, 0), 3)
paths = {f"{kind}_model_path": str(ocr_model(kind)) for kind in OCR_SHAPES}
expected, _ = RapidOCR(**paths)(page)
infer_engine.InferenceSession = InferenceSession  # the one line
engine = RapidOCR(**paths)
found, _ = engine(page)
(boxes, texts, scores), (true_boxes, true_texts, true_scores) = zip(*found), zip(*expected)
if texts != true_texts or not isinstance(engine.text_rec.session.session, InferenceSession):
    verdict(False, f"{texts}, and on ONNX {true_texts}")
moved, error = np.abs(np.subtract(boxes, true_boxes)).max(), np.abs(np.subtract(scores, true_scores)).max()
finding = f"{texts}, as on ONNX: corners within {moved} pixels, scores within {error:.4f}"
verdict(len(texts) == len(LINES) and moved <= 1 and error < 0.01, finding)
