"""A detector's outputs, read as boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import InputError, ModelDescription, Quantization, Session, UnsupportedError
from ._checks import opencv, whole_number
from ._detections import Detections
from ._heads.choice import WITH_ANCHORS, checked_kind, choose
from ._heads.family import Cells, Family, Model, Output
from ._heads.masks import masks
from ._heads.metadata import metadata_beside
from ._heads.notes import read_notes
from ._heads.options import checked_anchors, checked_logits, fraction
from ._heads.readers import Readers
from ._heads.suppression import survivors
from ._heads.ultralytics import has_single_output
from ._labels import Labels, labels_for
from ._placement import Placement

_CERTAIN = np.array(1, np.float32)  # which a quantised score can pass by a step


class _Reading(NamedTuple):
    """What reads the model at one input size."""

    family: Family
    readers: Readers
    unmoved: Placement

    @classmethod
    def of(cls, model: Model, family: Family) -> _Reading:
        size = model.width, model.height
        return cls(family, Readers(model.outputs), Placement((0, 0, *size), (0, 0, *size), size, size, "cpu"))


class Head:
    """Reads a detector's outputs as `Detections`. Only the cells that pass the threshold are converted and decoded.

    Args:
        session: The model. Its description will do, if `read` is always given `outputs`.
        kind: "yolov5", "yolov7", "yolox", "yolov8" (also for v6, 11 and PP-YOLOE), "yolov10", "ultralytics" or
            "retinaface". By default what the model records, or what its shapes tell beyond doubt.
        confidence: The score that a box must exceed.
        iou: Of two boxes of one class that overlap by more, only the better is kept.
        labels: The classes' names, or a file of them. By default the model's own, or those in its `metadata.yaml`.
        anchors: Widths and heights in pixels, from the finest scale on, if they are not the family's usual ones.
        logits: Whether the scores still need their sigmoid. By default the family and the int8 range tell.
        max_detections: The most boxes to give.
    """

    def __init__(
        self,
        session: Session | ModelDescription,
        kind: str | None = None,
        *,
        confidence: float = 0.25,
        iou: float = 0.45,
        labels: Labels | None = None,
        anchors: ArrayLike | None = None,
        logits: bool | None = None,
        max_detections: int = 300,
    ) -> None:
        if not isinstance(session, (Session, ModelDescription)):
            raise InputError(f"Head takes a Session, not {type(session).__name__}. For a model's path, use Detector")
        confidence, self._iou = fraction("confidence", confidence), fraction("iou", iou)
        self._limit = whole_number("max_detections", max_detections, 1, 30000)
        opencv("suppression of overlapping boxes")
        self._session = session if isinstance(session, Session) else None
        description = session.description if isinstance(session, Session) else session
        self._dynamic = description.dynamic

        notes = read_notes(description.custom_string)
        kind = notes.kind if kind is None else checked_kind(kind)
        if notes.kind not in (None, kind):  # then its anchors are another family's
            notes = notes._replace(anchors=None, logits=None)
        sizes = notes.anchors if anchors is None else checked_anchors(anchors)
        logits = notes.logits if logits is None else checked_logits(logits)
        width, height, outputs = _live(session) if isinstance(session, Session) else _described(session)
        metadata = metadata_beside(self._session.path) if self._session and has_single_output(outputs) else None
        self._model = Model(width, height, outputs, confidence, sizes, logits, metadata)
        self._kind, self._family = choose(self._model, kind)
        if sizes is not None and self._kind not in WITH_ANCHORS:
            raise InputError(f"a {self._kind} head has no anchors. Leave them out")
        self._first = _Reading.of(self._model, self._family)
        self._by_size = {(width, height): self._first}

        if labels is None and notes.labels is None and metadata and metadata["names"]:
            labels = metadata["path"]
        labels = notes.labels if labels is None else labels
        self._labels = None if labels is None else np.array(labels_for(labels, self._family.classes))

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def classes(self) -> int:
        """How many the model tells apart."""
        return self._family.classes

    @property
    def labels(self) -> list[str] | None:
        return None if self._labels is None else list(self._labels.tolist())

    def read(
        self, placement: Placement | None = None, *, index: int = 0, outputs: Sequence[Any] | None = None
    ) -> Detections:
        """The boxes of the last run: in the picture's pixels given `fit`'s placement, and otherwise in the input's.

        `index` picks a sample of a batch. `outputs` are read instead of the session's: the outputs of another
        session of this model, or float arrays such as `run` or onnxruntime give.
        """
        family, readers, unmoved = self._current() if self._dynamic else self._first
        if outputs is None:
            if self._session is None:
                raise InputError("this Head was made from a description, so read() needs outputs=")
            outputs = self._session.outputs
        size = unmoved.input_size
        if placement is None:
            placement = unmoved
        elif not isinstance(placement, Placement) or placement.input_size != size:
            raise InputError(f"read takes what fit returned for this {size[0]}x{size[1]} input, not {placement!r}")
        with np.errstate(all="ignore"):  # float16 outputs may hold infinities, whose boxes are dropped
            return self._detections(family, readers.of(outputs, index), placement)

    def _detections(self, family: Family, outputs: Sequence[Cells], placement: Placement) -> Detections:
        found = family.candidates(outputs)
        rows = survivors(found, self._iou if family.suppresses else None, self._limit)
        xyxy = placement.to_source(found.xyxy.take(rows, 0))
        visible = xyxy[:, 2:] > xyxy[:, :2]
        if np.count_nonzero(visible) < visible.size:  # a box on a letterbox's bar is clipped to nothing
            rows, xyxy = rows[visible.all(1)], xyxy[visible.all(1)]
        cells, class_id = found.cell[rows], found.class_id[rows]
        detections = Detections(xyxy, np.minimum(found.confidence[rows], _CERTAIN), class_id)
        if self._labels is not None:
            detections.data["class_name"] = self._labels[class_id]
        if (points := family.keypoints(outputs, cells)) is not None:
            points[..., :2] = placement.to_source(points[..., :2])
            detections.keypoints = points
        if parts := family.mask_parts(outputs, cells):
            coefficients, prototypes = parts
            detections.mask = masks(coefficients, outputs[prototypes.position], prototypes.shape[1:], xyxy, placement)
        return detections

    def _current(self) -> _Reading:
        """For the shape that a dynamic model is set to."""
        if self._session is None:
            return self._first
        width, height, outputs = _live(self._session)
        if (width, height) not in self._by_size:
            model = self._model._replace(width=width, height=height, outputs=outputs)
            self._by_size[width, height] = _Reading.of(model, choose(model, self._kind)[1])
        return self._by_size[width, height]

    def __repr__(self) -> str:
        return f"<Head {self._kind} of {self.classes} classes, for {self._model.width}x{self._model.height}>"


def _live(session: Session) -> tuple[int, int, list[Output]]:
    outputs = []
    for position, (tensor, about) in enumerate(zip(session.outputs, session.description.outputs)):
        bits = 16 if "int16" in (about.dtype, tensor.dtype.name) else 8
        outputs.append(Output(position, tensor.name, tensor.shape[1:], tensor.quantization, bits))
    return (*_input_size([tensor.shape for tensor in session.inputs], "NHWC"), outputs)


def _described(model: ModelDescription) -> tuple[int, int, list[Output]]:
    outputs = []
    for position, about in enumerate(model.outputs):
        quantization = Quantization(about.scale, about.zero_point or 0) if about.scale else None
        outputs.append(Output(position, about.name, about.shape[1:], quantization, 16 if about.dtype == "int16" else 8))
    return (*_input_size([tensor.shape for tensor in model.inputs], model.inputs[0].layout or "NCHW"), outputs)


def _input_size(shapes: list[tuple[int, ...]], layout: str) -> tuple[int, int]:
    if len(shapes[0]) != 4:
        raise UnsupportedError(f"a detector's first input is a picture, and this model's has the shape {shapes[0]}")
    return shapes[0][layout.index("W")], shapes[0][layout.index("H")]
