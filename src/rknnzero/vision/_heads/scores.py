"""Scores as probabilities or logits, and the faults of export that make them meaningless."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

import numpy as np

from ... import ModelError
from .family import Floats, Indices, Model, Output

COARSEST_STEP = 1 / 16  # of a probability that still means something


class Scores:
    """How some outputs hold scores. `logits` is the family's habit, or None if their int8 range should tell."""

    def __init__(self, model: Model, outputs: Sequence[Output], logits: bool | None = None) -> None:
        if model.logits is not None:
            logits = model.logits
        elif logits is None:
            logits = any(output.quantization and output.bits == 8 and output.limits[0] < -2 for output in outputs)
        self.logits, self._confidence = logits, model.confidence
        self.threshold = _logit(model.confidence) if logits else model.confidence  # for values as the model gives them
        coarsest = max(outputs, key=lambda output: output.step)
        if coarsest.step > (2 if logits else COARSEST_STEP):
            raise ModelError(
                f"the scores in output {coarsest.name!r} were lost when it was quantised: they share one int8 scale "
                f"with larger numbers, so they come in steps of {coarsest.step:.3g}. Compile the model as float16, or "
                "export it with boxes and scores in separate outputs, or with its boxes divided by the input's size"
            )
        self._name, self._slack = coarsest.name, 0.01 + coarsest.step
        least, most = min(output.limits[0] for output in outputs), max(output.limits[1] for output in outputs)
        self._can_stray = not logits and (least < -self._slack or most > 1 + self._slack)
        if not logits and most <= min(model.confidence, 0.98):
            warnings.warn(
                f"no box can pass confidence={model.confidence}: this model's int8 scores end at {most:.3f}, the "
                "highest in its calibration pictures. Lower it, or calibrate with pictures that show the objects",
                stacklevel=2,
            )

    def probabilities(self, values: Floats) -> Floats:
        if self.logits:
            return sigmoid(values)
        if self._can_stray and values.size and (values.min() < -self._slack or values.max() > 1 + self._slack):
            raise ModelError(
                f"the scores in output {self._name!r} run from {values.min():.3g} to {values.max():.3g}, so they are "
                "no probabilities. If the model was exported without its last sigmoid, pass logits=True. If it is a "
                "pose model from Ultralytics, keep its metadata.yaml beside it"
            )
        return values

    def best(self, values: Floats, objectness: Floats | None = None) -> tuple[Indices, Floats, Indices]:
        """The rows of (cells, classes) that pass, with the confidence and the class of each."""
        values = self.probabilities(values)
        class_id = values.argmax(1)
        confidence = values.take(class_id + np.arange(0, values.size, values.shape[1]))
        if objectness is not None:
            confidence *= self.probabilities(objectness)
        rows = (confidence > self._confidence).nonzero()[0]
        return (rows, confidence, class_id) if len(rows) == len(values) else (rows, confidence[rows], class_id[rows])


def sigmoid(values: Floats) -> Floats:
    probabilities: Floats = 1 / (1 + np.exp(np.minimum(-values, 80)))
    return probabilities


def _logit(probability: float) -> float:
    if not 0 < probability < 1:
        return math.inf if probability else -math.inf
    return math.log(probability / (1 - probability))
