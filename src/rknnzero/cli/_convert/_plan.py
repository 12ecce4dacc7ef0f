"""From a graph and the user's wishes to what the toolkit is asked for."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import rknnzero as rz
from rknnzero import vision

from .._labels import match_labels
from .._model import dims
from . import _detector, _options
from ._graph import Graph, Shape, Shapes, noise
from ._request import Request
from ._samples import is_picture


class Plan(NamedTuple):
    graph: Graph
    shapes: list[Shapes]
    mean: dict[str, list[float]]
    std: dict[str, list[float]]
    head: str | None
    cut: bool
    labels: list[str] | None
    labels_recorded: bool
    config: dict[str, Any]
    in_floats: list[list[str]]

    @property
    def largest(self) -> Shapes:
        return max(self.shapes, key=lambda shapes: sum(map(math.prod, shapes)))


def make_plan(request: Request, notes: list[str]) -> Plan:
    config = _options.settings(request.settings)
    graph = Graph(request.model)
    labels = vision.read_labels(request.labels) if request.labels else None
    shapes = _set_shapes(graph, request, notes)
    detector = _detector.recognise(graph, shapes[0])
    mean, std = _normalisation(graph, request, shapes[0], detector is not None, notes)

    head, anchors, in_floats = request.head, None, []
    int8 = request.calibration is not None
    cut = bool(detector and not request.keep_outputs and (int8 or not detector.readable_uncut))
    if detector and head in ("ultralytics", "yolov8"):  # both name the family, whatever becomes of its outputs
        head = None
    if detector and cut:
        in_floats = _detector.cut(graph, detector)
        graph.set_shapes(shapes)
        head, anchors = head or detector.kind, detector.anchors
        why = "int8 would lose the scores in its one output" if int8 else "Head cannot read its own output"
        notes.append(f"this detector now ends before its decoding, as a {head} head, because {why}.")
    elif detector and detector.readable_uncut:
        head = head or "ultralytics"
    labels = labels or _detector.labels_in(graph)
    if reader := _read_by_head(graph, shapes[0], head, anchors):
        head, labels = reader.kind, labels and _counted(labels, reader.classes, request.labels or request.model)
    elif labels and request.labels and (classes := _rows_of_scores(graph)):
        labels = next(iter(match_labels(request.labels, labels, classes).values()))

    recorded = bool(labels)
    try:
        text = vision.custom_string(head, labels=labels, anchors=anchors)
    except rz.InputError:
        text, recorded = vision.custom_string(head, anchors=anchors), False
    if head or recorded:
        config["custom_string"] = text
    if mean or std:
        for key, given, neutral in (("mean_values", mean, 0), ("std_values", std, 1)):
            channels = [shape[1] if len(shape) > 1 else 1 for shape in shapes[0]]
            config[key] = [given.get(each.name) or [neutral] * number for each, number in zip(graph.inputs, channels)]
    if len(shapes) > 1:
        config["dynamic_input"] = shapes
    return Plan(graph, shapes, mean, std, head, cut, labels, recorded, config, in_floats)


def make_names_ascii(graph: Graph, notes: list[str]) -> None:
    for name in dict.fromkeys([*(each.name for each in graph.inputs), *graph.outputs]):
        if not name.isascii():
            new = graph.rename(name, re.sub(r"[^ -~]", lambda letter: f"u{ord(letter[0]):04x}", name))
            notes.append(f"{name!r} is now called {new!r}, as the runtime aborts on a name that is not ASCII.")


def _set_shapes(graph: Graph, request: Request, notes: list[str]) -> list[Shapes]:
    texts, inputs = request.shapes, graph.inputs
    shapes = _options.shapes(inputs, texts)
    if request.batch > 1 and any(shape[:1] != (1,) for choice in shapes for shape in choice):
        raise rz.InputError("--batch needs inputs whose first dimension is 1 or free. Export the model for one sample")
    for position, each in enumerate(inputs):
        shape = shapes[0][position]
        if _has_channels_last(each.name, shape, shapes[0], request):
            graph.put_channels_first(position)
            shapes = [(*c[:position], tuple(c[position][k] for k in (0, 3, 1, 2)), *c[position + 1 :]) for c in shapes]
            notes.append(
                f"input {each.name!r} is {dims(shape)}, channels last. The saved graph takes it channels first."
            )
    graph.set_shapes(shapes)
    return shapes


def _has_channels_last(name: str, shape: Shape, all_shapes: Shapes, request: Request) -> bool:
    """A state or features may have such a shape too, so there must be a sign that it is a picture."""
    if len(shape) != 4 or shape[1] <= 4 or shape[3] not in (1, 3):
        return False
    normalised = {text.rpartition("=")[0] for text in (*request.mean, *request.std)}
    if shape[3] == 3:
        return len(all_shapes) == 1 or not normalised.isdisjoint((name, ""))
    return name in normalised or ("" in normalised and not any(map(is_picture, all_shapes)))


def _normalisation(
    graph: Graph, request: Request, shapes: Shapes, ultralytics: bool, notes: list[str]
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    texts = request.std
    if not texts:
        if ultralytics or "ultralytics" in graph.metadata.get("author", "").lower():
            texts = ["255"]
            notes.append("used --std 255, as Ultralytics' models are trained.")
        elif not request.mean and any(
            is_picture(shape) and each.dtype.kind == "f" for each, shape in zip(graph.inputs, shapes)
        ):
            notes.append("without --mean and --std, pixels reach the graph as 0 to 255. For 0 to 1, add --std 255.")
    mean = _options.by_channel("--mean", graph.inputs, request.mean)
    std = _options.by_channel("--std", graph.inputs, texts)
    if len(served := dict.fromkeys([*mean, *std])) > 1 and any("=" not in text for text in (*request.mean, *texts)):
        notes.append(f"--mean and --std apply to {', '.join(map(repr, served))}. For one alone, write INPUT=VALUES.")
    if any(len(values) in (1, 3) and max(values) < 1 for values in std.values()):
        notes.append("--mean and --std apply to pixels from 0 to 255. If yours are for 0 to 1, multiply both by 255.")
    return mean, std


def _read_by_head(graph: Graph, shapes: Shapes, kind: str | None, anchors: list[float] | None) -> vision.Head | None:
    """So that a wrong --head or --labels is refused before the long part. None for what is no evident detector."""
    inputs = [rz.TensorDescription(each.name, shape) for each, shape in zip(graph.inputs, shapes)]
    arrays = graph.run(noise(graph.inputs, shapes), graph.outputs)
    outputs = [rz.TensorDescription(name, array.shape) for name, array in zip(graph.outputs, arrays)]
    description = rz.ModelDescription(0, "", (), tuple(inputs), tuple(outputs), 1, False, "", (), 0)
    try:
        head = vision.Head(description, kind, anchors=anchors)
        if kind is None:
            head.read(outputs=arrays)
    except rz.Error:
        if kind:
            raise
        return None
    return head if kind or head.kind != "ultralytics" else None  # rotated boxes have that shape too


def _rows_of_scores(graph: Graph) -> dict[str, int]:
    """The number of classes by output, if this is a classifier."""
    shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.model.graph.output}
    classes = {name: shape[1].dim_value for name, shape in shapes.items() if len(shape) == 2 and shape[1].dim_value > 1}
    return classes if len(classes) == len(shapes) else {}


def _counted(labels: Sequence[str], classes: int, origin: Path) -> list[str]:
    for reading in (list(labels), [label for label in labels if label]):  # blank lines may be only spacing
        if len(reading) == classes:
            return reading
    raise rz.InputError(
        f"{origin} has {len(labels)} labels, and the model has {classes} classes. Give the right --labels"
    )
