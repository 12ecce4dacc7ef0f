"""The kinds of head, and telling which one a model has."""

from __future__ import annotations

import contextlib

from ... import InputError, ModelError, UnsupportedError
from .._checks import one_of
from .family import Family, MismatchError, Model
from .pose import Pose
from .retinaface import RetinaFace
from .ultralytics import Ultralytics
from .yolov5 import YoloV5, YoloV7
from .yolov8 import OneToOne, Split
from .yolox import YoloX

KINDS: dict[str, tuple[type[Family], ...]] = {
    "yolov8": (Split, Pose),
    "yolov10": (OneToOne,),
    "ultralytics": (Ultralytics,),
    "yolov5": (YoloV5,),
    "yolov7": (YoloV7,),
    "yolox": (YoloX,),
    "retinaface": (RetinaFace,),
}
WITH_ANCHORS = ("yolov5", "yolov7", "retinaface")
_SAME_AS_YOLOV8 = ("yolov6", "yolo11", "yolov11", "ppyoloe")


def checked_kind(kind: object) -> str:
    name = one_of("the kind of head", kind, [*KINDS, *_SAME_AS_YOLOV8])
    return "yolov8" if name in _SAME_AS_YOLOV8 else name


def choose(model: Model, kind: str | None) -> tuple[str, Family]:
    if kind:
        try:
            return kind, _build(model, kind)
        except MismatchError as mismatch:
            others = f". They fit {_listed(fitting)}" if (fitting := _fitting(model)) else ""
            raise InputError(f"a {kind} head has {mismatch}, and {_outputs(model)}{others}") from None
    fitting = _fitting(model)
    for name in fitting:
        if name in WITH_ANCHORS and model.anchors is None:
            continue
        if (family := _build(model, name)).unmistakable:
            return name, family
    if fitting:
        raise InputError(
            f"the kind of head cannot be told from the shapes: {_outputs(model)}. Name the family that the model was "
            f"trained as: {_listed(fitting)}. That is Head's kind, Detector's head= or the option --head. "
            "If it was trained with anchors of its own, give those too"
        )
    raise UnsupportedError(
        f"this is no detector that can be read: {_outputs(model)}. The kinds of head are {', '.join(KINDS)}. Rotated "
        "boxes, YOLOv5's masks and models that end in their own suppression are not among them"
    )


def _build(model: Model, kind: str) -> Family:
    first, *others = KINDS[kind]
    for family in others:
        with contextlib.suppress(MismatchError):
            return family(model)
    return first(model)


def _fitting(model: Model) -> list[str]:
    """The kinds whose shapes these are, even if there is another fault."""
    fitting = []
    for kind in KINDS:
        with contextlib.suppress(MismatchError):
            with contextlib.suppress(InputError, ModelError):
                _build(model._replace(confidence=0.0), kind)
            fitting.append(kind)
    return fitting


def _listed(kinds: list[str]) -> str:
    return " or ".join(map(repr, kinds))


def _outputs(model: Model) -> str:
    shapes = [str(output.shape) for output in model.outputs]
    return f"its outputs are {', '.join(shapes[:16] + ['...'] * (len(shapes) > 16))} for {model.width}x{model.height}"
