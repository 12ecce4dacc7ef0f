"""Whether a detector finds the boxes that its reference finds."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rknnzero as rz
from rknnzero import vision

CONFIDENCE = 0.25  # Head's default
_LEAST_IOU = 0.7
_LEAST_MASK_IOU = 0.5
_MOST_SCORE_ERROR = 0.2
_MOST_POINT_ERROR = 0.1  # of the box's diagonal
_MOST_MISSES = 0.1  # two classes that tie, or a tiny box that moves by a pixel, are no fault


class Boxes:
    """Counts over all runs. A model whose reference cannot be read as boxes is no detector, and `kind` is None."""

    def __init__(self, description: rz.ModelDescription, kind: str | None) -> None:
        self._description, self._asked = description, kind
        self._heads: dict[tuple[int, ...], tuple[vision.Head, vision.Head]] = {}
        self._readable = len(description.inputs[0].shape) == 4 or kind is not None
        self.kind: str | None = None
        self.fault: str | None = None
        self.note: str | None = None
        self.expected = self.found = self.lost = self.invented = 0
        self._overlaps: list[float] = []
        self._score_errors: list[float] = []

    def add(self, input_shape: tuple[int, ...], ours: Sequence[NDArray[Any]], theirs: Sequence[NDArray[Any]]) -> None:
        """`input_shape` is the first input's, NHWC."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they are about the thresholds used here, not the user's
            if not self._readable or not (heads := self._heads_for(input_shape, theirs)):
                return
            for index in range(len(theirs[0])):
                try:
                    wanted, wanted_candidates = (head.read(outputs=list(theirs), index=index) for head in heads)
                except (rz.ModelError, rz.InputError):
                    if self._asked:
                        raise
                    self._readable, self.kind = False, None
                    return
                self.kind = heads[0].kind
                try:
                    found, candidates = (head.read(outputs=list(ours), index=index) for head in heads)
                except rz.ModelError as error:
                    self.fault = str(error)
                    return
                self.expected, self.found = self.expected + len(wanted), self.found + len(found)
                self.lost += self._unmatched(wanted, candidates)
                self.invented += self._unmatched(found, wanted_candidates)

    def _heads_for(
        self, input_shape: tuple[int, ...], outputs: Sequence[NDArray[Any]]
    ) -> tuple[vision.Head, vision.Head] | None:
        """One that reads as users do, and one that keeps every candidate: near the threshold, or among near
        duplicates, rounding alone decides which box stays."""
        if input_shape not in self._heads:
            model = self._description
            model = model._replace(
                inputs=(model.inputs[0]._replace(shape=input_shape, layout="NHWC"),),
                outputs=tuple(about._replace(shape=array.shape) for about, array in zip(model.outputs, outputs)),
            )
            floor = CONFIDENCE - _MOST_SCORE_ERROR
            try:
                self._heads[input_shape] = (
                    vision.Head(model, self._asked, confidence=CONFIDENCE),
                    vision.Head(model, self._asked, confidence=floor, iou=1, max_detections=30000),
                )
            except rz.ModelError as error:
                self._readable = False
                self.fault = str(error) if self._is_detector(model) else None
            except (rz.InputError, rz.UnsupportedError) as error:
                if self._asked:
                    raise
                self._readable = False
                if "--head" in str(error):
                    self.note = "if this is a detector, name its kind with --head, and its boxes are compared too."
                elif isinstance(error.__cause__, ImportError) and any(array.ndim > 2 for array in outputs):
                    self.note = "comparing a detector's boxes needs: pip install 'rknnzero[vision]'"
        return self._heads.get(input_shape)

    def _is_detector(self, model: rz.ModelDescription) -> bool:
        """Head blames the step of whatever has a detector's rank, such as a text reader's logits. So ask in floats."""
        try:
            vision.Head(model._replace(outputs=tuple(each._replace(scale=None) for each in model.outputs)), self._asked)
        except rz.Error:
            return self._asked is not None
        return True

    def _unmatched(self, boxes: vision.Detections, candidates: vision.Detections) -> int:
        misses = 0
        for row, box in enumerate(boxes.xyxy):
            overlaps = _iou(box, candidates.xyxy)
            errors = np.abs(candidates.confidence - boxes.confidence[row])
            alike = (candidates.class_id == boxes.class_id[row]) & (overlaps >= _LEAST_IOU)
            alike &= errors <= _MOST_SCORE_ERROR
            if boxes.keypoints is not None and candidates.keypoints is not None:
                moved = np.linalg.norm(candidates.keypoints[..., :2] - boxes.keypoints[row, :, :2], axis=-1).mean(-1)
                alike &= moved <= _MOST_POINT_ERROR * np.linalg.norm(box[2:] - box[:2])
            if boxes.mask is not None and candidates.mask is not None:
                for other in np.flatnonzero(alike):
                    ours, theirs = boxes.mask[row], candidates.mask[other]
                    alike[other] = np.count_nonzero(ours & theirs) >= _LEAST_MASK_IOU * np.count_nonzero(ours | theirs)
            if alike.any():
                best = np.where(alike, overlaps - errors, -1).argmax()
                self._overlaps.append(float(overlaps[best]))
                self._score_errors.append(float(errors[best]))
            else:
                misses += 1
        return misses

    def result(self) -> dict[str, Any] | None:
        if not self.kind and not self.fault:
            return None
        problem = self.fault
        if not problem and (self.lost > _MOST_MISSES * self.expected or self.invented > _MOST_MISSES * self.found):
            problem = (
                f"{self.lost} of the reference's {self.expected} boxes are lost or moved, and {self.invented} of the "
                f"model's {self.found} are not the reference's"
            )
        return {
            "head": self.kind,
            "expected": self.expected,
            "found": self.found,
            "lost": self.lost,
            "invented": self.invented,
            "mean_iou": float(np.mean(self._overlaps)) if self._overlaps else None,
            "max_score_error": max(self._score_errors, default=None),
            "passed": problem is None,
            "problem": problem,
        }


def _iou(box: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    ratios: NDArray[Any] = shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared)
    return ratios
