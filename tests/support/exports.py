"""Small ONNX graphs for `convert`, among them a detector that ends as Ultralytics' exports do.

Its weights are planted: a cell of the coarsest grid that is filled with red, green or blue is an object of that class.
"""

import contextlib

import numpy as np

with contextlib.suppress(ImportError):  # the emulated board collects these tests too, and may skip none
    import onnx
    import onnx.parser
    from onnx import helper, numpy_helper

WIDTH, HEIGHT, STRIDES = 192, 128, (8, 16, 32)
NAMES = ["red", "green", "blå"]
ANCHORS = [5.5, 7, 9, 6, 12, 12, 14, 20, 22, 15, 25, 25, 32, 32, 60, 50, 90, 99]


def from_text(path, text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "my": 1]> graph {text}')
    for name, shape in weights.items():
        values = np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    for node in model.graph.node:
        node.name = f"to_{node.output[0]}"
    onnx.save(model, path)
    return path


def scene(objects):
    """An RGB picture with a square for each (class, column, row)."""
    pixels = np.full((HEIGHT, WIDTH, 3), 40, np.uint8)
    for kind, column, row in objects:
        pixels[32 * row : 32 * row + 32, 32 * column : 32 * column + 32, kind] = 255
    return pixels


class _Graph:
    def __init__(self):
        self.nodes, self.weights = [], []

    def __call__(self, operator, *inputs, out=None, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
                self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
            names.append(value if isinstance(value, str) else self.weights[-1].name)
        out = out or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [out], f"n{len(self.nodes)}", **attributes))
        return out

    def conv(self, source, weights, bias, **more):
        return self("Conv", source, np.float32(weights)[..., None, None], np.float32(bias), **more)

    def rows(self, source, start, stop, axis=1):
        return self("Slice", source, [start], [stop], [axis])

    def table(self, maps, channels):
        return self("Concat", *(self("Reshape", each, [1, channels, -1]) for each in maps), axis=2)


def detector(path, form="detect", classes=3, bins=16, names=NAMES, centre=0.5):
    """`form` is detect, segment, pose, pose_xy, end_to_end or anchors. Another `centre` makes it no YOLO."""
    g, random = _Graph(), np.random.default_rng(0)
    pooled, features = "images", []
    for size in (8, 2, 2):
        features.append(pooled := g("AveragePool", pooled, kernel_shape=[size] * 2, strides=[size] * 2))
    colours = np.zeros((classes, 3))
    colours[:3] = (np.eye(3) * 12 - 3)[:classes]
    scoring = [(colours * (1 if stride == 32 else 0.2), np.full(classes, -6.0)) for stride in STRIDES]
    ending = _with_anchors if form == "anchors" else _without_anchors
    outputs = ending(g, features, scoring, random, form, bins, centre)
    graph = helper.make_graph(
        g.nodes,
        "detector",
        [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [1, 3, HEIGHT, WIDTH])],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        g.weights,
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    if names:
        helper.set_model_props(model, {"names": repr(dict(enumerate(names[:classes])))})
    onnx.save(model, path)
    return path


def _cells(stride):
    return np.indices((HEIGHT // stride, WIDTH // stride))[::-1].astype(float)


def _without_anchors(g, features, scoring, random, form, bins, centre):
    classes, extra = len(scoring[0][0]), {"segment": 4, "pose": 6, "pose_xy": 4}.get(form)
    half_a_cell = np.tile([3.0, 3.0] + [-5.0] * (bins - 2), 4) if bins > 1 else np.full(4, 0.5)
    # The classes come first here, as the order of nodes must not matter.
    logits = g.table([g.conv(x, *weights) for x, weights in zip(features, scoring)], classes)
    sides = g.table([g.conv(x, random.normal(0, 0.002, (4 * bins, 3)), half_a_cell) for x in features], 4 * bins)
    if bins > 1:
        spread = g("Softmax", g("Transpose", g("Reshape", sides, [1, 4, bins, -1]), perm=[0, 2, 1, 3]), axis=1)
        sides = g("Reshape", g.conv(spread, [np.arange(bins)], [0]), [1, 4, -1])
    cells = np.concatenate([_cells(stride).reshape(1, 2, -1) for stride in STRIDES], 2)
    strides = np.concatenate([np.full(_cells(stride)[0].size, float(stride)) for stride in STRIDES])
    low, high = g("Sub", cells + centre, g.rows(sides, 0, 2)), g("Add", cells + centre, g.rows(sides, 2, 4))
    scores = g("Sigmoid", logits)
    if form == "end_to_end":
        kinds = g("Cast", g("ArgMax", scores, axis=1), to=onnx.TensorProto.FLOAT)
        best = g("ReduceMax", scores, axes=[1])
        table = g("Concat", g("Mul", g("Concat", low, high, axis=1), strides), best, kinds, axis=1)
        g("TopK", g("Reshape", best, [-1]), [20])
        g.nodes[-1].output.append("order")
        return [g("Transpose", g("Gather", table, "order", axis=2), perm=[0, 2, 1], out="output0")]
    boxes = g("Concat", g("Div", g("Add", low, high), 2.0), g("Sub", high, low), axis=1)
    parts = [g("Mul", boxes, strides), scores]
    if extra:
        third = g.table([g.conv(x, random.normal(0, 0.05, (extra, 3)), np.full(extra, 0.5)) for x in features], extra)
        if form != "segment":
            points = g("Reshape", third, [1, 2, extra // 2, -1])
            placed = [g("Mul", g("Add", g.rows(points, 0, 2, 2), cells), strides)]
            placed += [g("Sigmoid", g.rows(points, 2, 3, 2))] if form == "pose" else []
            third = g("Reshape", g("Concat", *placed, axis=2), [1, extra, -1])
        parts.append(third)
    outputs = [g("Concat", *parts, axis=1, out="output0")]
    if form == "segment":
        quarter = g("AveragePool", "images", kernel_shape=[4, 4], strides=[4, 4])
        outputs.append(g.conv(quarter, np.ones((4, 3)), np.full(4, -1), out="output1"))
    return outputs


def _with_anchors(g, features, scoring, *_):
    tables = []
    for x, (colours, bias), stride, anchors in zip(features, scoring, STRIDES, np.reshape(ANCHORS, (3, 1, 3, 1, 1, 2))):
        weights, biases = np.zeros((3, 5 + len(bias), 3)), np.zeros((3, 5 + len(bias)))
        weights[:, 5:], biases[:, 5:], biases[:, 4] = colours, bias, (6, -6, -6)
        grid = g("Reshape", g.conv(x, weights.reshape(-1, 3), biases.ravel()), [1, 3, -1, *_cells(stride).shape[1:]])
        values = g("Sigmoid", g("Transpose", grid, perm=[0, 1, 3, 4, 2]))
        places = _cells(stride).transpose(1, 2, 0) - 0.5
        centres = g("Mul", g("Add", g("Mul", g.rows(values, 0, 2, 4), 2.0), places), float(stride))
        sizes = g("Mul", g("Pow", g("Mul", g.rows(values, 2, 4, 4), 2.0), 2.0), anchors)
        joined = g("Concat", centres, sizes, g.rows(values, 4, 9999, 4), axis=4)
        tables.append(g("Reshape", joined, [1, -1, 5 + len(bias)]))
    return [g("Concat", *tables, axis=1, out="output0")]
