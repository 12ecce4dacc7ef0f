"""Recognising Ultralytics' detectors, and cutting off the step that puts pixels and scores into one output.

Names and node order differ between versions, so neither is trusted. The graph is run, and it counts as recognised
only if decoding its last convolutions gives its own output.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._graph import Graph, Shapes, noise

_MOST_MAPS = 15  # three for each of five scales
_PROBABILITY = {"rtol": 1e-3, "atol": 1e-6}
_PIXELS = {"rtol": 1e-3, "atol": 0.05}


class Scale(NamedTuple):
    stride: float
    names: tuple[str, ...]  # boxes, classes and perhaps a third map; or YOLOv5's only one
    maps: tuple[NDArray[Any], ...]  # each (channels, rows, columns)


class Detector(NamedTuple):
    kind: str  # as Head names the form that `cut` leaves
    classes: int
    scales: list[Scale]
    anchors: list[float] | None = None
    prototypes: str | None = None
    keypoints: tuple[str, int, int] | None = None  # the decoded tensor, the points, and the numbers for each

    @property
    def readable_uncut(self) -> bool:
        """As Head's kind "ultralytics"."""
        return self.kind == "yolov8" and not self.keypoints


def recognise(graph: Graph, shapes: Shapes) -> Detector | None:
    if len(shapes) != 1 or len(shapes[0]) != 4 or not 1 <= len(graph.outputs) <= 2:
        return None
    if not 0 < len(names := _last_convolutions(graph, graph.outputs[0])) <= _MOST_MAPS:
        return None
    table, *arrays = graph.run(noise(graph.inputs, shapes), [*graph.outputs, *names])
    prototypes = arrays.pop(0) if len(graph.outputs) == 2 else None
    if table.ndim != 3 or any(array.ndim != 4 for array in arrays) or table.dtype != np.float32:
        return None
    grids: dict[tuple[int, ...], list[tuple[str, NDArray[Any]]]] = {}
    for name, array in zip(names, arrays):
        grids.setdefault(array.shape[2:], []).append((name, array[0].astype(np.float64)))
    if len(counts := {len(maps) for maps in grids.values()}) != 1 or (count := counts.pop()) > 3:
        return None
    for order in itertools.permutations(range(count)):
        scales = [
            Scale(2 ** round(np.log2(shapes[0][2] / rows)), *zip(*(maps[k] for k in order)))
            for (rows, _), maps in sorted(grids.items(), reverse=True)
        ]
        if len({tuple(map(len, scale.maps)) for scale in scales}) > 1:
            continue
        if count == 1:
            return _with_anchors(scales, table[0]) if prototypes is None else None
        if found := _without_anchors(graph, scales, table[0], prototypes):
            return found
    return None


def _last_convolutions(graph: Graph, output: str) -> list[str]:
    """Those that the output is decoded from, in the graph's order. One after a Softmax is a part of the decoding."""
    producers, seen, found, waiting = graph.producers, set(), set(), [output]

    def sums_bins(node: Any) -> bool:
        while (node := producers.get(node.input[0])) and node.op_type in ("Transpose", "Reshape"):
            pass
        return bool(node and node.op_type == "Softmax")

    while waiting:
        if (name := waiting.pop()) in seen or not (node := producers.get(name)) or node.op_type == "Shape":
            continue
        seen.add(name)
        if node.op_type == "Conv" and not sums_bins(node):
            found.add(name)
        else:
            waiting += node.input
    return [name for name in producers if name in found]


def _without_anchors(
    graph: Graph, scales: list[Scale], table: NDArray[Any], prototypes: NDArray[Any] | None
) -> Detector | None:
    sides, logits, *third = (_joined([scale.maps[k] for scale in scales]) for k in range(len(scales[0].maps)))
    if len(sides) % 4 or (prototypes is not None and not (third and prototypes.shape[1:2] == (len(third[0]),))):
        return None
    bins = sides.reshape(4, len(sides) // 4, -1)
    weights = np.exp(bins - bins.max(1, keepdims=True))
    distances = bins[:, 0] if len(sides) == 4 else np.arange(bins.shape[1]) @ weights / weights.sum(1)
    centres = _joined([(np.indices(scale.maps[0].shape[1:])[::-1] + 0.5) * scale.stride for scale in scales])
    distances = distances * _joined([np.full((1, *scale.maps[0].shape[1:]), scale.stride) for scale in scales])
    low, high, scores = centres - distances[:2], centres + distances[2:], _sigmoid(logits)
    classes, extra = len(scores), sum(map(len, third))
    found = Detector("yolov8", classes, scales, prototypes=None if prototypes is None else graph.outputs[1])

    if table.shape == (4 + classes + extra, scores.shape[1]):
        boxes = np.concatenate(((low + high) / 2, high - low))
        if not (_close(table[:4], boxes, _PIXELS) and _close(table[4 : 4 + classes], scores, _PROBABILITY)):
            return None
        if not third or prototypes is not None:
            return found if not third or _close(table[-extra:], third[0], _PIXELS) else None
        last = graph.producers[graph.outputs[0]]
        has_confidence = extra % 3 == 0 and _close(table[-extra:][2::3], _sigmoid(third[0][2::3]), _PROBABILITY)
        depth = 3 if has_confidence else 2
        if last.op_type != "Concat" or extra % depth:
            return None
        return found._replace(keypoints=(last.input[-1], extra // depth, depth))

    if table.shape[1] == 6 + extra and (not third or prototypes is not None):  # the best rows, chosen in the graph
        best = np.isclose(scores.max(0), table[0, 4], 1e-3) & _close(table[0, 4], scores.max(), _PROBABILITY)
        if any(_close(table[0, :4], box, _PIXELS) for box in np.concatenate((low, high)).T[best]):
            return found._replace(kind="yolov10")
    return None


def _with_anchors(scales: list[Scale], table: NDArray[Any]) -> Detector | None:
    """The first YOLOv5's (anchors x cells, 5 + classes). The anchors follow from the sizes that it gives."""
    length, anchors = table.shape[1], []
    if length < 6 or len(scales[0].maps[0]) % length or table.size != sum(scale.maps[0].size for scale in scales):
        return None
    for scale in scales:
        values = _sigmoid(np.moveaxis(scale.maps[0].reshape(-1, length, *scale.maps[0].shape[1:]), 1, -1))
        rows, table = table[: values.size // length].reshape(values.shape), table[values.size // length :]
        cells, growth = np.indices(values.shape[1:3])[::-1].transpose(1, 2, 0), (2 * values[..., 2:4]) ** 2
        sizes = rows[..., 2:4].sum((1, 2), keepdims=True) / growth.sum((1, 2), keepdims=True)
        boxes = np.concatenate(((2 * values[..., :2] - 0.5 + cells) * scale.stride, growth * sizes), -1)
        if not (_close(rows[..., :4], boxes, _PIXELS) and _close(rows[..., 4:], values[..., 4:], _PROBABILITY)):
            return None
        anchors += [round(float(size), 2) for size in sizes.ravel()]
    return Detector("yolov5", length - 5, scales, anchors)


def cut(graph: Graph, detector: Detector) -> list[list[str]]:
    """End the graph in the maps that Head reads fastest. Returns the stretches that must not be quantised."""
    outputs, in_floats = [], []
    for scale in detector.scales:
        stride = f"{scale.stride:g}"
        if detector.anchors:
            outputs.append(graph.add("Sigmoid", scale.names, f"cells_{stride}"))
            continue
        outputs.append(graph.rename(scale.names[0], f"boxes_{stride}"))
        outputs.append(scores := graph.add("Sigmoid", [scale.names[1]], f"scores_{stride}"))
        if detector.classes > 1:  # Head searches this one channel instead of all the classes
            total = graph.add("Conv", [scores, np.ones((1, detector.classes, 1, 1), np.float32)], f"total_{stride}")
            outputs.append(_clipped(graph, total, f"sum_{stride}"))
        if detector.prototypes:
            outputs.append(graph.rename(scale.names[2], f"coefficients_{stride}"))
    if detector.prototypes:
        outputs.append(detector.prototypes)
    if detector.keypoints:
        outputs.append(_keypoints(graph, *detector.keypoints))
        in_floats = [[scale.names[2], outputs[-1]] for scale in detector.scales]
    graph.end_at(outputs)
    return in_floats


def _clipped(graph: Graph, tensor: str, name: str) -> str:
    if graph.opset < 11:
        return graph.add("Clip", [tensor], name, min=0.0, max=1.0)
    return graph.add("Clip", [tensor, np.array(0, np.float32), np.array(1, np.float32)], name)


def _keypoints(graph: Graph, tensor: str, count: int, depth: int) -> str:
    points = graph.add(
        "Reshape", [tensor, np.array([0, count, depth, -1], np.int64)], "keypoints" + "_xy" * (depth == 2)
    )
    if depth == 3:
        return points
    return graph.add("Pad", [points, np.array([0] * 6 + [1, 0], np.int64), np.array(1, np.float32)], "keypoints")


def labels_in(graph: Graph) -> list[str] | None:
    """Ultralytics writes them into the graph's metadata, as a Python dict."""
    try:
        names = ast.literal_eval(graph.metadata["names"])
        return [str(names[number]) for number in range(len(names))]
    except (LookupError, ValueError, SyntaxError, TypeError, RecursionError):
        return None


def _joined(maps: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([each.reshape(len(each), -1) for each in maps], 1)


def _sigmoid(values: NDArray[Any]) -> NDArray[Any]:
    probabilities: NDArray[Any] = 1 / (1 + np.exp(np.minimum(-values, 700)))
    return probabilities


def _close(values: NDArray[Any], expected: NDArray[Any], tolerance: dict[str, Any]) -> bool:
    return bool(np.allclose(values, expected, **tolerance))
